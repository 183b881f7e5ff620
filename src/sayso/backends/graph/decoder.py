"""The decoder of `checkpoint/decoder.py`, with no cache and a fixed number of tokens."""

from collections.abc import Mapping

import numpy as np

from sayso.arrays import Ints
from sayso.backends.graph.operations import (
    ExportOperations,
    Node,
    from_heads,
    into_heads,
    rotate,
    rotations,
    scaled,
)
from sayso.checkpoint.decoder import DecoderConfig
from sayso.checkpoint.tensors import StoredTensor


class DecoderNetwork:
    def __init__(
        self, g: ExportOperations, architecture: DecoderConfig, weights: Mapping[str, StoredTensor]
    ) -> None:
        self._g, self._a, self._weights = g, architecture, weights

    def states(self, tokens: Node, positions: Ints, masks: Mapping[int | None, Node]) -> Node:
        """[tokens, width], after the final norm. `masks` go by window."""
        g, a = self._g, self._a
        cos, sin = map(g.constant, rotations(positions, a.frequencies))
        # Queries that share a key head come as extra rows, so keys and values are never repeated.
        sharing = a.heads // a.kv_heads
        masks = {
            window: g.concat([mask] * sharing, 2) if sharing > 1 else mask for window, mask in masks.items()
        }
        x = scaled(g, g.rows(self._weights["model.embed_tokens.weight"].read(), tokens), a.embedding_scale)
        for layer, window in enumerate(a.windows):
            block = f"model.layers.{layer}"
            normed = self._norm(x, f"{block}.input_layernorm")
            attended = self._attention(f"{block}.self_attn", normed, cos, sin, masks[window])
            x = g.add(x, scaled(g, attended, a.residual_scale))
            normed = self._norm(x, f"{block}.post_attention_layernorm")
            x = g.add(x, scaled(g, self._mlp(block, normed), a.residual_scale))
        return self._norm(x, "model.norm")

    def _attention(self, name: str, x: Node, cos: Node, sin: Node, mask: Node) -> Node:
        g, a = self._g, self._a
        queries, keys, values = (
            into_heads(g, self._linear(x, f"{name}.{part}_proj"), heads, a.head_size)
            for part, heads in zip("qkv", (a.heads, a.kv_heads, a.kv_heads), strict=True)
        )
        if a.head_norms:
            queries, keys = self._norm(queries, f"{name}.q_norm"), self._norm(keys, f"{name}.k_norm")
        queries, keys = (rotate(g, part, cos, sin, a.head_size) for part in (queries, keys))
        queries = g.reshape(queries, [1, a.kv_heads, -1, a.head_size])
        attended = g.attention(queries, keys, values, mask, a.attention_scale)
        attended = g.reshape(attended, [1, a.heads, -1, a.head_size])
        return self._linear(from_heads(g, attended, a.heads * a.head_size), f"{name}.o_proj")

    def _mlp(self, block: str, x: Node) -> Node:
        g = self._g
        if self._a.fused_mlp:
            halves = np.split(self._weights[f"{block}.shared_mlp.input_linear.weight"].read(), 2)
            gate, up = (g.linear(x, half) for half in halves)
        else:
            gate, up = (self._linear(x, f"{block}.mlp.{part}_proj") for part in ("gate", "up"))
        down = "shared_mlp.output_linear" if self._a.fused_mlp else "mlp.down_proj"
        return self._linear(g.multiply(g.silu(gate), up), f"{block}.{down}")

    def _linear(self, x: Node, name: str) -> Node:
        bias = self._weights.get(f"{name}.bias")
        return self._g.linear(x, self._weights[f"{name}.weight"].read(), bias.read() if bias else None)

    def _norm(self, x: Node, name: str) -> Node:
        return self._g.rms_norm(x, self._weights[f"{name}.weight"].read(), self._a.epsilon)
