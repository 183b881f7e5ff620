"""A linear layer in the kernels' 8-bit and 4-bit formats. csrc/quantize.h and pack.h explain the method."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats
from sayso.backends.build_cache import Bytes
from sayso.backends.native.grids import Grid
from sayso.backends.native.library import (
    GROUP,
    MAX_SAMPLES,
    PANEL,
    CLinear,
    CPacking,
    Kernels,
    address,
    padded,
)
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


class Storage(IntEnum):
    """How a layer's weights are held."""

    EIGHT_BITS = 0
    FOUR_BITS = 1  # rounded here, after the rotation
    CENTERED_GRID = 2  # a file's own 4-bit codes and scales
    GRID = 3  # and its minimums


def linear_layout(outputs: int, inputs: int, storage: Storage = Storage.EIGHT_BITS) -> np.dtype[np.void]:
    """A layer's bytes, in memory and on disk. Each field starts on a cache line."""
    outputs, inputs = padded(outputs), padded(inputs)
    groups = 0 if storage == Storage.EIGHT_BITS else inputs // GROUP
    return np.dtype(
        [
            ("scales", np.float32, outputs),
            ("biases", np.float32, outputs),
            ("input_scales", np.float32, inputs),
            ("two_terms", np.bool_, 64),
            ("group_scales", np.int16, (outputs, groups)),
            ("group_minimums", np.int16, (outputs, groups if storage == Storage.GRID else 0)),
            ("weights", np.uint8, (outputs, inputs // 2 if groups else inputs)),
        ]
    )


def pack_linear(
    kernels: Kernels,
    weight: NDArray[Any] | TokenTable | Grid,
    bias: Floats | None = None,
    *,
    storage: Storage = Storage.EIGHT_BITS,
    gain: Floats | None = None,
    samples: Floats | None = None,
    scale: float = 1.0,
    two_terms: bool = False,
) -> Bytes:
    """The layer `scale * (weight @ (gain * x) + bias)`, in `linear_layout`. `samples` are typical rows of x."""
    outputs, inputs = weight.shape
    packed = np.zeros(1, linear_layout(outputs, inputs, storage))
    layer = packed[0]
    layer["input_scales"][:inputs] = 1 if gain is None else gain
    if isinstance(weight, Grid):
        _keep_grid(layer, weight)
    else:
        _round(kernels, layer, weight, np.empty((0, inputs), np.float32) if samples is None else samples)
    layer["scales"] *= scale
    layer["biases"][:outputs] = 0 if bias is None else bias * scale
    layer["two_terms"] = two_terms
    return packed.view(np.uint8)


def _round(kernels: Kernels, layer: np.void, weight: NDArray[Any] | TokenTable, samples: Floats) -> None:
    outputs, inputs = weight.shape
    samples, input_scales = samples[:MAX_SAMPLES], layer["input_scales"][:inputs]
    smoothing = _smoothing(weight, np.abs(input_scales) * _channel_sizes(samples))
    input_scales /= smoothing
    feedback = error_feedback(kernels, samples * input_scales)
    for start in range(0, padded(outputs), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        weights, scales, groups = (layer[name][rows] for name in ("weights", "scales", "group_scales"))
        chunk, source = np.zeros((len(weights), padded(inputs)), np.float32), weight[rows]
        chunk[: len(source), :inputs] = source
        chunk[:, :inputs] *= smoothing
        arrays = map(address, (chunk, weights, scales, feedback))
        kernels.run("sayso_pack", CPacking(*arrays, *chunk.shape, len(samples), _address_if_any(groups)))


def _keep_grid(layer: np.void, grid: Grid) -> None:
    """The groups' scales and minimums become 16-bit fractions of the largest in their row."""

    def fill(name: str, values: NDArray[Any], element: Any) -> None:
        field = layer[name].view(element)
        whole = np.zeros_like(field)
        whole[: len(values), : values.shape[1]] = values
        field.reshape(-1, field.shape[1], PANEL)[:] = whole.reshape(-1, PANEL, field.shape[1]).swapaxes(1, 2)

    units = np.maximum(np.abs(grid.scales), np.abs(grid.minimums)).max(1, keepdims=True) / 32767
    layer["scales"][: len(units)] = units[:, 0]
    for name, values in (("group_scales", grid.scales), ("group_minimums", grid.minimums)):
        if layer[name].size:
            with np.errstate(invalid="ignore"):  # a row of zeros stays so, and a NaN is in its row's scale
                fill(name, np.nan_to_num(np.rint(values / units)), np.int16)
    quads = grid.codes.view(np.uint32)
    fill("weights", quads[:, ::2] | quads[:, 1::2] << 4, np.uint32)


def _address_if_any(array: NDArray[Any]) -> int | None:
    return address(array) if array.size else None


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

    def __init__(
        self, packed: Bytes, outputs: int, inputs: int, storage: Storage = Storage.EIGHT_BITS
    ) -> None:
        layout = linear_layout(outputs, inputs, storage)
        self.bytes = packed[: layout.itemsize]
        layer = self.bytes.view(layout)[0]
        self._outputs = outputs
        arrays = [address(layer[name]) for name in ("weights", "scales", "biases", "input_scales")]
        terms = 2 if storage == Storage.EIGHT_BITS and layer["two_terms"][0] else 1
        rotated = storage in (Storage.EIGHT_BITS, Storage.FOUR_BITS)
        scales, minimums = (_address_if_any(layer[name]) for name in ("group_scales", "group_minimums"))
        self.struct = CLinear(
            *arrays, padded(inputs), padded(outputs), terms, rotated, scales, minimums or scales
        )

    def __call__(self, kernels: Kernels, x: Floats) -> Floats:
        """[rows, inputs] -> [rows, outputs]"""
        wide = _widened(x, self.struct.inputs)
        y = np.empty((len(x), self.struct.outputs), np.float32)
        kernels.run("sayso_linear", self.struct, address(wide), address(y), len(x))
        return y[:, : self._outputs]
