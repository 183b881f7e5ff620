"""A linear layer in the kernels' int8 format. csrc/quantize.h explains the method."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats
from sayso.backends.build_cache import Bytes
from sayso.backends.native.library import CLinear, Kernels, address, padded
from sayso.backends.token_tables import TokenTable
from sayso.checkpoint.decoder import DecoderConfig

_CHUNK_ROWS = 128  # weights are packed this many rows at a time, which keeps the work in the CPU's cache
_SAMPLE_ROWS = 512  # this many rows are enough to tell a column's size


def block_shapes(c: DecoderConfig) -> list[tuple[int, int]]:
    """The outputs and inputs of a block's qkv, attention_output, gate_up and down."""
    return [
        ((c.heads + 2 * c.kv_heads) * c.head_size, c.width),
        (c.width, c.heads * c.head_size),
        (2 * padded(c.mlp_width), c.width),
        (c.width, c.mlp_width),
    ]


def linear_layout(outputs: int, inputs: int) -> np.dtype[np.void]:
    """A layer's bytes, in memory and on disk. Each field starts on a cache line."""
    outputs, inputs = padded(outputs), padded(inputs)
    return np.dtype(
        [
            ("scales", np.float32, outputs),
            ("biases", np.float32, outputs),
            ("input_scales", np.float32, inputs),
            ("two_terms", np.bool_, 64),
            ("weights", np.uint8, (outputs, inputs)),
        ]
    )


def pack_linear(
    kernels: Kernels,
    weight: NDArray[Any] | TokenTable,
    bias: Floats | None = None,
    *,
    gain: Floats | None = None,
    sizes: Floats | float = 1.0,
    scale: float = 1.0,
    two_terms: bool = False,
) -> Bytes:
    """The layer `scale * (weight @ (gain * x) + bias)`, in `linear_layout`. `sizes` are typical of x's channels."""
    outputs, inputs = weight.shape
    packed = np.zeros(1, linear_layout(outputs, inputs))
    layer = packed[0]
    gain = np.ones(inputs, np.float32) if gain is None else gain
    smoothing = _smoothing(weight, np.abs(gain) * np.asarray(sizes, np.float32))
    for start in range(0, padded(outputs), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        weights, scales, source = layer["weights"][rows], layer["scales"][rows], weight[rows]
        chunk = np.zeros(weights.shape, np.float32)
        chunk[: len(source), :inputs] = source
        chunk[:, :inputs] *= smoothing
        kernels.library.sayso_pack(
            kernels.kernel, address(chunk), *chunk.shape, address(weights), address(scales)
        )
    layer["scales"] *= scale
    layer["biases"][:outputs] = 0 if bias is None else bias * scale
    layer["input_scales"][:inputs] = gain / smoothing
    layer["two_terms"] = two_terms
    return packed.view(np.uint8)


def _smoothing(weight: NDArray[Any] | TokenTable, activations: Floats) -> Floats:
    """The factor by which each input channel grows in the weights, and shrinks in the activations, to match."""
    sample = weight[:: max(weight.shape[0] // _SAMPLE_ROWS, 1)].astype(np.float32)
    weights = np.sqrt(np.square(sample).mean(0))
    floored = [
        np.maximum(sizes, sizes.mean() / 100 + 1e-12) for sizes in (activations, weights)
    ]  # dead channels
    return np.asarray(np.sqrt(floored[0] / floored[1]), np.float32)


class PackedLinear:
    """Reads a layer in place from the start of `packed`. Its shape comes from the caller, not from those bytes."""

    def __init__(self, packed: Bytes, outputs: int, inputs: int) -> None:
        layout = linear_layout(outputs, inputs)
        self._layer = layer = packed[: layout.itemsize].view(layout)[0]
        self._outputs, self.nbytes = outputs, layout.itemsize
        arrays = [address(layer[name]) for name in ("weights", "scales", "biases", "input_scales")]
        self.struct = CLinear(*arrays, padded(inputs), padded(outputs), 2 if layer["two_terms"][0] else 1)

    def __call__(self, kernels: Kernels, x: Floats) -> Floats:
        """[rows, inputs] -> [rows, outputs]"""
        wide = np.zeros((len(x), self.struct.inputs), np.float32)
        wide[:, : x.shape[1]] = x
        y = np.empty((len(x), self.struct.outputs), np.float32)
        kernels.run("sayso_linear", self.struct, address(wide), address(y), len(x))
        return y[:, : self._outputs]
