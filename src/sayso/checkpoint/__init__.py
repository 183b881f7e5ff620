"""A model's config, tokenizer, chat template and tensors, and its architecture as plain data."""
