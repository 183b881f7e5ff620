"""The native runtime's KV cache: a prefix is a list of arrays that never change, shared between prefixes.

Attention reads them where they lie, and its result does not depend on how a prefix is cut into them.
So nothing is allocated ahead or tracked: an array is freed with the last prefix that holds it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats, Ints
from sayso.backends.native.library import HEAD_PADDING, padded
from sayso.checkpoint.decoder import DecoderConfig

_SHORT = 16  # tokens: shorter segments at the end are joined, or decoding would leave one for each token


def segment_shape(config: DecoderConfig, tokens: int) -> tuple[int, int, int, int]:
    """[layers, the keys' heads and then the values', tokens, head size]"""
    return config.layers, 2 * config.kv_heads, tokens, padded(config.head_size, HEAD_PADDING)


@dataclass(frozen=True, eq=False)
class SegmentPrefix:
    owner: object  # stands for the runtime, whose weights and shapes these keys belong to
    segments: tuple[Floats, ...] = ()

    def __len__(self) -> int:
        return sum(segment.shape[2] for segment in self.segments)

    @property
    def nbytes(self) -> int:
        """A view keeps its whole array in use."""
        arrays = (view.base if isinstance(view.base, np.ndarray) else view for view in self.segments)
        return sum({id(array): array.nbytes for array in arrays}.values())

    def head(self, length: int) -> SegmentPrefix:
        segments = []
        for segment in self.segments:
            if length > 0:
                segments.append(segment[:, :, :length])
            length -= segment.shape[2]
        return SegmentPrefix(self.owner, tuple(segments))

    def extended(self, tree: Floats, path: Ints) -> SegmentPrefix:
        """This prefix, and then the tokens on a `path` through a tree's own segment."""
        runs = np.split(path, np.flatnonzero(np.diff(path) != 1) + 1)
        segments = [*self.segments, *(tree[:, :, run[0] : run[-1] + 1] for run in runs)]
        short: list[Floats] = []
        while segments and segments[-1].shape[2] < _SHORT:
            short.insert(0, segments.pop())
        return SegmentPrefix(self.owner, (*segments, np.concatenate(short, 2)) if short else tuple(segments))
