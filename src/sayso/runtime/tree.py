"""The token tree: plain data for tree attention, which runs several continuations of a prefix in one pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Ints, ints

ROOT = -1
"""The parent of a node that follows the prefix directly."""


@dataclass(frozen=True, eq=False)
class Tree:
    """Tokens on top of a prefix, for tree attention.

    A node attends to the prefix, its ancestors and itself, so each path gets the results that it would get alone.
    Its position is the prefix's length plus its depth, so siblings share a position.
    """

    tokens: Ints  # [nodes]
    parents: Ints  # [nodes]; ROOT, or an earlier node

    def __post_init__(self) -> None:
        if self.tokens.shape != self.parents.shape:
            raise ValueError("A tree needs one parent for each token.")
        if ((self.parents < ROOT) | (self.parents >= np.arange(len(self)))).any():
            raise ValueError("Each node of a tree must come after its parent.")

    @classmethod
    def chain(cls, tokens: Sequence[int] | Ints) -> Tree:
        """A tree with no branches: ordinary text."""
        return cls(ints(tokens), np.arange(len(tokens), dtype=np.int64) - 1)

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def depths(self) -> Ints:
        """Each node's number of ancestors."""
        depths: list[int] = []
        for parent in self.parents.tolist():
            depths.append(0 if parent == ROOT else depths[parent] + 1)
        return ints(depths)

    @cached_property
    def visible(self) -> NDArray[np.bool_]:
        """The attention mask, [nodes, nodes]: whether the column is the row's own node or one of its ancestors."""
        visible = np.eye(len(self), dtype=np.bool_)
        for node, parent in enumerate(self.parents.tolist()):
            if parent != ROOT:
                visible[node, : parent + 1] = visible[parent, : parent + 1]
        return visible

    def path(self, node: int) -> Ints:
        """The nodes from the prefix down to `node`, inclusive."""
        path = []
        while node != ROOT:
            path.append(node)
            node = int(self.parents[node])
        return ints(path[::-1])

    def after(self, trunk: Sequence[int]) -> Tree:
        """This tree hung from the end of `trunk`. Its nodes move up by `len(trunk)`."""
        chain = Tree.chain(trunk)
        return Tree(
            np.concatenate([chain.tokens, self.tokens]),
            np.concatenate([chain.parents, self.parents + len(trunk)]),
        )


class TreeBuilder:
    """Grows a tree path by path. Paths that begin alike share their nodes."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[int, int], int] = {}  # (parent, token) -> node

    def add(self, tokens: Iterable[int], parent: int = ROOT) -> int:
        """Add a path below `parent` and return its last node."""
        for token in tokens:
            parent = self._nodes.setdefault((parent, token), len(self._nodes))
        return parent

    def build(self) -> Tree:
        return Tree(ints([token for _, token in self._nodes]), ints([parent for parent, _ in self._nodes]))
