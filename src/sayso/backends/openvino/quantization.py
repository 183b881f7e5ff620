"""Weights in 8 bits."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats
from sayso.backends.graph.operations import Node
from sayso.backends.openvino.library import ops

Quantized = tuple[NDArray[np.uint8], NDArray[np.uint8], Floats]
"""Integers, and a zero point and a scale for each row: weight ≈ (integers - zero point) * scale."""

_ROWS = 128  # weights are quantized this many rows at a time, which keeps the work in the CPU's cache
_MIXED = 64  # channels to a rotation; it costs this many multiplications for each
_SAMPLE = 512  # rows that are enough to tell a column's size


def _blocks(weight: NDArray[Any]) -> Iterator[tuple[slice, Floats]]:
    for start in range(0, len(weight), _ROWS):
        rows = slice(start, start + _ROWS)
        yield rows, weight[rows].astype(np.float32)


def quantize_asymmetric(weight: NDArray[Any]) -> Quantized:
    quantized = np.empty(weight.shape, np.uint8)
    zero_points, scales = np.empty((len(weight), 1), np.uint8), np.empty((len(weight), 1), np.float32)
    for rows, block in _blocks(weight):
        low, high = block.min(1, keepdims=True, initial=0), block.max(1, keepdims=True, initial=0)
        # A range of 254 leaves room for rounding the zero point, so nothing needs clipping.
        scales[rows] = np.maximum((high - low) / 254, 1e-20)
        zero_points[rows] = zero = np.ceil(-low / scales[rows])
        block *= 1 / scales[rows]
        block += zero + 0.5
        quantized[rows] = block
    return quantized, zero_points, scales


def quantize_symmetric(weight: Floats) -> Quantized:
    scales = np.maximum(np.abs(weight).max(axis=1, keepdims=True) / 127, 1e-20)
    return (np.rint(weight / scales) + 128).astype(np.uint8), np.full(scales.shape, 128, np.uint8), scales


def dequantized(quantized: NDArray[np.uint8], zero_points: NDArray[np.uint8], scales: Floats) -> Node:
    """The pattern of operations that OpenVINO knows for a compressed weight, and keeps in 8 bits."""
    centered = ops.subtract(*(ops.convert(ops.constant(part), "f32") for part in (quantized, zero_points)))
    return ops.multiply(centered, ops.constant(scales.astype(np.float32)))


class Basis:
    """A change of basis in which a layer's input, too, can be rounded to 8 bits.

    A few of an input's channels are far larger than the rest, and would take the whole range. So each
    channel is scaled to be as large in the input as in the weights (Xiao et al., 2023), and neighbours are
    mixed by a Hadamard rotation (Ashkboos et al., 2024). With `x' = (x / balance) @ rotation` and
    `w' = (w * balance) @ rotation`, the product stays the same. No data is needed: the gain of the norm
    before the layer, if there is one, stands for the input's size.
    """

    def __init__(self, weights: Sequence[NDArray[Any]], gain: Floats | None) -> None:
        stride = max(sum(map(len, weights)) // _SAMPLE, 1)
        sample = np.concatenate([weight[::stride] for weight in weights]).astype(np.float32)
        columns = _floored(np.sqrt(np.square(sample).mean(0)))
        self.balance: Floats = np.sqrt((1 if gain is None else _floored(np.abs(gain))) / columns)
        self.rotation = np.ones((1, 1), np.float32)  # applied to each run of this many channels
        while len(self.rotation) < math.gcd(len(columns), _MIXED):
            self.rotation = np.kron(np.array([[1, 1], [1, -1]], np.float32) / math.sqrt(2), self.rotation)

    def quantise(self, weight: NDArray[Any]) -> tuple[NDArray[np.int8], Floats]:
        """Codes and a step per row, such that w' ≈ codes * step."""
        codes, steps = np.empty(weight.shape, np.int8), np.empty((len(weight), 1), np.float32)
        for rows, block in _blocks(weight):
            block *= self.balance
            # As a stack of small products, for which BLAS starts no threads of its own.
            mixed = (block.reshape(len(block), -1, len(self.rotation)) @ self.rotation).reshape(block.shape)
            # Without VNNI, x86 adds the products of two neighbours in 16 bits. With inputs of up to 255,
            # that is exact only while the two codes add up to 128 or less.
            pairs = mixed[:, :-1:2] + mixed[:, 1::2]
            top = np.maximum(np.abs(mixed).max(1), np.abs(pairs).max(1, initial=0))
            steps[rows, 0] = np.maximum(top / 127, 1e-20)
            mixed *= 1 / steps[rows]
            codes[rows] = np.rint(mixed, out=mixed)
        return codes, steps


def _floored(sizes: Floats) -> Floats:
    """So that a dead channel is not scaled without bound."""
    floored: Floats = np.maximum(sizes, sizes.mean() / 100 + np.float32(1e-12))
    return floored


def peak(weight: NDArray[Any]) -> float:
    """The largest weight, over the typical one."""
    sizes = np.abs(weight.astype(np.float32))
    return float(sizes.max() / (sizes.mean() + 1e-20))
