"""Gives each branch a batch row, for models on which a tree mask would be wrong.

A recurrent or convolutional layer's cache cannot be cut back or shared. So a prefix holds its tokens
and a snapshot of the cache at or before their end, and whatever follows the snapshot is run again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Ints, ints
from sayso.backends.readout import States, Wanted, wanted_nodes
from sayso.backends.torch.network import TorchNetwork, padded_batches
from sayso.backends.torch.snapshots import EMPTY, Resumer, Snapshot
from sayso.runtime.protocol import Request, Result
from sayso.runtime.tree import ROOT

_BATCH_ROWS = 32
_BATCH_TOKENS = 1024  # run in one batch, padding included
_BATCH_CACHED = 16384  # in the copies of the cache that one batch holds
_CALL_TOKENS = 32  # a shared stretch gets a forward call of its own if that saves this many tokens


@dataclass(eq=False)
class RowPrefix:
    tokens: Ints
    snapshot: Snapshot  # moves up to the end of `tokens` when the prefix is first used

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def nbytes(self) -> int:
        return self.tokens.nbytes + self.snapshot.nbytes

    def head(self, length: int) -> RowPrefix:
        snapshot = self.snapshot
        return RowPrefix(self.tokens[:length], snapshot if len(snapshot) <= length else EMPTY)


class RowRuntime:
    """Any causal model. Requests run one after another, and the branches of each run in batches."""

    def __init__(self, network: TorchNetwork) -> None:
        self.info, self._network = network.info, network
        self.resumer = Resumer(network)

    def run(self, requests: Sequence[Request]) -> list[Result]:
        with self._network.running():
            ran = [self._request(request) for request in requests]
            return self._network.readout.results(requests, [held for held, _ in ran], [k for _, k in ran])

    def _request(self, request: Request) -> tuple[States, list[RowPrefix]]:
        self.info.check_adapter(request)
        prefix = RowPrefix(ints([]), EMPTY) if request.prefix is None else request.prefix
        if not isinstance(prefix, RowPrefix):
            raise TypeError("This prefix was made by another runtime.")
        while self.resumer.caches and len(prefix.snapshot) < len(prefix):
            tokens = prefix.tokens[len(prefix.snapshot) :][:_BATCH_TOKENS]
            prefix.snapshot = self.resumer.run(prefix.snapshot, [tokens], {})
        tree = request.tree
        branches = _Branches(tree.parents.tolist())
        unread = {layer: set(nodes) for layer, nodes in wanted_nodes(request, self.info.layers).items()}
        states: States = {layer: {} for layer in unread}
        keep, kept = set(request.keep), {}

        def run(before: RowPrefix, paths: Sequence[list[int]]) -> RowPrefix:
            """Run paths of nodes side by side. Returns the prefix that the first one ends in."""
            again = before.tokens[len(before.snapshot) :]
            rows = [np.concatenate([again, tree.tokens[path]]) for path in paths]
            width = max(map(len, rows))
            wanted: Wanted = {}
            for layer, nodes in unread.items():
                for row, path in enumerate(paths):
                    for column, node in enumerate(path, len(again)):
                        if node in nodes:
                            nodes.remove(node)
                            wanted.setdefault(layer, []).append((row * width + column, states[layer], node))
            snapshot = self.resumer.run(before.snapshot, rows, wanted)
            ends = [RowPrefix(np.concatenate([before.tokens, tree.tokens[p]]), snapshot) for p in paths]
            for path, end in zip(paths, ends, strict=True):
                for count, node in enumerate(path, len(before) + 1):
                    if node in keep:
                        held = snapshot if len(snapshot) <= count else before.snapshot
                        kept[node] = RowPrefix(end.tokens[:count], held)
            return ends[0]

        forks: list[tuple[RowPrefix, list[int]]] = [(prefix, [])]  # a shared stretch, and what it follows
        while forks:
            before, stretch = forks.pop()
            if stretch:
                before = run(before, [stretch])
            paths, stretches = branches.below(stretch[-1] if stretch else ROOT, self.resumer.caches)
            forks += [(before, shared) for shared in stretches]
            for batch in _batches(before, paths):
                run(before, batch)
        return states, [kept[node] for node in request.keep]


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
            while len(children := self._children.get(path[-1], [])) == 1:
                path.append(children[0])
            if not children:
                paths.append(path)
            elif share and len(path) * (self._leaves[path[-1]] - 1) >= _CALL_TOKENS:
                stretches.append(path)
            else:
                pending += [[*path, child] for child in children]
        return paths, stretches


def _batches(before: RowPrefix, paths: Sequence[list[int]]) -> Iterator[list[list[int]]]:
    cached = len(before.snapshot)

    def fits(rows: int, longest: int) -> bool:
        run = rows * (len(before) - cached + longest)
        return rows <= _BATCH_ROWS and run <= _BATCH_TOKENS and rows * cached <= _BATCH_CACHED

    for batch in padded_batches([len(path) for path in paths], fits):
        yield [paths[index] for index in batch]
