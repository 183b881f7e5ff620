"""A fit's fields as the manifest lists them, so that an app need not word a question or read a fit."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

from sayso.checkpoint.markers import question_type, read_markers
from sayso.decide.fit import Fit
from sayso.decide.readers.marker import MarkerReader
from sayso.export.heads import SentenceHead
from sayso.runtime.engine import Engine

Fields = tuple[dict[str, Any], ...]


def sentence_fields(fit: Fit, heads: Sequence[SentenceHead]) -> Fields:
    """Where each field's options lie in the graph's logits."""
    starts = accumulate((len(head.bias) for head in heads[:-1]), initial=0)
    return tuple(
        {"name": h.name, "values": list(fit.values[h.name]), "start": start, "threshold": h.fitted.threshold}
        | h.fitted.guard.to_dict()
        for h, start in zip(heads, starts, strict=True)
    )


def marker_fields(engine: Engine, fit: Fit) -> Fields:
    """Each field's tokens, and what turns its markers' scores into logits.

    There are none for a fit that needs more than that: one with isolated questions, or heads on hidden states.
    """
    if fit.isolate or any(fitted.layers for fitted in fit.fields.values()):
        return ()
    reader = MarkerReader(engine, engine.runtime.info.context)
    temperatures, fields = read_markers(engine.checkpoint).temperatures, []
    for branch in fit.prompt.branches:
        name, parts, fitted = branch.name, reader.branch_tokens(branch), fit.fields.get(branch.name)
        temperature = temperatures.get(question_type(fit.schema.questions[name]), 1.0)
        fields.append(
            {
                "name": name,
                "values": list(fit.values[name]),
                "tokens": list(chain(*parts)),
                "marks": list(accumulate(map(len, parts[:-1]))),
                "scale": float(fitted.head.scale) if fitted else 1 / temperature,
                "bias": fitted.head.bias.tolist() if fitted else [0.0] * len(branch.options),
                "threshold": fitted.threshold if fitted else None,
            }
            | (fitted.guard.to_dict() if fitted else {})
        )
    return tuple(fields)
