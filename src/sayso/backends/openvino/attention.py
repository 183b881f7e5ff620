"""Attention over the KV cache, which is read in place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sayso.arrays import Floats
from sayso.backends.kv_cache import Arena, Group, Placement
from sayso.backends.openvino.compiler import GraphCompiler
from sayso.backends.openvino.library import ops, ov
from sayso.checkpoint.decoder import DecoderConfig

_CALL_COST = 800  # one more call of the graph costs about as much as reading this many slots for one row
_SMALL = 1 << 18  # multiplications in one matmul, up to which BLAS starts no threads of its own
_TILES = 4  # a single row is faster in NumPy, while it takes no more than this many such matmuls
_MASKED = np.float32(-1e30)


@dataclass(frozen=True)
class BlockGroup:
    """The rows of a block that belong to one group."""

    arena: Arena
    rows: slice  # within the block
    slot: int
    width: int
    small: bool
    masks: dict[int | None, Floats]  # additive, by window: [1, rows * queries per key head, width]


class CachedAttention:
    """Queries that share a key head come as extra rows, so keys and values are never repeated."""

    def __init__(self, config: DecoderConfig, compiler: GraphCompiler) -> None:
        self._config, self._group_size = config, config.heads // config.kv_heads
        self._graph = compiler.compile_fp32(_graph(config.head_size))

    def groups(self, placement: Placement, block: range) -> list[BlockGroup]:
        overlaps = (
            range(max(g.rows.start, block.start), min(g.rows.stop, block.stop)) for g in placement.groups
        )
        pairs = zip(placement.groups, overlaps, strict=True)
        return [self._block_group(group, rows, block.start) for group, rows in pairs if rows]

    def __call__(
        self, layer: int, groups: Sequence[BlockGroup], queries: Floats, keys: Floats, values: Floats
    ) -> Floats:
        """Store one layer's new keys and values, and attend. Rows in no group get zeros."""
        c = self._config
        attended = np.zeros_like(queries)  # [rows, heads, size]
        by_head = (len(queries), c.kv_heads, -1, c.head_size)
        source, target = queries.reshape(by_head).swapaxes(0, 1), attended.reshape(by_head).swapaxes(0, 1)
        for group in groups:
            rows, width, mask = group.rows, group.width, group.masks[c.windows[layer]]
            cached = group.arena.write(
                layer, group.slot, keys[rows].swapaxes(0, 1), values[rows].swapaxes(0, 1)
            )
            step = c.kv_heads if group.small or width == group.arena.capacity else 1
            for head in range(0, c.kv_heads, step):
                heads = slice(head, head + step)
                asked = source[heads, rows]
                inputs = (
                    asked.reshape(step, -1, c.head_size),
                    cached[0][heads, :width],
                    cached[1][heads, :width],
                )
                out = _in_numpy(*inputs, mask) if group.small else self._graph(*inputs, mask)[0]
                target[heads, rows] = out.reshape(asked.shape)
        return attended.reshape(len(queries), -1)

    def _block_group(self, group: Group, rows: range, first: int) -> BlockGroup:
        width = group.width(rows)
        small = len(rows) == 1 and self._group_size * width * self._config.head_size <= _TILES * _SMALL
        # Only a whole arena is contiguous over all heads. Masking its empty end can beat a call per head.
        if not small and (group.arena.capacity - width) * (1 + len(rows) / 5) < _CALL_COST:
            width = group.arena.capacity
        masks = {
            window: np.where(group.visible(rows, width, window), np.float32(0), _MASKED).repeat(
                self._group_size, 0
            )[None]
            for window in set(self._config.windows)
        }
        within = slice(rows.start - first, rows.stop - first)
        return BlockGroup(group.arena, within, group.slot(rows.start), width, small, masks)


def _graph(head_size: int) -> Any:
    # Each is [key heads, rows or slots, size].
    queries, keys, values = (ops.parameter([-1, -1, head_size], np.float32) for _ in range(3))
    mask = ops.parameter([1, -1, -1], np.float32)
    scores = ops.add(ops.matmul(queries, keys, False, True), mask)
    return ov.Model([ops.matmul(ops.softmax(scores, 2), values, False, False)], [queries, keys, values, mask])


def _in_numpy(queries: Floats, keys: Floats, values: Floats, mask: Floats) -> Floats:
    size = max(_SMALL // queries[0].size, 1)
    tiles = [slice(start, start + size) for start in range(0, keys.shape[1], size)]
    scores = np.empty((*queries.shape[:2], keys.shape[1]), np.float32)
    with np.errstate(invalid="ignore", over="ignore"):  # as in the graph: the caller checks what it reads
        for slots in tiles:  # with the keys on the left, BLAS need not rearrange them
            scores[..., slots] = (keys[:, slots] @ queries.swapaxes(1, 2)).swapaxes(1, 2)
        scores += mask
        scores -= scores.max(2, keepdims=True)
        np.exp(scores, out=scores)
        weighted = sum(scores[..., slots] @ values[:, slots] for slots in tiles)
        attended: Floats = weighted / scores.sum(2, keepdims=True)
    return attended
