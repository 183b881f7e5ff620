"""An adapter's LoRA as the kernels read it. csrc/lora.h has the arithmetic."""

from collections.abc import Mapping

import numpy as np

from sayso.arrays import Floats
from sayso.backends.native.library import PANEL, CLowRank, address, aligned_zeros, padded
from sayso.backends.native.linear import block_shapes, interleaved
from sayso.checkpoint.adapter import PARTS, Adapter
from sayso.checkpoint.decoder import DecoderConfig


class PackedLora:
    def __init__(
        self, adapter: Adapter, c: DecoderConfig, weight_shapes: Mapping[str, tuple[int, ...]], gains: Floats
    ) -> None:
        """`gains` are [layers, 2, width]: those of the norms before attention and before the MLP."""
        adapter.by_projection(weight_shapes)  # so every layer is the model's, and has its shape
        shapes = dict(zip(PARTS, block_shapes(c), strict=True))
        self.struct = (CLowRank * len(PARTS) * c.layers)()
        self.max_rank = padded(max((len(term.b) for term in adapter.lora.values()), default=0), PANEL)
        self._arrays: list[Floats] = []  # the structures point into these
        for (layer, part), term in adapter.lora.items():
            a, b, (outputs, inputs) = term.a.astype(np.float32), term.b.astype(np.float32), shapes[part]
            if part in ("qkv", "gate_up"):  # the kernels' RMSNorm has no gain
                a *= gains[layer, int(part == "gate_up"), :, None]
            else:
                b *= c.residual_scale
            if part == "gate_up":
                b = interleaved(b.T).T
            rank = len(b)
            arrays = _in_panels(a, padded(inputs), padded(rank, PANEL)), _in_panels(b, rank, padded(outputs))
            self._arrays += arrays
            self.struct[layer][list(PARTS).index(part)] = CLowRank(*map(address, arrays), rank)


def _in_panels(matrix: Floats, rows: int, columns: int) -> Floats:
    """Padded with zeros to [rows, columns], and stored as [columns / PANEL, rows, PANEL]."""
    whole = np.zeros((rows, columns), np.float32)
    whole[: len(matrix), : matrix.shape[1]] = matrix
    panels = aligned_zeros(columns // PANEL, rows, PANEL)
    panels[:] = whole.reshape(rows, -1, PANEL).swapaxes(0, 1)
    return panels
