"""Weights in 8 bits."""

import platform
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats
from sayso.backends.graph.operations import Node
from sayso.backends.openvino.library import ops

_ON_ARM = platform.machine().lower() in ("aarch64", "arm64")
_ROWS = 128  # weights are quantized this many rows at a time, which keeps the work in the CPU's cache


def _blocks(weight: NDArray[Any]) -> Iterator[tuple[slice, Floats]]:
    for start in range(0, len(weight), _ROWS):
        rows = slice(start, start + _ROWS)
        yield rows, weight[rows].astype(np.float32)


def _asymmetric(weight: NDArray[Any]) -> tuple[NDArray[np.uint8], NDArray[np.uint8], Floats]:
    """Integers, and a zero point and a scale for each row: weight ≈ (integers - zero point) * scale."""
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


def int8_weight(weight: NDArray[Any], scale: float = 1, *, symmetric: bool = False) -> Node:
    """`scale * weight`, in the pattern of operations that OpenVINO knows as a compressed weight."""
    if symmetric or _ON_ARM:
        exact = weight.astype(np.float32)
        scales = np.maximum(np.abs(exact).max(axis=1, keepdims=True) / 127, 1e-20)
        quantized, zero_points = (
            (np.rint(exact / scales) + 128).astype(np.uint8),
            np.full(scales.shape, 128, np.uint8),
        )
    else:
        quantized, zero_points, scales = _asymmetric(weight)
    if _ON_ARM:  # there, OpenVINO widens unsigned weights with a zero point to fp32 as it loads them
        centered = ops.convert(ops.constant((quantized ^ 128).view(np.int8)), "f32")
    else:
        centered = ops.subtract(
            *(ops.convert(ops.constant(part), "f32") for part in (quantized, zero_points))
        )
    return ops.multiply(centered, ops.constant(np.asarray(scales * scale, np.float32)))
