"""What an exported graph takes and gives, in any format. docs/exporting.md describes each name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats
from sayso.backends.graph.decoder import DecoderNetwork
from sayso.backends.graph.encoder import EncoderNetwork, attention_bias, position_tables
from sayso.backends.graph.operations import ExportOperations, Node, additive, hiding, scaled
from sayso.checkpoint.decoder import DecoderConfig
from sayso.checkpoint.encoder import EncoderConfig
from sayso.checkpoint.tensors import StoredTensor
from sayso.export.heads import SentenceHead, head_logits

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Graph:
    inputs: Shapes  # each int32
    outputs: Shapes  # each float32
    build: Callable[[ExportOperations, Mapping[str, Node]], Mapping[str, Node]]


def encoder_graph(
    encoder: EncoderConfig, length: int, layers: Sequence[int], heads: Sequence[SentenceHead]
) -> Graph:
    names = ["input_ids", "attention_mask"]
    if encoder.family == "bert":
        names.append("token_type_ids")
    outputs: dict[str, tuple[int, ...]] = {"hidden_states": (len(layers), length, encoder.width)}
    if encoder.kind == "marker":
        outputs["scores"] = (1, length)
    if heads:
        outputs["logits"] = (sum(len(head.bias) for head in heads),)

    def build(g: ExportOperations, inputs: Mapping[str, Node]) -> Mapping[str, Node]:
        positions = np.arange(length)
        tables = {name: g.constant(table) for name, table in position_tables(encoder, positions).items()}
        padding = g.reshape(hiding(g, inputs["attention_mask"]), [1, 1, 1, length])
        biases = {reach: attention_bias(encoder, length, reach) for reach in dict.fromkeys(encoder.reaches)}
        masks = {
            reach: padding if bias is None else g.add(padding, g.constant(bias))
            for reach, bias in biases.items()
        }
        tokens = g.reshape(inputs["input_ids"], [length])
        types = g.reshape(inputs["token_type_ids"], [length]) if "token_type_ids" in inputs else None
        network = EncoderNetwork(g, encoder)
        states = network.states(tokens, types, tables, masks)
        chosen = [states[layer - 1] for layer in layers]
        found = {"hidden_states": g.concat(chosen, 0) if len(chosen) > 1 else chosen[0]}
        if encoder.kind == "marker":
            found["scores"] = network.scores(states[-1])
        if heads:
            found["logits"] = head_logits(g, heads, states, padding, length, encoder.width)
        return found

    return Graph(dict.fromkeys(names, (1, length)), outputs, build)


def scorer_graph(
    c: DecoderConfig, weights: Mapping[str, StoredTensor], length: int, batch: int, longest: int
) -> Graph:
    """The context runs once, with the candidates after it. Each sees the context and its own earlier tokens.

    The context is padded on the left, so every position is fixed: a rotary embedding reads only distances.
    """
    slots = batch * longest
    shapes = {
        **dict.fromkeys(("context_ids", "context_mask"), (1, length)),
        **dict.fromkeys(("candidate_ids", "candidate_mask"), (batch, longest)),
        "candidate_lengths": (batch,),
        "ending_mask": (batch, c.vocabulary),
    }

    def build(g: ExportOperations, inputs: Mapping[str, Node]) -> Mapping[str, Node]:
        positions = np.concatenate([np.arange(length), length + np.arange(slots) % longest])
        owners = np.concatenate([np.full(length, -1), np.arange(slots) // longest])
        distances = positions[:, None] - positions
        visible = (distances >= 0) & ((owners[:, None] == owners) | (owners < 0))
        padding = g.concat(
            [hiding(g, inputs["context_mask"]), g.constant(np.zeros((1, slots), np.float32))], 1
        )
        padding = g.reshape(padding, [1, 1, 1, length + slots])
        masks = {
            window: g.add(padding, g.constant(additive(visible & (distances < (window or len(positions))))))
            for window in dict.fromkeys(c.windows)
        }
        tokens = [g.reshape(inputs[name], [-1]) for name in ("context_ids", "candidate_ids")]
        states = DecoderNetwork(g, c, weights).states(g.concat(tokens, 0), positions, masks)
        _, last, own = g.split(states, [length - 1, 1, slots], 0)
        first = g.reshape(g.concat([last] * batch, 0) if batch > 1 else last, [batch, 1, c.width])
        states = scaled(g, g.concat([first, g.reshape(own, [batch, longest, c.width])], 1), c.logit_scale)
        output = (weights.get("lm_head.weight") or weights["model.embed_tokens.weight"]).read()
        return {"log_likelihoods": _log_likelihoods(g, states, output, inputs, batch, longest)}

    return Graph(shapes, {"log_likelihoods": (batch,)}, build)


def _log_likelihoods(
    g: ExportOperations, states: Node, output: Floats, inputs: Mapping[str, Node], batch: int, longest: int
) -> Node:
    """`states` is [batch, longest + 1, width]: those that predict each token, and the one after the last."""
    slots = batch * longest
    at_end = g.rows(np.eye(longest + 1, dtype=np.float32), inputs["candidate_lengths"])
    ends = g.sum(g.multiply(states, g.reshape(at_end, [batch, longest + 1, 1])), 1)
    steps = g.reshape(g.split(states, [longest, 1], 1)[0], [slots, -1])
    logits = g.linear(g.concat([steps, ends], 0), output)
    chosen = g.sum(g.multiply(steps, g.rows(output, g.reshape(inputs["candidate_ids"], [slots]))), 1)
    endings = g.log_sum_exp(g.add(g.split(logits, [slots, batch], 0)[1], hiding(g, inputs["ending_mask"])))
    log_probabilities = g.add(g.concat([chosen, endings], 0), scaled(g, g.log_sum_exp(logits), -1))
    of_tokens, of_ends = g.split(log_probabilities, [slots, batch], 0)
    counted = g.multiply(g.reshape(of_tokens, [batch, longest]), g.to_float(inputs["candidate_mask"]))
    return g.add(g.sum(counted, 1), of_ends)
