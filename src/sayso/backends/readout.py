"""Turns a pass's hidden states into results, the same way for every built-in runtime."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats, Ints
from sayso.runtime.logits import log_softmax
from sayso.runtime.protocol import Prefix, Request, Result, RuntimeInfo

_LOGIT_ROWS = 64  # full logits are wide, so those needed only for a normaliser come a few rows at a time

States = dict[int, dict[int, Floats]]
"""One request's hidden states, by layer and node."""

Wanted = dict[int, list[tuple[int, dict[int, Floats], int]]]
"""By layer: a row of the forward pass, the dict that its state goes into, and its node."""


def wanted_nodes(request: Request, layers: int) -> dict[int, list[int]]:
    """The nodes whose state the request needs, by layer."""
    reads = request.hidden_reads
    wanted = {layer: {node for node, depth in reads if layer <= depth} for layer in request.layers}
    wanted.setdefault(layers, set()).update(request.logits, (pick.node for pick in request.picks))
    return {layer: sorted(nodes) for layer, nodes in wanted.items() if nodes}


@dataclass(frozen=True)
class Readout:
    """A model's output layer."""

    info: RuntimeInfo
    full: Callable[[Floats], Floats]  # [rows, width] -> [rows, vocabulary]
    chosen: Callable[[Floats, Ints], Floats] | None = None  # [width], [tokens] -> [tokens]

    def results(
        self, requests: Sequence[Request], states: Sequence[States], prefixes: Sequence[Sequence[Prefix]]
    ) -> list[Result]:
        """`states` holds, for each request, the layers and nodes that `wanted_nodes` named."""
        last = self.info.layers
        rows = [held[last][node] for r, held in zip(requests, states, strict=True) for node in r.logits]
        logits = self.full(np.stack(rows)) if rows else np.empty((0, self.info.vocabulary), np.float32)
        results = []
        for request, held, kept in zip(requests, states, prefixes, strict=True):
            own, logits = logits[: len(request.logits)], logits[len(request.logits) :]
            hidden = np.zeros((len(request.layers), len(request.hidden), self.info.width), np.float32)
            for column, (node, depth) in enumerate(request.hidden_reads):
                for row, layer in enumerate(request.layers):
                    if layer <= depth:
                        hidden[row, column] = held[layer][node]
            results.append(Result(list(self._picks(request, held.get(last, {}))), own, hidden, kept))
        return results

    def _picks(self, request: Request, final: Mapping[int, Floats]) -> Iterator[Floats]:
        if self.chosen is not None and not request.normalize:
            for pick in request.picks:
                yield self.chosen(final[pick.node], pick.tokens)
            return
        for start in range(0, len(request.picks), _LOGIT_ROWS):
            picks = request.picks[start : start + _LOGIT_ROWS]
            logits = self.full(np.stack([final[pick.node] for pick in picks]))
            for pick, row in zip(picks, logits, strict=True):
                yield (log_softmax(row) if request.normalize else row)[pick.tokens]
