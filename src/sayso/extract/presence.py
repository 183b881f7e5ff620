"""Whether the text gives a field, from how the model begins its value.

A small model opens a quote before it has looked for the value, so the probability of `null` tells little. After the
quote it either copies with confidence, or writes "none", or spreads itself over inventions. So the ways of
saying that the field is absent are weighed against the one likeliest way of saying anything else.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats, Scores
from sayso.runtime.logits import log_softmax
from sayso.runtime.prefix_cache import shared_length
from sayso.runtime.tree import TreeBuilder

ABSENT = "none"
SPELLINGS = (f' "{ABSENT}', ' "null', " null")


@dataclass(frozen=True, eq=False)
class Absence:
    """The spellings as a tree of its own. A path is a run of tokens after the cue."""

    nodes: Mapping[tuple[int, ...], int]  # each path that is not yet a whole spelling, shortest first
    spellings: frozenset[tuple[int, ...]]

    @classmethod
    def add(cls, builder: TreeBuilder, paths: Sequence[list[int]]) -> "Absence":
        """`paths` has the cue and each spelling, in tokens."""
        start = min(shared_length(paths[0], path) for path in paths)
        nodes = {
            tuple(path[start:end]): builder.add(path[:end])
            for path in paths
            for end in range(start, len(path))
        }
        return cls(nodes, frozenset(tuple(path[start:]) for path in paths))

    def scores(self, logits: Mapping[int, Floats]) -> Scores:
        """Log-probabilities of absent and present, from the logits at each node."""
        reached: dict[tuple[int, ...], float] = {(): 0.0}
        present = -np.inf
        for path, node in self.nodes.items():
            scores = reached[path] + log_softmax(logits[node])
            for token in {other[len(path)] for other in self.spellings if other[:-1][: len(path)] == path}:
                reached[*path, token], scores[token] = float(scores[token]), -np.inf
            present = max(present, float(scores.max()))
        return np.array([np.logaddexp.reduce([reached[path] for path in sorted(self.spellings)]), present])
