"""Gives each branch a batch row, for models on which a tree mask would be wrong.

A recurrent or convolutional layer's cache cannot be cut back or shared. So a prefix holds its tokens
and a snapshot of the cache at or before their end, and whatever follows the snapshot is run again.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from sayso.runtime.protocol import Request, Result
from sayso.runtime.readout import wanted_nodes
from sayso.runtime.torch.network import Network, States, Wanted, floats, pad, padded_batches
from sayso.runtime.tree import ROOT, Ints, ints

_BATCH_ROWS = 32
_BATCH_TOKENS = 1024  # run in one batch, padding included
_BATCH_CACHED = 16384  # in the copies of the cache that one batch holds
_CALL_TOKENS = 32  # a shared stretch gets a forward call of its own if that saves this many tokens


@dataclass(frozen=True, eq=False)
class _Snapshot:
    cache: Any  # never changed: every use works on a copy
    length: int

    @cached_property
    def nbytes(self) -> int:
        return _bytes_held(self.cache, set())


_EMPTY = _Snapshot(None, 0)


@dataclass(eq=False)
class RowPrefix:
    tokens: Ints
    snapshot: _Snapshot  # moves up to the end of `tokens` when the prefix is first used

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def nbytes(self) -> int:
        return self.tokens.nbytes + self.snapshot.nbytes

    def head(self, length: int) -> RowPrefix:
        snapshot = self.snapshot
        return RowPrefix(self.tokens[:length], snapshot if snapshot.length <= length else _EMPTY)


class RowRuntime:
    """Any causal model. Requests run one after another, and the branches of each run in batches."""

    def __init__(self, network: Network) -> None:
        self.info, self._network = network.info, network
        takes = inspect.signature(network.model.base_model.forward).parameters
        self._cache_name = next((n for n in ("cache", "past_key_values", "cache_params") if n in takes), None)
        with network.running():
            if not self._resumes():
                self._cache_name = None  # slow and right: every row starts from the first token

    def run(self, requests: Sequence[Request]) -> list[Result]:
        with self._network.running():
            ran = [self._request(request) for request in requests]
            return self._network.readout.results(requests, [held for held, _ in ran], [k for _, k in ran])

    def _request(self, request: Request) -> tuple[States, list[RowPrefix]]:
        prefix = RowPrefix(ints([]), _EMPTY) if request.prefix is None else request.prefix
        if not isinstance(prefix, RowPrefix):
            raise TypeError("This prefix was made by another runtime.")
        while self._cache_name and prefix.snapshot.length < len(prefix):
            tokens = prefix.tokens[prefix.snapshot.length :][:_BATCH_TOKENS]
            prefix.snapshot = self._forward(prefix.snapshot, [tokens], {})
        tree = request.tree
        branches = _Branches(tree.parents.tolist())
        unread = {layer: set(nodes) for layer, nodes in wanted_nodes(request, self.info.layers).items()}
        states: States = {layer: {} for layer in unread}
        keep, kept = set(request.keep), {}

        def run(before: RowPrefix, paths: Sequence[list[int]]) -> RowPrefix:
            """Run paths of nodes side by side. Returns the prefix that the first one ends in."""
            again = before.tokens[before.snapshot.length :]
            rows = [np.concatenate([again, tree.tokens[path]]) for path in paths]
            width = max(map(len, rows))
            wanted: Wanted = {}
            for layer, nodes in unread.items():
                for row, path in enumerate(paths):
                    for column, node in enumerate(path, len(again)):
                        if node in nodes:
                            nodes.remove(node)
                            wanted.setdefault(layer, []).append((row * width + column, states[layer], node))
            snapshot = self._forward(before.snapshot, rows, wanted)
            ends = [RowPrefix(np.concatenate([before.tokens, tree.tokens[p]]), snapshot) for p in paths]
            for path, end in zip(paths, ends, strict=True):
                for count, node in enumerate(path, len(before) + 1):
                    if node in keep:
                        held = snapshot if snapshot.length <= count else before.snapshot
                        kept[node] = RowPrefix(end.tokens[:count], held)
            return ends[0]

        forks: list[tuple[RowPrefix, list[int]]] = [(prefix, [])]  # a shared stretch, and what it follows
        while forks:
            before, stretch = forks.pop()
            if stretch:
                before = run(before, [stretch])
            paths, stretches = branches.below(stretch[-1] if stretch else ROOT, bool(self._cache_name))
            forks += [(before, shared) for shared in stretches]
            for batch in _batches(before, paths):
                run(before, batch)
        return states, [kept[node] for node in request.keep]

    def _forward(self, snapshot: _Snapshot, rows: Sequence[Ints], wanted: Wanted) -> _Snapshot:
        """Run rows on top of a snapshot. A lone row gives a new snapshot; a batch gives the old one."""
        if self._cache_name is None:
            self._network.forward(pad(rows), wanted, use_cache=False)
            return snapshot
        cache = copy.deepcopy(snapshot.cache)
        if cache is not None and len(rows) > 1:
            cache.reorder_cache(self._network.tensor([0] * len(rows)))
        output = self._network.forward(pad(rows), wanted, use_cache=True, **{self._cache_name: cache})
        if len(rows) > 1:
            return snapshot
        return _Snapshot(getattr(output, self._cache_name), snapshot.length + len(rows[0]))

    def _resumes(self) -> bool:
        """Whether rows on a copy of the cache give what a plain forward pass gives.

        Some architectures keep state outside their cache, or can add only one token to it at a time.
        """
        if self._cache_name is None:
            return False
        tokens = np.random.default_rng(0).integers(self.info.vocabulary, size=10)
        expected = floats(self._network.forward(tokens[None], {}, use_cache=False)[0][0, -3:])
        found: dict[int, Any] = {}
        try:
            snapshot = self._forward(self._forward(_EMPTY, [tokens[:6]], {}), [tokens[6:7]], {})
            self._forward(_EMPTY, [tokens[::-1]], {})  # would overwrite state that lives in the model
            wanted = {self.info.layers: [(3 + node, found, node) for node in range(3)]}
            self._forward(snapshot, [tokens[:3], tokens[7:]], wanted)
        except Exception:  # such a cache fails in its own way on each architecture
            return False
        error = np.linalg.norm(np.stack(list(found.values())) - expected) / np.linalg.norm(expected)
        return bool(error < (1e-4 if self.info.precision == "fp32" else 0.05))


class _Branches:
    """Cuts a tree into rows, and stretches that are worth running once for all the rows below them."""

    def __init__(self, parents: list[int]) -> None:
        self._children: dict[int, list[int]] = {}
        self._leaves = dict.fromkeys(range(ROOT, len(parents)), 0)
        for node in reversed(range(len(parents))):
            self._children.setdefault(parents[node], []).append(node)
            self._leaves[node] = self._leaves[node] or 1
            self._leaves[parents[node]] += self._leaves[node]

    def below(self, top: int, share: bool) -> tuple[list[list[int]], list[list[int]]]:
        """The paths from below `top` to a leaf, and those that stop at a fork to be taken up later."""
        paths, stretches = [], []
        pending = [[child] for child in self._children.get(top, ())]
        while pending:
            path = pending.pop()
            while len(children := self._children.get(path[-1], ())) == 1:
                path.append(children[0])
            if not children:
                paths.append(path)
            elif share and len(path) * (self._leaves[path[-1]] - 1) >= _CALL_TOKENS:
                stretches.append(path)
            else:
                pending += [[*path, child] for child in children]
        return paths, stretches


def _batches(before: RowPrefix, paths: Sequence[list[int]]) -> Iterator[list[list[int]]]:
    cached = before.snapshot.length

    def fits(rows: int, longest: int) -> bool:
        run = rows * (len(before) - cached + longest)
        return rows <= _BATCH_ROWS and run <= _BATCH_TOKENS and rows * cached <= _BATCH_CACHED

    for batch in padded_batches([len(path) for path in paths], fits):
        yield [paths[index] for index in batch]


def _bytes_held(value: Any, seen: set[int]) -> int:
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if isinstance(value, torch.Tensor):
        return int(value.untyped_storage().nbytes())
    if isinstance(value, list | tuple):
        return sum(_bytes_held(part, seen) for part in value)
    parts = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return 0 if isinstance(value, type) else sum(_bytes_held(part, seen) for part in parts.values())
