"""Runs batch rows on top of a copy of a transformers cache, in whichever way is right for the model."""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from sayso.arrays import Floats, Ints, ints
from sayso.backends.readout import Wanted
from sayso.backends.torch.network import Tensor, TorchNetwork, floats, pad

_STEPS = 16  # where a cache takes one token at a time, a longer row is quicker from the first token


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A model's cache after `tokens`. It never changes: every use works on a copy."""

    tokens: Ints
    cache: Any

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def nbytes(self) -> int:
        return sum(int(tensor.untyped_storage().nbytes()) for _, tensor in _tensors(self.cache, "", set()))


EMPTY = Snapshot(ints([]), None)


class Resumer:
    """Finds out by trial how far a model's cache can be trusted, and runs rows accordingly.

    Most caches take any number of tokens. Mamba's takes one at a time: given more, it silently forgets
    its past. A few models keep state outside their cache, and then every row starts from the first token.
    """

    def __init__(self, network: TorchNetwork) -> None:
        self._network = network
        takes = inspect.signature(network.body.forward).parameters
        self._name = next(
            (name for name in ("cache", "past_key_values", "cache_params") if name in takes), ""
        )
        self.caches, self.stepwise = bool(self._name), False
        with network.running():
            if self.caches and not self._works():
                self.stepwise = True
                self.caches = self._works()

    def run(self, snapshot: Snapshot, rows: Sequence[Ints], wanted: Wanted) -> Snapshot:
        """Run rows after a snapshot. A lone row gives a new snapshot; a batch gives the old one back."""
        tokens = pad(rows)
        width = tokens.shape[1]
        if not self.caches:
            self._network.forward(tokens, wanted, use_cache=False)
            return snapshot
        if self.stepwise and len(rows) == 1 and width > _STEPS and len(snapshot):
            later = {k: [(row + len(snapshot), held, n) for row, held, n in v] for k, v in wanted.items()}
            return self.run(EMPTY, [np.concatenate([snapshot.tokens, rows[0]])], later)
        cache = copy.deepcopy(snapshot.cache)
        if len(snapshot) and len(rows) > 1:
            cache.reorder_cache(self._network.tensor([0] * len(rows)))
        if self.stepwise and len(snapshot):
            for column in range(width):
                cache = self._forward(cache, tokens[:, [column]], _column(wanted, column, width))
        else:
            cache = self._forward(cache, tokens, wanted)
        return snapshot if len(rows) > 1 else Snapshot(np.concatenate([snapshot.tokens, rows[0]]), cache)

    def _forward(self, cache: Any, tokens: Ints, wanted: Wanted) -> Any:
        output = self._network.forward(tokens, wanted, use_cache=True, **{self._name: cache})
        return getattr(output, self._name)

    def _works(self) -> bool:
        """Whether rows on a copy of the cache give what a plain forward pass gives."""
        info = self._network.info
        tokens = np.random.default_rng(0).integers(info.vocabulary, size=10)
        expected = floats(self._network.forward(tokens[None], {}, use_cache=False)[0][0, -3:])
        try:
            snapshot = self.run(self.run(EMPTY, [tokens[:6]], {}), [tokens[6:7]], {})
            self.run(EMPTY, [tokens[::-1]], {})  # overwrites any state that lives in the model itself
            found = self._last_row(snapshot, [tokens[:3], tokens[7:]])
            # In bf16, rounding can hide a forgotten state. A NaN cannot be hidden: it shows what is read.
            for part in {name for name, _ in _tensors(snapshot.cache, "", set())}:
                poisoned = _with_nans(snapshot, part)
                one, many = (np.isnan(self._last_row(poisoned, [tokens[7:stop]])).any() for stop in (8, 10))
                if one and not many:
                    return False
        except Exception:  # a cache that cannot be copied or resumed fails in its own way on each model
            return False
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        return bool(error < (1e-3 if info.precision == "fp32" else 0.1))

    def _last_row(self, snapshot: Snapshot, rows: Sequence[Ints]) -> Floats:
        found: dict[int, Floats] = {}
        width = len(rows[-1])
        targets = [((len(rows) - 1) * width + column, found, column) for column in range(width)]
        self.run(snapshot, rows, {self._network.info.layers: targets})
        return np.stack([found[column] for column in range(width)])


def _column(wanted: Wanted, column: int, width: int) -> Wanted:
    return {
        layer: [(row // width, held, node) for row, held, node in targets if row % width == column]
        for layer, targets in wanted.items()
    }


def _with_nans(snapshot: Snapshot, part: str) -> Snapshot:
    cache = copy.deepcopy(snapshot.cache)
    for name, tensor in _tensors(cache, "", set()):
        if name == part:
            tensor.fill_(torch.nan)
    return Snapshot(snapshot.tokens, cache)


def _tensors(value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    """Every floating-point tensor within a cache, with the name of the attribute that holds it."""
    if id(value) in seen or isinstance(value, type):
        return
    seen.add(id(value))
    if isinstance(value, torch.Tensor):
        if value.is_floating_point():
            yield name, value
    elif isinstance(value, list | tuple | Mapping):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(part, name, seen)
    else:
        for attribute, part in getattr(value, "__dict__", {}).items():
            yield from _tensors(part, attribute, seen)
