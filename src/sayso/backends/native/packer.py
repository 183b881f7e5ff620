"""Makes the build cache's entries from a checkpoint: its norms' gains, and its blocks' linear layers."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sayso.arrays import Floats
from sayso.backends.build_cache import BuildCache, Bytes
from sayso.backends.native.calibration import Calibration, sample_tokens
from sayso.backends.native.grids import CENTERED, Grid, grid_type, has_grids, read_grid
from sayso.backends.native.library import CBlock, Kernels, address
from sayso.backends.native.linear import PackedLinear, Storage, interleaved, pack_linear
from sayso.backends.token_tables import TokenTables
from sayso.checkpoint.adapter import PARTS
from sayso.checkpoint.decoder import DecoderConfig, decoder_tensors
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.tensors import StoredTensor

_NO_WINDOW = 1 << 60

Gains = Mapping[str, Floats]
"""By the norm's name in a block, [layers, size]. The final one is "norm", [width]."""


def c_block(c: DecoderConfig, layer: int, linears: Sequence[PackedLinear], gains: Gains) -> CBlock:
    """It points into `linears` and `gains`."""
    block = CBlock(*(linear.struct for linear in linears))
    if c.head_norms:
        block.query_norm, block.key_norm = (address(gains[f"self_attn.{x}_norm"][layer]) for x in "qk")
    if c.post_norms:
        block.attention_norm, block.mlp_norm = (address(gains[name][layer]) for name in c.post_norms)
    block.window = min(c.windows[layer] or _NO_WINDOW, _NO_WINDOW)
    if (table := c.layer_ropes[layer]) is not None:
        block.rope_table, block.rotary_size = table, 2 * len(c.ropes[table].frequencies)
    return block


class Packer:
    def __init__(
        self,
        checkpoint: Checkpoint,
        config: DecoderConfig,
        kernels: Kernels,
        cache: BuildCache,
        four_bits: bool,
    ) -> None:
        self._checkpoint, self._config, self._kernels, self._cache = checkpoint, config, kernels, cache
        self._tensors, self._four_bits = decoder_tensors(checkpoint), four_bits

    @cached_property
    def gains(self) -> Gains:
        c = self._config
        shapes = [("norm", np.float32, (c.width,))]
        layout = np.dtype(
            [*shapes, *((name, np.float32, (c.layers, size)) for name, size in c.norms.items())]
        )

        def read() -> Iterator[Bytes]:
            self._cache.verify_checkpoint()
            names = ["norm", *(f"layers.{layer}.{name}" for name in c.norms for layer in range(c.layers))]
            for name in names:
                yield (self._tensors[f"model.{name}.weight"].read() + c.gain_offset).view(np.uint8)

        gains = self._cache.load("norms", layout.itemsize, read).view(layout)[0]
        return {name: gains[name] for name in ("norm", *c.norms)}

    @cached_property
    def storage(self) -> list[list[Storage]]:
        """By block and part."""
        layers = range(self._config.layers)
        if not self._four_bits:
            return [[Storage.EIGHT_BITS for _ in PARTS] for _ in layers]
        if has_grids(self._tensors):
            return [[_kept(self._matrices(layer, part)) for part in PARTS] for layer in layers]
        return [[Storage.FOUR_BITS for _ in PARTS] for _ in layers]

    def blocks(self, tables: TokenTables) -> Iterator[Bytes]:
        """Every block's layers in turn, so that only one block is in memory at a time."""
        self._cache.verify_checkpoint()
        c = self._config
        calibration = Calibration(c, self._kernels, tables, sample_tokens(self._checkpoint, c))
        for layer in range(c.layers):
            yield from (linear.bytes for linear in self._block(layer, calibration))

    def _block(self, layer: int, calibration: Calibration) -> list[PackedLinear]:
        c, gains = self._config, self.gains
        after_attention, after_mlp = [gains[name][layer] for name in c.post_norms] or (None, None)
        # A few layers get activations in two terms, since rounding costs most there: the one that reads
        # the embeddings, the peaked one, and those of the last block, which runs on few rows anyway.
        first, peaked, last = layer == 0, layer == self._peaked_layer, layer == c.layers - 1
        gain = gains["input_layernorm"][layer]
        qkv = self._pack(layer, "qkv", gain=gain, samples=calibration.normed(), two_terms=first)

        attended = calibration.attend(c_block(c, layer, [qkv], gains))
        output = self._pack(
            layer, "attention_output", samples=attended, scale=c.residual_scale, two_terms=last
        )

        normed = calibration.add(output, attended, after_attention)
        gate_up = self._pack(layer, "gate_up", gain=gains[c.mlp_norm][layer], samples=normed, two_terms=last)

        gated = calibration.gate(gate_up, normed)
        down = self._pack(layer, "down", samples=gated, scale=c.residual_scale, two_terms=peaked or last)
        calibration.add(down, gated, after_mlp)
        return [qkv, output, gate_up, down]

    def _pack(self, layer: int, part: str, **settings: Any) -> PackedLinear:
        """The part's projections as one layer, one below the other."""
        storage, matrices = self.storage[layer][list(PARTS).index(part)], self._matrices(layer, part)
        weight = (
            read_grid(matrices)
            if storage >= Storage.CENTERED_GRID
            else np.concatenate([m.mapped() for m in matrices])
        )
        biases = [tensor.read() for tensor in self._matrices(layer, part, "bias")]
        bias = np.concatenate(biases) if biases else np.zeros(weight.shape[0], np.float32)
        if part == "gate_up":
            weight = weight.rearranged(interleaved) if isinstance(weight, Grid) else interleaved(weight)
            bias = interleaved(bias)
        outputs, inputs = weight.shape
        packed = pack_linear(self._kernels, weight, bias, storage=storage, **settings)
        return PackedLinear(packed, outputs, inputs, storage)

    def _matrices(self, layer: int, part: str, kind: str = "weight") -> list[StoredTensor]:
        projections = (name for name in PARTS[part] if name in self._config.projections)
        wanted = (name for name in projections if kind == "weight" or name in self._config.biased)
        return [self._tensors[f"model.layers.{layer}.{name}.{kind}"] for name in wanted]

    @cached_property
    def _peaked_layer(self) -> int:
        """One early layer has a few huge weights, which make the huge activations (Yu et al., 2024)."""

        def peak(layer: int) -> float:
            sizes = np.abs(self._matrices(layer, "down")[0].read())
            return float(sizes.max() / (sizes.mean() + 1e-20))

        return max(range(-(-self._config.layers // 2)), key=peak)


def _kept(matrices: Sequence[StoredTensor]) -> Storage:
    """In a 4-bit file, what is on no grid gets 8 bits: it was worth more than 4, or is already coarser."""
    kinds = set(map(grid_type, matrices))
    if None in kinds:
        return Storage.EIGHT_BITS
    return Storage.CENTERED_GRID if kinds == {CENTERED} else Storage.GRID
