"""A linear layer in the kernels' int8 format. csrc/quantize.h and pack.h explain the method."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats
from sayso.backends.build_cache import Bytes
from sayso.backends.native.library import MAX_SAMPLES, PANEL, CLinear, CPacking, Kernels, address, padded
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


def interleaved(gate_up: NDArray[Any]) -> NDArray[Any]:
    """Gives each panel some rows of the gate and the same rows of the up projection, so SwiGLU can be fused."""
    rows, rest = len(gate_up) // 2, gate_up.shape[1:]
    halves = np.zeros((2, padded(rows), *rest), gate_up.dtype)
    halves[:, :rows] = gate_up.reshape(2, rows, *rest)
    return halves.reshape(2, -1, PANEL // 2, *rest).swapaxes(0, 1).reshape(-1, *rest)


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
    samples: Floats | None = None,
    scale: float = 1.0,
    two_terms: bool = False,
) -> Bytes:
    """The layer `scale * (weight @ (gain * x) + bias)`, in `linear_layout`. `samples` are typical rows of x."""
    outputs, inputs = weight.shape
    packed = np.zeros(1, linear_layout(outputs, inputs))
    layer = packed[0]
    gain = np.ones(inputs, np.float32) if gain is None else gain
    samples = np.empty((0, inputs), np.float32) if samples is None else samples[:MAX_SAMPLES]
    smoothing = _smoothing(weight, np.abs(gain) * _channel_sizes(samples))
    feedback = error_feedback(kernels, samples * (gain / smoothing))
    for start in range(0, padded(outputs), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        weights, scales, source = layer["weights"][rows], layer["scales"][rows], weight[rows]
        chunk = np.zeros(weights.shape, np.float32)
        chunk[: len(source), :inputs] = source
        chunk[:, :inputs] *= smoothing
        arrays = map(address, (chunk, weights, scales, feedback))
        kernels.run("sayso_pack", CPacking(*arrays, *chunk.shape, len(samples)))
    layer["scales"] *= scale
    layer["biases"][:outputs] = 0 if bias is None else bias * scale
    layer["input_scales"][:inputs] = gain / smoothing
    layer["two_terms"] = two_terms
    return packed.view(np.uint8)


def error_feedback(kernels: Kernels, samples: Floats) -> Floats:
    """A `Feedback` of csrc/model.h for each padded input."""
    wide = _widened(samples[:MAX_SAMPLES], padded(samples.shape[1]))
    feedback = np.empty((wide.shape[1], 2, MAX_SAMPLES), np.float32)
    kernels.run("sayso_prepare_feedback", address(wide), *wide.shape, address(feedback))
    return feedback


def _widened(x: Floats, columns: int) -> Floats:
    wide = np.zeros((len(x), columns), np.float32)
    wide[:, : x.shape[1]] = x
    return wide


def _channel_sizes(samples: Floats) -> Floats:
    """Each channel's root mean square, with every sample counting alike."""
    if len(samples) == 0:
        return np.ones(samples.shape[1], np.float32)
    squares = np.square(samples)
    sizes: Floats = np.sqrt((squares / (squares.mean(1, keepdims=True) + 1e-20)).mean(0))
    return sizes


def _smoothing(weight: NDArray[Any] | TokenTable, activations: Floats) -> Floats:
    """The factor by which each input channel grows in the weights, and shrinks in the activations, to match."""
    sample = weight[:: max(weight.shape[0] // _SAMPLE_ROWS, 1)].astype(np.float32)
    weights = np.sqrt(np.square(sample).mean(0))
    # A floor keeps a dead channel's factor finite.
    floored = [np.maximum(sizes, sizes.mean() / 100 + 1e-12) for sizes in (activations, weights)]
    return np.asarray(np.sqrt(floored[0] / floored[1]), np.float32)


class PackedLinear:
    """Reads a layer in place from the start of `packed`. Its shape comes from the caller, not from those bytes."""

    def __init__(self, packed: Bytes, outputs: int, inputs: int) -> None:
        layout = linear_layout(outputs, inputs)
        self.bytes = packed[: layout.itemsize]
        layer = self.bytes.view(layout)[0]
        self._outputs = outputs
        arrays = [address(layer[name]) for name in ("weights", "scales", "biases", "input_scales")]
        self.struct = CLinear(*arrays, padded(inputs), padded(outputs), 2 if layer["two_terms"][0] else 1)

    def __call__(self, kernels: Kernels, x: Floats) -> Floats:
        """[rows, inputs] -> [rows, outputs]"""
        wide = _widened(x, self.struct.inputs)
        y = np.empty((len(x), self.struct.outputs), np.float32)
        kernels.run("sayso_linear", self.struct, address(wide), address(y), len(x))
        return y[:, : self._outputs]
