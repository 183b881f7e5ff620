"""Measures how large each channel of the residual stream is, while a model is being packed."""

import ctypes

import numpy as np

from sayso.arrays import Floats
from sayso.backends.native.batch import Batch, PlacedTree
from sayso.backends.native.library import CBlock, Kernels, c_model
from sayso.backends.native.prefix import SegmentPrefix
from sayso.backends.token_tables import TokenTables
from sayso.checkpoint.decoder import DecoderConfig
from sayso.runtime.protocol import Request
from sayso.runtime.tree import Tree

_TOKENS = 96
_COMMON_TOKENS = 20_000  # a vocabulary begins with its most frequent tokens


class Calibration:
    """Takes arbitrary tokens through each block as it is packed. The same channels are large on any text."""

    def __init__(self, config: DecoderConfig, kernels: Kernels, tables: TokenTables) -> None:
        self._config, self._kernels = config, kernels
        tokens = np.arange(1, _TOKENS + 1) * 7919 % min(config.vocabulary, _COMMON_TOKENS)
        tree = PlacedTree(Request(Tree.chain(tokens)), config, SegmentPrefix(owner=self))
        self._batch = Batch(config, [tree], [np.arange(_TOKENS)], kernels.kernel.tile_queries)
        self._batch.x[:] = tables.embed(tokens)

    def channel_sizes(self) -> Floats:
        """[width]: each channel's root mean square after RMSNorm, before its gain."""
        squares = np.square(self._batch.x[1:])  # the first token is an attention sink, and unlike the others
        sizes: Floats = np.sqrt((squares / (squares.mean(1, keepdims=True) + 1e-20)).mean(0))
        return sizes

    def run(self, block: CBlock) -> None:
        model = c_model(self._config, ctypes.pointer(block))
        self._kernels.run("sayso_run_blocks", model, self._batch.struct, 0, 1)
