"""A sentence encoder's fitted heads as part of its graph, so that an app gets each option's logit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from sayso.arrays import Floats
from sayso.backends.graph.operations import ExportOperations, Node
from sayso.decide.fit import Fit, FittedField
from sayso.decide.readers.sentence import SHARPNESS, SentenceReader
from sayso.runtime.engine import Engine
from sayso.runtime.protocol import Request
from sayso.runtime.tree import Tree


@dataclass(frozen=True, eq=False)
class SentenceHead:
    name: str
    fitted: FittedField
    similarity: Floats  # [options, width]: each option's unit embedding, times the head's scale
    bias: Floats  # [options]


def sentence_heads(engine: Engine, fit: Fit) -> list[SentenceHead]:
    info, heads = engine.runtime.info, []
    reader, last = SentenceReader(engine, info.context), [info.layers]
    for branch in fit.prompt.branches:
        if fitted := fit.fields.get(branch.name):
            requests = [
                Request(Tree.chain(t), hidden=range(len(t)), layers=last)
                for t in reader.branch_tokens(branch)
            ]
            means = np.stack([result.hidden[0].mean(axis=0) for result in engine.runtime.run(requests)])
            similarity = means * (
                fitted.head.scale * SHARPNESS / np.linalg.norm(means, axis=1, keepdims=True)
            )
            bias = fitted.head.bias.astype(np.float32)
            heads.append(SentenceHead(branch.name, fitted, similarity.astype(np.float32), bias))
    return heads


def head_logits(
    g: ExportOperations,
    heads: Sequence[SentenceHead],
    states: Sequence[Node],
    padding: Node,
    length: int,
    width: int,
) -> Node:
    """`Head.logits` for each field in turn, up to a constant that a field's options share."""

    @cache
    def first(layer: int) -> Node:
        return g.split(states[layer - 1], [1, length - 1], 0)[0]

    @cache
    def mean(layer: int) -> Node:  # attention with nothing to tell the tokens apart but their padding
        query, keys = (g.constant(np.zeros((1, 1, rows, 1), np.float32)) for rows in (1, length))
        values = g.reshape(states[layer - 1], [1, 1, length, width])
        return g.reshape(g.attention(query, keys, values, padding, 1), [1, width])

    def unit(x: Node) -> Node:
        return g.rms_norm(x, np.full(width, width**-0.5, np.float32), 1e-12)

    logits = []
    for each in heads:
        head, own = each.fitted.head, g.linear(unit(mean(len(states))), each.similarity, each.bias)
        if head.scaler is not None and head.weights is not None:
            features = g.concat([part(layer) for layer in each.fitted.layers for part in (first, mean)], 0)
            features = g.add(features, g.constant(-head.scaler.centre))
            features = unit(g.multiply(features, g.constant(np.reciprocal(head.scaler.spread))))
            own = g.add(own, g.linear(g.reshape(features, [1, -1]), head.weights.astype(np.float32)))
        logits.append(own)
    return g.concat(logits, 1) if len(logits) > 1 else logits[0]
