"""The operations that a network is written in. Each back end builds its own kind of graph from them."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats, Ints

Node = Any
"""A value in a back end's graph."""

MASKED = -3e4
"""Added to the score of a token that may not be seen. Two of them still fit in half precision."""


class Operations(Protocol):
    def constant(self, values: Floats) -> Node: ...

    def rows(self, table: Floats, indices: Node) -> Node: ...

    def linear(self, x: Node, weight: Floats, bias: Floats | None = None) -> Node:
        """[rows, in] by a weight of [out, in]."""

    def add(self, x: Node, y: Node) -> Node: ...

    def multiply(self, x: Node, y: Node) -> Node: ...

    def layer_norm(self, x: Node, gain: Floats, bias: Floats, epsilon: float) -> Node: ...

    def gelu(self, x: Node) -> Node:
        """The exact GELU, not the tanh approximation."""

    def reshape(self, x: Node, shape: Sequence[int]) -> Node: ...

    def transpose(self, x: Node, order: Sequence[int]) -> Node: ...

    def split(self, x: Node, sizes: Sequence[int], axis: int) -> Sequence[Node]: ...

    def concat(self, parts: Sequence[Node], axis: int) -> Node: ...

    def attention(self, queries: Node, keys: Node, values: Node, mask: Node, scale: float) -> Node:
        """Each is [1, heads, tokens, size], and `mask` is added to the scaled scores."""

    def rms_norm(self, x: Node, gain: Floats, epsilon: float) -> Node: ...

    def silu(self, x: Node) -> Node: ...


class ExportOperations(Operations, Protocol):
    """What a whole exported graph needs besides."""

    def to_float(self, x: Node) -> Node: ...

    def sum(self, x: Node, axis: int) -> Node:
        """Drops the axis."""

    def log_sum_exp(self, x: Node) -> Node:
        """[rows, columns] -> [rows]"""


def scaled(g: Operations, x: Node, factor: float) -> Node:
    return x if factor == 1 else g.multiply(x, g.constant(np.array(factor, np.float32)))


def hiding(g: ExportOperations, mask: Node) -> Node:
    """A mask of ones and zeros, as 0 and `MASKED`."""
    return scaled(g, g.add(g.to_float(mask), g.constant(np.array(-1, np.float32))), -MASKED)


def into_heads(g: Operations, x: Node, heads: int, size: int) -> Node:
    """[tokens, heads * size] -> [1, heads, tokens, size]"""
    return g.transpose(g.reshape(x, [1, -1, heads, size]), [0, 2, 1, 3])


def from_heads(g: Operations, x: Node, width: int) -> Node:
    return g.reshape(g.transpose(x, [0, 2, 1, 3]), [-1, width])


def rope(g: Operations, x: Node, cos: Node, sin: Node, size: int) -> Node:
    """The rotary position embedding, on the last of four axes."""
    first, second = g.split(x, [size // 2] * 2, 3)
    return g.add(g.multiply(x, cos), g.multiply(g.concat([second, first], 3), sin))


def rope_tables(positions: Ints, frequencies: Floats) -> tuple[Floats, Floats]:
    """The `cos` and `sin` of `rope`, as [1, 1, tokens, size]. The first half of `sin` comes negated."""
    angles = positions[None, None, :, None].astype(np.float32) * frequencies
    return np.concatenate([np.cos(angles)] * 2, 3), np.concatenate([-np.sin(angles), np.sin(angles)], 3)


def additive(visible: NDArray[np.bool_]) -> Floats:
    """[queries, keys] as a mask for `attention`."""
    return np.where(visible, np.float32(0), np.float32(MASKED))[None, None]
