"""A checkpoint's weights as the kernels read them. They are packed once, and then mapped from the build cache."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from sayso.arrays import Floats
from sayso.backends.build_cache import BuildCache, Bytes, code_digest
from sayso.backends.native.build import source_digest
from sayso.backends.native.calibration import rms_norm
from sayso.backends.native.library import CBlock, Kernels, c_model
from sayso.backends.native.linear import PackedLinear, block_shapes, linear_layout, pack_linear
from sayso.backends.native.packer import Packer, c_block
from sayso.backends.token_tables import TokenTables
from sayso.checkpoint.decoder import DecoderConfig, decoder_tensors
from sayso.checkpoint.interface import Checkpoint

_CODE = code_digest(Path(__file__).parent), source_digest()


class PackedModel:
    """Once made, it reads none of the checkpoint's files, so they may be replaced while it runs."""

    def __init__(
        self, checkpoint: Checkpoint, config: DecoderConfig, kernels: Kernels, four_bits: bool
    ) -> None:
        self.config, self._kernels = config, kernels
        self.cache = BuildCache.of(checkpoint, (_CODE, kernels.name, four_bits))
        c, shapes, tensors = config, block_shapes(config), decoder_tensors(checkpoint)
        self.block_weights = sum(outputs * inputs for outputs, inputs in shapes)
        self.tables = TokenTables(tensors, config, self.cache)
        packer = Packer(checkpoint, c, kernels, self.cache, four_bits)
        self.storage = packer.storage
        self._gains = gains = packer.gains
        # An adapter needs these two, whenever it is added.
        self.block_gains = np.stack([gains["input_layernorm"], gains[c.mlp_norm]], 1)
        self.shapes = {name: tensor.shape for name, tensor in tensors.items()}

        layers = [layer for block in self.storage for layer in zip(shapes, block, strict=True)]
        size = sum(linear_layout(*shape, storage).itemsize for shape, storage in layers)
        packed = self.cache.load("blocks", size, partial(packer.blocks, self.tables))
        self._linears: list[PackedLinear] = []  # the structures point into these, and into the gains
        for shape, storage in layers:
            self._linears.append(PackedLinear(packed, *shape, storage))
            packed = packed[len(self._linears[-1].bytes) :]
        blocks = (
            c_block(c, n, self._linears[n * len(shapes) :][: len(shapes)], gains) for n in range(c.layers)
        )
        self.struct = c_model(c, (CBlock * c.layers)(*blocks))

    def final_norm(self, x: Floats) -> Floats:
        normed: Floats = rms_norm(x, self.config) * self._gains["norm"]
        return normed

    def logits(self, states: Floats) -> Floats:
        """[rows, width], after the final norm -> [rows, vocabulary]"""
        return self._output_layer(self._kernels, states)

    @cached_property
    def _output_layer(self) -> PackedLinear:
        """Deciding reads only a few of its rows, so it is packed on first use. It always has 8 bits."""
        weight, scale = self.tables.output, self.config.logit_scale
        outputs, inputs = weight.shape

        def pack() -> Iterator[Bytes]:
            yield pack_linear(self._kernels, weight, scale=scale, two_terms=True)

        packed = self.cache.load("output", linear_layout(outputs, inputs).itemsize, pack)
        return PackedLinear(packed, outputs, inputs)
