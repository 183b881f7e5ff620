"""Lays out a pass's requests for the kernels. C trusts what it is given, so every index is checked here."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats, Ints, ints
from sayso.backends.native.library import CBatch, CSegment, CSequence, address, aligned_zeros, padded
from sayso.backends.native.linear import block_shapes
from sayso.backends.native.lora import PackedLora
from sayso.backends.native.prefix import SegmentPrefix, segment_shape
from sayso.backends.readout import wanted_nodes
from sayso.checkpoint.decoder import DecoderConfig
from sayso.runtime.protocol import Request
from sayso.runtime.tree import ROOT, Tree


class PlacedTree:
    """One request's tree on its prefix, with room for the tree's own keys and values."""

    def __init__(
        self, request: Request, config: DecoderConfig, empty: SegmentPrefix, lora: PackedLora | None = None
    ) -> None:
        prefix = empty if request.prefix is None else request.prefix
        if not isinstance(prefix, SegmentPrefix) or prefix.owner is not empty.owner:
            raise TypeError("This prefix was made by another runtime.")
        # A copy is checked anew, and nobody can change it during the pass.
        self.tree = tree = Tree(
            *(array.astype(np.int64, casting="safe") for array in (request.tree.tokens, request.tree.parents))
        )
        nodes = [*request.logits, *request.hidden, *request.keep, *(pick.node for pick in request.picks)]
        tokens = np.concatenate([tree.tokens, *(pick.tokens for pick in request.picks)])
        _check_range("node", ints(nodes), 0, len(tree))
        _check_range("token", tokens, 0, config.vocabulary)
        _check_range("layer", ints(request.layers), 1, config.layers + 1)
        self.lora, self._adapter_start = lora, request.adapter_start
        self.wanted = wanted_nodes(request, config.layers)
        self.key_depths, self.state_depths = _needed_depths(tree, self.wanted, request.keep, config.layers)

        self._prefix, start = prefix, len(prefix)
        self.positions, self.keys = start + tree.depths, start + len(tree)
        _check_range("position", self.positions, 0, config.context)
        shape = segment_shape(config, len(tree))
        for segment in prefix.segments:
            _check_segment(segment, shape)
        if request.keep:
            self._segment = np.empty(shape, np.float32)
        else:  # a layer's keys are not needed again, so all layers take turns in the same memory
            self._segment = np.broadcast_to(np.empty(shape[1:], np.float32), shape)
        segments = (CSegment * len(prefix.segments))(*map(_c_segment, prefix.segments))
        self.struct = CSequence(
            segments, len(segments), _c_segment(self._segment), address(tree.parents), address(self.positions)
        )

    def prefix_to(self, node: int) -> SegmentPrefix:
        return self._prefix.extended(self._segment, self.tree.path(node))

    def adapters(self, nodes: Ints) -> NDArray[np.uintp]:
        """The address of each node's adapter, or 0."""
        adapter = 0 if self.lora is None else ctypes.addressof(self.lora.struct)
        return (nodes >= self._adapter_start) * np.uintp(adapter)


def _needed_depths(
    tree: Tree, wanted: dict[int, list[int]], keep: Sequence[int], layers: int
) -> tuple[Ints, Ints]:
    """Early exit: in how many blocks each node's keys and values are needed, and its state after how many."""
    read = np.zeros(len(tree), np.int64)
    for layer in sorted(wanted):
        read[wanted[layer]] = layer
    keys = read.tolist()
    for node in keep:
        keys[node] = layers
    for node, parent in reversed(list(enumerate(tree.parents.tolist()))):
        if parent != ROOT and keys[parent] < keys[node]:
            keys[parent] = keys[node]
    return ints(keys), np.maximum(read, ints(keys) - 1)


def _check_range(kind: str, values: Ints, start: int, stop: int) -> None:
    if len(values) and not start <= values.min() <= values.max() < stop:
        raise IndexError(f"A request names a {kind} outside {start} to {stop - 1}.")


def _check_segment(segment: Floats, shape: tuple[int, ...]) -> None:
    """It has this shape, but for its number of tokens. C takes strides only for layers and heads."""
    fits = segment.dtype == np.float32 and segment.shape[:2] + segment.shape[3:] == shape[:2] + shape[3:]
    if not (fits and segment.flags.aligned and segment[0, 0].flags.c_contiguous):
        raise TypeError("This prefix holds an array that the runtime did not make.")


def _c_segment(segment: Floats) -> CSegment:
    layer_stride, head_stride = (stride // segment.itemsize for stride in segment.strides[:2])
    return CSegment(segment.ctypes.data, segment.shape[2], layer_stride, head_stride)


class Batch:
    """Some nodes of each tree as consecutive rows, and the activations of those rows."""

    def __init__(
        self, config: DecoderConfig, trees: Sequence[PlacedTree], nodes: Sequence[Ints], tile_queries: int
    ) -> None:
        """`nodes` ascend within each tree. A block's attention needs the keys of their ancestors in that block."""
        c, counts = config, list(map(len, nodes))
        self.starts: list[int] = np.cumsum([0, *counts]).tolist()  # each tree's first row, and then the end
        self._config, self._trees, self.nodes, self._tile_queries = config, trees, nodes, tile_queries
        self._rows = np.stack([np.repeat(np.arange(len(trees)), counts), np.concatenate(nodes)], 1)

        sharing = c.heads // c.kv_heads
        self._tiles = np.array(
            [
                (first, min(tile_queries, stop * sharing - first))
                for start, stop in pairwise(self.starts)
                for first in range(start * sharing, stop * sharing, tile_queries)
            ],
            np.int64,
        )
        positions = np.concatenate([tree.positions[own] for tree, own in zip(trees, nodes, strict=True)])
        self._rope = np.zeros((len(c.ropes), len(positions), 2, c.head_size // 2), np.float32)
        for table, rope in zip(self._rope, c.ropes, strict=True):
            angles = positions[:, None].astype(np.float32) * rope.frequencies
            table[..., : angles.shape[1]] = np.stack([np.cos(angles), np.sin(angles)], 1) * rope.scale

        self._adapters = np.concatenate([tree.adapters(own) for tree, own in zip(trees, nodes, strict=True)])
        max_rank = max((tree.lora.max_rank for tree in trees if tree.lora is not None), default=0)

        (qkv, _), (_, attended), _, (_, gated) = block_shapes(c)
        self._activations = [
            aligned_zeros(len(self), padded(width)) for width in (c.width, qkv, attended, gated)
        ]
        padded_x, self.qkv, self.attended, _ = self._activations
        self.x = padded_x[:, : c.width]
        self.struct = CBatch(
            (CSequence * len(trees))(*(tree.struct for tree in trees)),
            *map(address, (self._rows, self._tiles)),
            len(self._rows),
            len(self._tiles),
            max(tree.keys for tree in trees),
            *map(address, (self._rope, *self._activations, self._adapters)),
            max_rank,
        )

    def __len__(self) -> int:
        return self.starts[-1]

    def narrowed(self, depths: Sequence[Ints], depth: int) -> Batch:
        """The rows that go as deep as `depth`, with their states and queries. `depths` go by tree and node."""
        going = [by_node[own] >= depth for by_node, own in zip(depths, self.nodes, strict=True)]
        if (rows := np.concatenate(going)).all():
            return self
        nodes = [own[chosen] for own, chosen in zip(self.nodes, going, strict=True)]
        batch = Batch(self._config, self._trees, nodes, self._tile_queries)
        batch.x[:], batch.qkv[:] = self.x[rows], self.qkv[rows]
        return batch
