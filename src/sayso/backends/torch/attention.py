"""Attention over an arena: each token reads its prefix and its ancestors where they lie."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from sayso.backends.kv_cache import Placement
from sayso.backends.torch.network import Tensor

_BLOCK = 256  # rows in one attention call; it bounds the scores, and lets early rows skip later slots

Bias = Callable[[NDArray[np.bool_]], Tensor]
"""From the visible slots, [rows, width], to what is added to the scores, [heads, rows, width]."""


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float, cap: float | None = None
) -> Tensor:
    """[heads, rows, size] over [key heads, slots, size]. `mask` is additive: [heads or 1, rows, slots]."""
    shape = (len(keys), len(queries) // len(keys), -1)
    queries = queries.unflatten(0, shape[:2])
    if mask is not None:
        mask = mask.unflatten(0, shape[:2]) if len(mask) > 1 else mask[None]
    if cap is None:  # `expand` makes a view, so shared key heads are never copied
        keys, values = (array[:, None].expand(*shape, -1) for array in (keys, values))
        out = torch.nn.functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
        return out.flatten(0, 1)
    scores = (queries.flatten(1, 2) @ keys.mT).unflatten(1, queries.shape[1:3])
    weights = (torch.tanh(scores * (scale / cap)) * cap + mask).softmax(-1, torch.float32).to(values.dtype)
    return (weights.flatten(1, 2) @ values).unflatten(1, queries.shape[1:3]).flatten(0, 1)


@dataclass(frozen=True)
class TreeAttention:
    """One pass's self-attention. Its masks are made once and serve every layer."""

    placement: Placement
    bias: Bias | None = None
    _masks: dict[tuple[int, int | None], Tensor] = field(default_factory=dict)

    def __call__(
        self,
        layer: int,
        queries: Tensor,  # [heads, rows, size]
        keys: Tensor,  # [key heads, rows, size], and values likewise
        values: Tensor,
        scale: float,
        window: int | None = None,
        cap: float | None = None,
    ) -> Tensor:
        """Store the keys and values, and return [rows, heads, size]."""
        out = queries.new_empty((queries.shape[1], len(queries), values.shape[2]))
        for group in self.placement.groups:
            first, stop = group.rows.start, group.rows.stop
            stored = group.arena.write(layer, group.slot(first), keys[:, first:stop], values[:, first:stop])
            for start in range(first, stop, _BLOCK):
                rows = range(start, min(start + _BLOCK, stop))
                width = group.width(rows)
                if (start, window) not in self._masks:
                    self._masks[start, window] = self._mask(group.visible(rows, width, window), queries)
                out[start : rows.stop] = attend(
                    queries[:, start : rows.stop],
                    stored[0][:, :width],
                    stored[1][:, :width],
                    self._masks[start, window],
                    scale,
                    cap,
                ).transpose(0, 1)
        return out

    def _mask(self, visible: NDArray[np.bool_], queries: Tensor) -> Tensor:
        added = queries.new_zeros((1, 1, 1)) if self.bias is None else self.bias(visible)
        return torch.where(torch.from_numpy(visible).to(queries.device), added, -torch.inf).contiguous()
