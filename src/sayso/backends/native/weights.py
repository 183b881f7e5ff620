"""A checkpoint's weights as the kernels read them. They are packed once, and then mapped from the build cache."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats
from sayso.backends.build_cache import BuildCache, Bytes, code_digest
from sayso.backends.native.build import source_digest
from sayso.backends.native.calibration import Calibration, sample_tokens
from sayso.backends.native.library import CBlock, Kernels, address, c_model
from sayso.backends.native.linear import PackedLinear, block_shapes, interleaved, linear_layout, pack_linear
from sayso.backends.token_tables import TokenTables
from sayso.checkpoint.decoder import DecoderConfig
from sayso.checkpoint.interface import Checkpoint

_CODE = code_digest(Path(__file__).parent), source_digest()
_NO_WINDOW = 1 << 60


class PackedModel:
    """Once made, it reads none of the checkpoint's files, so they may be replaced while it runs."""

    def __init__(self, checkpoint: Checkpoint, config: DecoderConfig, kernels: Kernels) -> None:
        self.config, self._kernels = config, kernels
        self.cache = BuildCache.of(checkpoint, (_CODE, kernels.name))
        c, shapes = config, block_shapes(config)
        self.block_bytes = sum(linear_layout(*shape).itemsize for shape in shapes)
        self.tables = TokenTables(checkpoint, config, self.cache)
        packer = _Packer(checkpoint, c, kernels, self.cache)
        gains = self.cache.load("norms", packer.norm_bytes, packer.norms).view(np.float32)
        self._final_gain, gains = np.split(gains, [c.width])
        block_gains, self._head_gains = np.split(gains, [c.layers * 2 * c.width])
        # An adapter needs these two, whenever it is added.
        self.block_gains = block_gains.reshape(c.layers, 2, c.width)
        self.shapes = {name: tensor.shape for name, tensor in checkpoint.tensors.items()}
        pack = partial(packer.blocks, self.tables, self._head_gains)
        packed = self.cache.load("blocks", c.layers * self.block_bytes, pack)
        self._packed_output: PackedLinear | None = None

        self._linears: list[PackedLinear] = []  # the structures point into these
        blocks = (CBlock * c.layers)()
        for layer in range(c.layers):
            linears = []
            for shape in shapes:
                linears.append(PackedLinear(packed, *shape))
                packed = packed[len(linears[-1].bytes) :]
            self._linears += linears
            blocks[layer] = _c_block(c, layer, linears, self._head_gains)
        self.struct = c_model(c, blocks)

    def final_norm(self, x: Floats) -> Floats:
        normed: Floats = x / np.sqrt(np.square(x).mean(1, keepdims=True) + np.float32(self.config.epsilon))
        return normed * self._final_gain

    def logits(self, states: Floats) -> Floats:
        """[rows, width], after the final norm -> [rows, vocabulary]"""
        return self._output_layer(self._kernels, states)

    @property
    def _output_layer(self) -> PackedLinear:
        """Deciding reads only a few of its rows, so it is packed on first use."""
        if self._packed_output is None:
            weight, scale = self.tables.output, self.config.logit_scale

            def pack() -> Iterator[Bytes]:
                yield pack_linear(self._kernels, weight, scale=scale, two_terms=True)

            packed = self.cache.load("output", linear_layout(*weight.shape).itemsize, pack)
            self._packed_output = PackedLinear(packed, *weight.shape)
        return self._packed_output


def _c_block(
    config: DecoderConfig, layer: int, linears: Sequence[PackedLinear], head_gains: Floats
) -> CBlock:
    """It points into `linears` and `head_gains`, which hold every block's gains for queries and keys."""
    block = CBlock(*(linear.struct for linear in linears))
    if config.head_norms:
        block.query_norm, block.key_norm = map(address, head_gains.reshape(config.layers, 2, -1)[layer])
    block.window = min(config.windows[layer] or _NO_WINDOW, _NO_WINDOW)
    return block


