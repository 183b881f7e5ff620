"""BERT with its variants RoBERTa and MPNet, ModernBERT, and the head that scores a marker."""

from collections.abc import Mapping

import numpy as np

from sayso.arrays import Floats, Ints
from sayso.backends.graph.operations import (
    Node,
    Operations,
    additive,
    from_heads,
    into_heads,
    rope,
    rope_tables,
)
from sayso.checkpoint.encoder import POSITIONS, RELATIVE_BIAS, EncoderConfig

# The distance at which each of MPNet's buckets begins: one apart up to 8, then a factor of √2 apart.
_BUCKET_STARTS = np.array([*range(8), 8, 12, 16, 23, 32, 46, 64, 91])


def position_tables(encoder: EncoderConfig, positions: Ints) -> dict[str, Floats]:
    """What the network needs to know of each token's position."""
    if encoder.family != "modernbert":
        table = encoder.weights[POSITIONS].mapped()
        return {"positions": table[encoder.first_position + positions].astype(np.float32)}
    tables = {}
    for reach in dict.fromkeys(encoder.reaches):
        frequencies = encoder.thetas[reach] ** -(np.arange(0, encoder.head_size, 2) / encoder.head_size)
        tables[f"cos {reach}"], tables[f"sin {reach}"] = rope_tables(
            positions, frequencies.astype(np.float32)
        )
    return tables


def attention_bias(encoder: EncoderConfig, length: int, reach: int | None) -> Floats | None:
    """What one input adds to its attention scores, if anything: [1, bias_heads, queries, keys]."""
    if encoder.family != "mpnet" and (reach is None or length <= reach):
        return None
    ahead = np.arange(length) - np.arange(length)[:, None]
    if reach is not None:
        return additive(np.abs(ahead) <= reach)
    buckets = np.searchsorted(_BUCKET_STARTS, np.abs(ahead), "right") - 1 + len(_BUCKET_STARTS) * (ahead > 0)
    return np.asarray(encoder.weights[RELATIVE_BIAS].mapped().T.take(buckets, 1)[None], np.float32)


class EncoderNetwork:
    def __init__(self, g: Operations, encoder: EncoderConfig) -> None:
        self._g, self._config = g, encoder

    def states(
        self, tokens: Node, types: Node, tables: Mapping[str, Node], masks: Mapping[int | None, Node]
    ) -> list[Node]:
        """Each layer's [tokens, width]. `tables` are the `position_tables`, and only BERT reads `types`.

        `masks` go by reach, and include the `attention_bias`.
        """
        if self._config.family == "modernbert":
            return self._modernbert(tokens, tables, masks)
        return self._bert(tokens, types, tables["positions"], masks[None])

    def scores(self, states: Node) -> Node:
        """[tokens, width] -> [tokens, 1]"""
        return self._linear(self._g.gelu(self._linear(states, "marker_head.dense")), "marker_head.score")

    def _bert(self, tokens: Node, types: Node, positions: Node, mask: Node) -> list[Node]:
        g, e = self._g, self._config
        x = self._embed(tokens, "word_embeddings")
        if e.family == "bert":
            x = g.add(x, self._embed(types, "token_type_embeddings"))
        elif e.family == "roberta":  # every token is of the first type
            x = g.add(x, g.constant(e.weights["embeddings.token_type_embeddings.weight"].read()[:1]))
        x = self._norm(g.add(x, positions), "embeddings.LayerNorm")
        states = []
        for layer in range(e.layers):
            block, (*names, output, norm) = f"encoder.layer.{layer}", e.attention_names(layer)
            attended = self._attend([self._heads(self._linear(x, name)) for name in names], mask)
            x = self._norm(g.add(x, self._linear(attended, output)), norm)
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
