"""Runs one request over as many passes as its size needs."""

from functools import cached_property

import numpy as np

from sayso.arrays import Floats, ints
from sayso.runtime.protocol import Pick, Prefix, Request, Result, RuntimeInfo
from sayso.runtime.tree import ROOT, Tree


class Chunked:
    """A request that hands out its nodes in order, a stretch at a time, and gathers the results.

    Between stretches only the paths that later nodes hang from stay cached, so finished branches
    cost nothing more.
    """

    def __init__(self, request: Request, info: RuntimeInfo) -> None:
        self.request = request
        self.taken = 0
        self._info = info
        self._whole: Result | None = None
        self._out: list[tuple[dict[int, int], Request]] = []  # each piece, with node -> its node there
        self._paths: dict[int, Prefix | None] = {ROOT: request.prefix}
        self._picks: dict[int, Floats] = {}
        self._logits: dict[int, Floats] = {}
        self._hidden: dict[int, Floats] = {}

    @property
    def left(self) -> int:
        return len(self.request.tree) - self.taken

    def take(self, count: int) -> list[Request]:
        """The next `count` nodes as requests. Pass their results to `give` before taking more."""
        tree, start = self.request.tree, self.taken
        self.taken = stop = min(start + count, len(tree))
        if stop - start == len(tree):
            return [self.request]
        anchor: dict[int, int] = {}  # node -> the finished node that its piece hangs from
        pieces: dict[int, dict[int, int]] = {}
        for node, parent in enumerate(tree.parents[start:stop].tolist(), start):
            anchor[node] = anchor.get(parent, parent)
            piece = pieces.setdefault(anchor[node], {})
            piece[node] = len(piece)
        keep = self._still_needed()
        self._out = [(piece, self._piece(piece, self._paths[top], keep)) for top, piece in pieces.items()]
        return [request for _, request in self._out]

    def give(self, results: list[Result]) -> None:
        if not self._out:
            self._whole = results[0]
            return
        for (piece, request), result in zip(self._out, results, strict=True):
            nodes = list(piece)
            mine = self._picks_in(piece)
            self._picks.update(zip(mine, result.picks, strict=True))
            self._logits.update(zip([nodes[n] for n in request.logits], result.logits, strict=True))
            hidden = result.hidden.swapaxes(0, 1)
            self._hidden.update(zip([nodes[n] for n in request.hidden], hidden, strict=True))
            self._paths.update(zip([nodes[n] for n in request.keep], result.prefixes, strict=True))
        needed = self._still_needed()
        self._paths = {node: prefix for node, prefix in self._paths.items() if node in needed}
        self._out = []

    def result(self) -> Result:
        if self._whole is not None:
            return self._whole
        request, info = self.request, self._info
        logits = np.array([self._logits[node] for node in request.logits], np.float32)
        hidden = np.array([self._hidden[node] for node in request.hidden], np.float32)
        return Result(
            [self._picks[i] for i in range(len(request.picks))],
            logits.reshape(len(request.logits), info.vocabulary),
            hidden.reshape(len(request.hidden), len(request.layers), info.width).swapaxes(0, 1),
            [prefix for node in request.keep if (prefix := self._paths[node]) is not None],
        )

    @cached_property
    def _read(self) -> tuple[dict[int, list[int]], set[int], set[int]]:
        """Picks, logits and hidden states by node, so that a piece costs only its own size."""
        picks: dict[int, list[int]] = {}
        for index, pick in enumerate(self.request.picks):
            picks.setdefault(pick.node, []).append(index)
        return picks, set(self.request.logits), set(self.request.hidden)

    def _picks_in(self, piece: dict[int, int]) -> list[int]:
        return [index for node in piece for index in self._read[0].get(node, ())]

    def _still_needed(self) -> set[int]:
        return {*self.request.tree.parents[self.taken :].tolist(), *self.request.keep}

    def _piece(self, piece: dict[int, int], prefix: Prefix | None, keep: set[int]) -> Request:
        request, nodes = self.request, list(piece)
        parents = [piece.get(parent, ROOT) for parent in request.tree.parents[nodes].tolist()]
        picks = [request.picks[index] for index in self._picks_in(piece)]
        _, logits, hidden = self._read
        return Request(
            Tree(request.tree.tokens[nodes], ints(parents)),
            prefix,
            picks=[Pick(piece[pick.node], pick.tokens) for pick in picks],
            normalize=request.normalize,
            logits=[piece[node] for node in nodes if node in logits],
            hidden=[piece[node] for node in nodes if node in hidden],
            layers=request.layers,
            keep=[piece[node] for node in nodes if node in keep],
        )
