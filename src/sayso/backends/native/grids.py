"""Reads the 4-bit matrices of a GGUF file as they are. Rounding them again would double their error."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats
from sayso.backends.build_cache import Bytes
from sayso.backends.native.library import GROUP
from sayso.checkpoint.tensors import QuantizedTensor, StoredTensor

GRID_TYPES = ("Q4_0", "Q4_1", "Q4_K")
CENTERED = "Q4_0"


@dataclass(frozen=True)
class Grid:
    """A weight is `scale * code - 8 * minimum`, with those of its group of inputs."""

    codes: Bytes  # [outputs, inputs], each below 16
    scales: Floats  # [outputs, inputs / GROUP]
    minimums: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def rearranged(self, by_rows: Callable[[NDArray[Any]], NDArray[Any]]) -> Grid:
        return Grid(by_rows(self.codes), by_rows(self.scales), by_rows(self.minimums))


def grid_type(tensor: StoredTensor) -> str | None:
    """Its type, if that is one whose grid the kernels can keep."""
    kind = tensor.quantization if isinstance(tensor, QuantizedTensor) else None
    return kind if kind in GRID_TYPES else None


def has_grids(tensors: Mapping[str, StoredTensor]) -> bool:
    """Whether this is a 4-bit file."""
    return any(grid_type(tensor) for name, tensor in tensors.items() if name.startswith("model.layers."))


def read_grid(tensors: Sequence[StoredTensor]) -> Grid:
    """One below the other. Each has a `grid_type`."""
    return Grid(*map(np.concatenate, zip(*map(_unpacked, tensors), strict=True)))


def _unpacked(tensor: StoredTensor) -> list[NDArray[Any]]:
    """The layouts are those of block_q4_0, block_q4_1 and block_q4_K in ggml-common.h."""
    assert isinstance(tensor, QuantizedTensor)
    if tensor.quantization == "Q4_K":
        from gguf.quants import Q4_K

        blocks = tensor.blocks().reshape(-1, 144)
        units = blocks[:, :4].view(np.float16).astype(np.float32)
        scales, minimums = Q4_K.get_scale_min(blocks[:, 4:16])
        scales, minimums = scales * units[:, :1], minimums * units[:, 1:] / 8
        pairs = blocks[:, 16:].reshape(-1, 1, GROUP)
    else:
        header = 2 if tensor.quantization == CENTERED else 4
        blocks = tensor.blocks().reshape(-1, header + GROUP // 2)
        units = blocks[:, :header].view(np.float16).astype(np.float32)
        scales, minimums = units[:, 0], units[:, 0] if tensor.quantization == CENTERED else units[:, 1] / -8
        pairs = blocks[:, None, header:]
    codes = np.concatenate([pairs & 15, pairs >> 4], 1)
    return [part.reshape(tensor.shape[0], -1) for part in (codes, scales, minimums)]
