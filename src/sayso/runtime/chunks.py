"""Chunked prefill: runs one request over as many forward passes as its size needs."""

from bisect import bisect_left
from dataclasses import replace
from functools import cached_property

import numpy as np

from sayso.arrays import Floats, ints
from sayso.runtime.protocol import Pick, Prefix, Request, Result, RuntimeInfo
from sayso.runtime.tree import ROOT, Tree

_Subtree = dict[int, int]  # a node of the whole tree -> its node in the subtree


class ChunkedRequest:
    """Hands out a request's nodes in order, a chunk at a time, and gathers the results.

    A chunk's nodes may hang from several finished nodes, so it is a request for each such subtree. Between
    chunks only the paths that later nodes hang from stay in the KV cache.
    """

    def __init__(self, request: Request, info: RuntimeInfo) -> None:
        self.request, self._info = request, info
        self._taken = 0
        self._unchunked: Result | None = None
        self._in_flight: list[tuple[_Subtree, Request]] = []
        self._prefixes: dict[int, Prefix | None] = {ROOT: request.prefix}  # by the node that each ends in
        self._picks: dict[int, Floats] = {}  # by index in `request.picks`
        self._logits: dict[int, Floats] = {}  # by node
        self._hidden: dict[int, Floats] = {}  # by node: [layers, width]

    @property
    def left(self) -> int:
        """The nodes that have not been taken."""
        return len(self.request.tree) - self._taken

    def take(self, count: int) -> list[Request]:
        """The next `count` nodes as requests. Pass their results to `collect` before taking more."""
        tree, start = self.request.tree, self._taken
        self._taken = stop = min(start + count, len(tree))
        if stop - start == len(tree):
            return [self.request]
        anchors: dict[int, int] = {}  # node -> the finished node that its subtree hangs from
        subtrees: dict[int, _Subtree] = {}  # by anchor
        for node, parent in enumerate(tree.parents[start:stop].tolist(), start):
            anchors[node] = anchors.get(parent, parent)
            subtree = subtrees.setdefault(anchors[node], {})
            subtree[node] = len(subtree)
        keep = self._still_needed()
        self._in_flight = [(sub, self._subrequest(sub, anchor, keep)) for anchor, sub in subtrees.items()]
        return [request for _, request in self._in_flight]

    def collect(self, results: list[Result]) -> None:
        if not self._in_flight:
            self._unchunked = results[0]
            return
        for (subtree, request), result in zip(self._in_flight, results, strict=True):
            nodes, hidden = list(subtree), result.hidden.swapaxes(0, 1)
            self._picks.update(zip(self._picks_in(subtree), result.picks, strict=True))
            self._logits.update(zip([nodes[n] for n in request.logits], result.logits, strict=True))
            self._hidden.update(zip([nodes[n] for n in request.hidden], hidden, strict=True))
            self._prefixes.update(zip([nodes[n] for n in request.keep], result.prefixes, strict=True))
        needed = self._still_needed()
        self._prefixes = {node: prefix for node, prefix in self._prefixes.items() if node in needed}
        self._in_flight = []

    def result(self) -> Result:
        if self._unchunked is not None:
            return self._unchunked
        request, info = self.request, self._info
        logits = np.array([self._logits[node] for node in request.logits], np.float32)
        hidden = np.array([self._hidden[node] for node in request.hidden], np.float32)
        return Result(
            [self._picks[i] for i in range(len(request.picks))],
            logits.reshape(len(request.logits), info.vocabulary),
            hidden.reshape(len(request.hidden), len(request.layers), info.width).swapaxes(0, 1),
            [prefix for node in request.keep if (prefix := self._prefixes[node]) is not None],
        )

    @cached_property
    def _outputs(self) -> tuple[dict[int, list[int]], set[int], dict[int, int]]:
        """The picks, logits and hidden states that are wanted, by node, so that a chunk costs only its own size."""
        picks: dict[int, list[int]] = {}
        for index, pick in enumerate(self.request.picks):
            picks.setdefault(pick.node, []).append(index)
        depths = dict(sorted(self.request.hidden_reads))  # of a repeated node, the deepest stays
        return picks, set(self.request.logits), depths

    def _picks_in(self, subtree: _Subtree) -> list[int]:
        return [index for node in subtree for index in self._outputs[0].get(node, ())]

    def _still_needed(self) -> set[int]:
        """The nodes whose paths must stay in the KV cache."""
        return {*self.request.tree.parents[self._taken :].tolist(), *self.request.keep}

    def _subrequest(self, subtree: _Subtree, anchor: int, keep: set[int]) -> Request:
        request, nodes = self.request, list(subtree)
        parents = [subtree.get(parent, ROOT) for parent in request.tree.parents[nodes].tolist()]
        picks = [request.picks[index] for index in self._picks_in(subtree)]
        _, logits, hidden = self._outputs
        return replace(
            request,
            tree=Tree(request.tree.tokens[nodes], ints(parents)),
            prefix=self._prefixes[anchor],
            picks=[Pick(subtree[pick.node], pick.tokens) for pick in picks],
            logits=[subtree[node] for node in nodes if node in logits],
            hidden=[subtree[node] for node in nodes if node in hidden],
            hidden_depths=[hidden[node] for node in nodes if node in hidden],
            keep=[subtree[node] for node in nodes if node in keep],
            adapter_start=bisect_left(nodes, request.adapter_start),
        )