class _Packer:
    """Makes the build cache's entries from the checkpoint."""

    def __init__(
        self, checkpoint: Checkpoint, config: DecoderConfig, kernels: Kernels, cache: BuildCache
    ) -> None:
        self._checkpoint, self._config, self._kernels, self._cache = checkpoint, config, kernels, cache
        blocks = [f"model.layers.{layer}" for layer in range(config.layers)]
        names = ["model.norm"]
        names += [f"{block}.{part}_layernorm" for block in blocks for part in ("input", "post_attention")]
        if config.head_norms:
            names += [f"{block}.self_attn.{part}_norm" for block in blocks for part in "qk"]
        self._norms = [checkpoint.tensors[f"{name}.weight"] for name in names]
        self.norm_bytes = sum(4 * norm.shape[0] for norm in self._norms)

    def norms(self) -> Iterator[Bytes]:
        """The final norm's gains, all blocks' for attention and the MLP, and then theirs for queries and keys."""
        self._cache.verify_checkpoint()
        return (norm.read().view(np.uint8) for norm in self._norms)

    def blocks(self, tables: TokenTables, head_gains: Floats) -> Iterator[Bytes]:
        """Every block's layers in turn, so that only one block is in memory at a time."""
        self._cache.verify_checkpoint()
        c = self._config
        calibration = Calibration(c, self._kernels, tables, sample_tokens(self._checkpoint, c))
        for layer in range(c.layers):
            yield from (linear.bytes for linear in self._block(layer, calibration, head_gains))

    def _block(self, layer: int, calibration: Calibration, head_gains: Floats) -> list[PackedLinear]:
        c = self._config

        def pack(weight: NDArray[Any], bias: Floats, **settings: Any) -> PackedLinear:
            return PackedLinear(pack_linear(self._kernels, weight, bias, **settings), *weight.shape)

        # A few layers get activations in two terms, since rounding costs most there: the one that reads
        # the embeddings, the peaked one, and those of the last block, which runs on few rows anyway.
        first, peaked, last = layer == 0, layer == self._peaked_layer, layer == c.layers - 1
        weight, bias = self._stacked(layer, *(f"self_attn.{part}_proj" for part in "qkv"))
        gain = self._gain(layer, "input_layernorm")
        qkv = pack(weight, bias, gain=gain, samples=calibration.normed(), two_terms=first)

        attended = calibration.attend(_c_block(c, layer, [qkv], head_gains))
        weight, bias = self._stacked(layer, "self_attn.o_proj")
        output = pack(weight, bias, samples=attended, scale=c.residual_scale, two_terms=last)

        normed = calibration.add(output, attended)
        names = ["shared_mlp.input_linear"] if c.fused_mlp else ["mlp.gate_proj", "mlp.up_proj"]
        weight, bias = map(interleaved, self._stacked(layer, *names))
        gain = self._gain(layer, "post_attention_layernorm")
        gate_up = pack(weight, bias, gain=gain, samples=normed, two_terms=last)

        gated = calibration.gate(gate_up, normed)
        down = pack(*self._down(layer), samples=gated, scale=c.residual_scale, two_terms=peaked or last)
        calibration.add(down, gated)
        return [qkv, output, gate_up, down]

    @cached_property
    def _peaked_layer(self) -> int:
        """One early layer has a few huge weights, which make the huge activations (Yu et al., 2024)."""

        def peak(layer: int) -> float:
            sizes = np.abs(self._down(layer)[0].astype(np.float32))
            return float(sizes.max() / (sizes.mean() + 1e-20))

        return max(range(-(-self._config.layers // 2)), key=peak)

    def _down(self, layer: int) -> tuple[NDArray[Any], Floats]:
        return self._stacked(layer, "shared_mlp.output_linear" if self._config.fused_mlp else "mlp.down_proj")

    def _gain(self, layer: int, norm: str) -> Floats:
        return self._checkpoint.tensors[f"model.layers.{layer}.{norm}.weight"].read()

    def _stacked(self, layer: int, *names: str) -> tuple[NDArray[Any], Floats]:
        """The weight and the bias of the named layers, one below the other."""
        tensors, block = self._checkpoint.tensors, f"model.layers.{layer}"
        weight = np.concatenate([tensors[f"{block}.{name}.weight"].mapped() for name in names])
        biases = [tensors[f"{block}.{name}.bias"].read() for name in names if name in self._config.biased]
        return weight, np.concatenate(biases) if biases else np.zeros(len(weight), np.float32)
