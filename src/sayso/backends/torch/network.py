"""A transformers model in two parts: the body that makes hidden states, and the output layer."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch

from sayso.arrays import Floats, Ints
from sayso.backends.readout import Readout, Wanted
from sayso.backends.torch.devices import inference
from sayso.errors import SaysoError
from sayso.runtime.protocol import RuntimeInfo

Tensor = Any  # torch is not type-checked


def floats(tensor: Tensor) -> Floats:
    return np.asarray(tensor.float().cpu().numpy())


def record(wanted: Wanted, layer: int, output: Tensor) -> None:
    """Copy the wanted rows out of one layer's output, whose rows are all its dimensions but the last."""
    if targets := wanted.get(layer):
        found = floats(output.reshape(-1, output.shape[-1])[[row for row, _, _ in targets]])
        for (_, held, node), state in zip(targets, found, strict=True):
            held[node] = state


class TorchNetwork:
    """What the torch runtimes share."""

    def __init__(self, model: Any, info: RuntimeInfo, threads: int | None) -> None:
        self.model, self.info, self.device = model, info, model.device
        self.running = partial(inference, threads, info.device)
        self.body = model.base_model if info.causal else model.get_decoder()
        if self.body is model:  # Llama 4 gives the wrong name for its base model
            self.body = model.model
        self._children = {module: name for name, module in model.named_children()}
        self._output = model.get_output_embeddings()
        plain = type(self._output) is torch.nn.Linear and self._output in self._children
        self.readout = Readout(info, self._full_logits, self._chosen_logits if plain else None)
        lists = (module for module in model.get_decoder().modules() if type(module) is torch.nn.ModuleList)
        self.blocks = next((blocks for blocks in lists if len(blocks) == info.layers), None)

    def tensor(self, array: Any) -> Tensor:
        return torch.tensor(array, device=self.device)

    def forward(self, tokens: Ints, wanted: Wanted, **options: Any) -> Any:
        """Run the body on [batch, length] tokens and record the wanted rows. Returns the body's output."""

        def hook(layer: int, _module: Any, _inputs: Any, output: Any) -> None:
            record(wanted, layer, output[0] if isinstance(output, tuple | list) else output)

        with ExitStack() as stack:
            for layer in wanted.keys() - {self.info.layers}:
                if self.blocks is None:
                    raise SaysoError("This architecture gives hidden states at its last layer only.")
                stack.enter_context(self.blocks[layer - 1].register_forward_hook(partial(hook, layer)))
            output = self.body(input_ids=self.tensor(tokens), **options)
        record(wanted, self.info.layers, output[0])
        return output

    def _full_logits(self, states: Floats) -> Floats:
        return self._logits(self.tensor(states).to(self.model.dtype), {})

    def _chosen_logits(self, state: Floats, tokens: Ints) -> Floats:
        rows, layer = self.tensor(tokens), copy.copy(self._output)
        layer._parameters = {n: p if p is None else p[rows].float() for n, p in layer._parameters.items()}
        return np.asarray(self._logits(self.tensor(state[None]), {self._children[self._output]: layer})[0])

    def _logits(self, states: Tensor, replaced: Mapping[str, Callable[..., Any]]) -> Floats:
        """The model's own `forward`, around a body that returns `states`.

        So whatever an architecture does before or after its output layer (scaling, a soft cap) is done
        by the code that defines it.
        """
        shell = copy.copy(self.model)
        shell._modules = {
            **self.model._modules,
            self._children[self.body]: _BodyStub(states[None]),
            **replaced,
        }
        inputs = {"input_ids": torch.zeros((1, len(states)), dtype=torch.long, device=self.device)}
        if not self.info.causal:
            inputs["encoder_outputs"] = (states[None],)
        return floats(shell.forward(**inputs).logits[0])


class _BodyStub:
    """Stands for a model's body, and for its output, of which only the last hidden state is set."""

    def __init__(self, states: Tensor) -> None:
        self.last_hidden_state = states

    @property
    def decoder(self) -> "_BodyStub":  # OPT and BART call their body's decoder
        return self

    def __call__(self, *_args: Any, **_options: Any) -> "_BodyStub":
        return self

    def __getitem__(self, index: int) -> Tensor:
        return (self.last_hidden_state,)[index]

    def __getattr__(self, _name: str) -> None:
        return None


def padded_batches(lengths: Sequence[int], fits: Callable[[int, int], bool]) -> Iterator[list[int]]:
    """Indices in batches of similar length. `fits(rows, longest)` bounds all batches of several rows."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and not fits(len(batch) + 1, lengths[index]):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def pad(rows: Sequence[Ints]) -> Ints:
    """[rows, longest], filled at the right, where a causal model's real tokens do not look."""
    padded = np.zeros((len(rows), max(map(len, rows))), np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded
