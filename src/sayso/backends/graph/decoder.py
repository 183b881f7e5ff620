"""The decoder of `checkpoint/decoder.py` as a graph. A block is cut at its attention, where a KV cache may sit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats, Ints
from sayso.backends.graph.operations import Node, Operations, from_heads, rope, rope_tables, scaled
from sayso.checkpoint.decoder import DecoderConfig, read_decoder
from sayso.checkpoint.interface import UnsupportedError
from sayso.checkpoint.tensors import StoredTensor


def read_graph_decoder(config: Mapping[str, Any]) -> DecoderConfig:
    """Refuses what only the native runtime implements."""
    decoder = read_decoder(config)
    if decoder.family in ("gemma3_text", "phi3", "smollm3"):
        raise UnsupportedError(f"the {config['model_type']!r} architecture")
    if decoder.ropes[0].scale != 1:
        raise UnsupportedError("longrope scaling")
    return decoder


class DecoderNetwork:
    def __init__(self, g: Operations, config: DecoderConfig, weights: Mapping[str, StoredTensor]) -> None:
        self._g, self._config, self._weights = g, config, weights

    def states(self, tokens: Node, positions: Ints, masks: Mapping[int | None, Node]) -> Node:
        """The whole network with no KV cache: [tokens, width], after the final norm. `masks` go by window."""
        g, c = self._g, self._config
        cos, sin = (g.constant(table.swapaxes(1, 2)) for table in rope_tables(positions, c.frequencies))
        # Queries that share a KV head come as extra rows, so keys and values are never repeated.
        group = c.heads // c.kv_heads
        masks = {window: g.concat([mask] * group, 2) if group > 1 else mask for window, mask in masks.items()}
        x = scaled(g, g.rows(self._weights["model.embed_tokens.weight"].read(), tokens), c.embedding_scale)
        for layer, window in enumerate(c.windows):
            queries, keys, values = (g.transpose(y, [0, 2, 1, 3]) for y in self.qkv(layer, x, cos, sin))
            queries = g.reshape(queries, [1, c.kv_heads, -1, c.head_size])
            attended = g.attention(queries, keys, values, masks[window], c.attention_scale)
            attended = g.reshape(attended, [1, c.heads, -1, c.head_size])
            x = self.finish_block(layer, x, from_heads(g, attended, c.heads * c.head_size))
        return self.norm(x, "model.norm")

    def qkv(self, layer: int, x: Node, cos: Node, sin: Node) -> list[Node]:
        """A block's queries, keys and values, each [1, tokens, heads, size]."""
        g, c, block = self._g, self._config, f"model.layers.{layer}"
        names = [f"{block}.self_attn.{part}_proj" for part in "qkv"]
        fused = self._linear(self.norm(x, f"{block}.input_layernorm"), names)
        heads = [c.heads, c.kv_heads, c.kv_heads]
        queries, keys, values = g.split(g.reshape(fused, [1, -1, sum(heads), c.head_size]), heads, 2)
        if c.head_norms:
            queries = self.norm(queries, f"{block}.self_attn.q_norm")
            keys = self.norm(keys, f"{block}.self_attn.k_norm")
        return [rope(g, queries, cos, sin, c.head_size), rope(g, keys, cos, sin, c.head_size), values]

    def finish_block(self, layer: int, x: Node, attended: Node) -> Node:
        """Adds attention's output projection, and then the MLP, to the residual stream `x`."""
        g, c, block = self._g, self._config, f"model.layers.{layer}"
        x = g.add(x, self._linear(attended, [f"{block}.self_attn.o_proj"], c.residual_scale))
        normed = self.norm(x, f"{block}.post_attention_layernorm")
        if c.fused_mlp:
            halves = np.split(self._weights[f"{block}.shared_mlp.input_linear.weight"].mapped(), 2)
            gate, up = (self.matmul(normed, half) for half in halves)
        else:
            gate, up = (self._linear(normed, [f"{block}.mlp.{part}_proj"]) for part in ("gate", "up"))
        down = f"{block}.shared_mlp.output_linear" if c.fused_mlp else f"{block}.mlp.down_proj"
        return g.add(x, self._linear(g.multiply(g.silu(gate), up), [down], c.residual_scale))

    def norm(self, x: Node, name: str) -> Node:
        return self._g.rms_norm(x, self._weights[f"{name}.weight"].read(), self._config.epsilon)

    def matmul(self, x: Node, weight: NDArray[Any], bias: Floats | None = None, scale: float = 1) -> Node:
        """`scale * (x @ weight.T + bias)`, for a weight of any float type."""
        return scaled(self._g, self._g.linear(x, weight.astype(np.float32), bias), scale)

    def _linear(self, x: Node, names: Sequence[str], scale: float = 1) -> Node:
        """The named layers as one matmul, with their outputs side by side."""
        weight = np.concatenate([self._weights[f"{name}.weight"].mapped() for name in names])
        biases = [bias.read() for name in names if (bias := self._weights.get(f"{name}.bias"))]
        return self.matmul(x, weight, np.concatenate(biases) if biases else None, scale)
