"""BERT and ModernBERT, and the head that scores a marker."""

from collections.abc import Mapping

import numpy as np

from sayso.arrays import Floats, Ints
from sayso.backends.graph.operations import Node, Operations, from_heads, into_heads, rope, rope_tables
from sayso.checkpoint.encoder import EncoderConfig


def position_tables(encoder: EncoderConfig, positions: Ints) -> dict[str, Floats]:
    """What the network needs to know of each token's position."""
    if encoder.family == "bert":
        table = encoder.weights["embeddings.position_embeddings.weight"].mapped()
        return {"positions": table[positions].astype(np.float32)}
    tables = {}
    for reach in dict.fromkeys(encoder.reaches):
        frequencies = encoder.thetas[reach] ** -(np.arange(0, encoder.head_size, 2) / encoder.head_size)
        tables[f"cos {reach}"], tables[f"sin {reach}"] = rope_tables(
            positions, frequencies.astype(np.float32)
        )
    return tables


class EncoderNetwork:
    def __init__(self, g: Operations, encoder: EncoderConfig) -> None:
        self._g, self._config = g, encoder

    def states(
        self, tokens: Node, types: Node, tables: Mapping[str, Node], masks: Mapping[int | None, Node]
    ) -> list[Node]:
        """Each layer's [tokens, width]. `tables` are the `position_tables`, and `masks` go by reach."""
        if self._config.family == "bert":
            return self._bert(tokens, types, tables["positions"], masks[None])
        return self._modernbert(tokens, tables, masks)

    def scores(self, states: Node) -> Node:
        """[tokens, width] -> [tokens, 1]"""
        return self._linear(self._g.gelu(self._linear(states, "marker_head.dense")), "marker_head.score")

    def _bert(self, tokens: Node, types: Node, positions: Node, mask: Node) -> list[Node]:
        g = self._g
        x = g.add(self._embed(tokens, "word_embeddings"), self._embed(types, "token_type_embeddings"))
        x = self._norm(g.add(x, positions), "embeddings.LayerNorm")
        states = []
        for layer in range(self._config.layers):
            block = f"encoder.layer.{layer}"
            names = [f"{block}.attention.self.{part}" for part in ("query", "key", "value")]
            attended = self._attend([self._heads(self._linear(x, name)) for name in names], mask)
            x = g.add(x, self._linear(attended, f"{block}.attention.output.dense"))
            x = self._norm(x, f"{block}.attention.output.LayerNorm")
            inner = g.gelu(self._linear(x, f"{block}.intermediate.dense"))
            x = self._norm(
                g.add(x, self._linear(inner, f"{block}.output.dense")), f"{block}.output.LayerNorm"
            )
            states.append(x)
        return states

    def _modernbert(
        self, tokens: Node, tables: Mapping[str, Node], masks: Mapping[int | None, Node]
    ) -> list[Node]:
        g, e = self._g, self._config
        x = self._norm(self._embed(tokens, "tok_embeddings"), "embeddings.norm")
        states = []
        for layer, reach in enumerate(e.reaches):
            block = f"layers.{layer}"
            normed = self._norm(x, f"{block}.attn_norm") if layer else x
            *rotated, values = map(self._heads, self._parts(normed, f"{block}.attn.Wqkv", 3))
            cos, sin = tables[f"cos {reach}"], tables[f"sin {reach}"]
            rotated = [rope(g, part, cos, sin, e.head_size) for part in rotated]
            x = g.add(x, self._linear(self._attend([*rotated, values], masks[reach]), f"{block}.attn.Wo"))
            inner, gate = self._parts(self._norm(x, f"{block}.mlp_norm"), f"{block}.mlp.Wi", 2)
            x = g.add(x, self._linear(g.multiply(g.gelu(inner), gate), f"{block}.mlp.Wo"))
            states.append(x)
        return [*states[:-1], self._norm(x, "final_norm")]

    def _heads(self, x: Node) -> Node:
        return into_heads(self._g, x, self._config.heads, self._config.head_size)

    def _attend(self, projected: list[Node], mask: Node) -> Node:
        queries, keys, values = projected
        attended = self._g.attention(queries, keys, values, mask, self._config.head_size**-0.5)
        return from_heads(self._g, attended, self._config.width)

    def _embed(self, indices: Node, name: str) -> Node:
        return self._g.rows(self._config.weights[f"embeddings.{name}.weight"].read(), indices)

    def _linear(self, x: Node, name: str) -> Node:
        return self._parts(x, name, 1)[0]

    def _parts(self, x: Node, name: str, count: int) -> list[Node]:
        """A fused layer's outputs. Splitting its weight once is cheaper than splitting every output."""
        weight, bias = self._config.weights[f"{name}.weight"], self._config.weights.get(f"{name}.bias")
        biases = np.split(bias.read(), count) if bias else [None] * count
        return [self._g.linear(x, w, b) for w, b in zip(np.split(weight.read(), count), biases, strict=True)]

    def _norm(self, x: Node, name: str) -> Node:
        gain, bias = self._config.weights[f"{name}.weight"].read(), self._config.weights.get(f"{name}.bias")
        return self._g.layer_norm(x, gain, bias.read() if bias else np.zeros_like(gain), self._config.epsilon)
