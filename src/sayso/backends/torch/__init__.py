"""The runtimes of the `torch` extra: any transformers causal model, and T5, on a CPU or a GPU."""
