"""Checks a bundle against the model that it came from."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, cast

import numpy as np

from sayso.backends.bundle import BundleRuntime
from sayso.decide.answers import Decision
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.head import softmax
from sayso.decide.states import state_text
from sayso.errors import ContextError
from sayso.export.contents import Contents
from sayso.runtime.protocol import Request
from sayso.runtime.tree import Tree
from sayso.schema import Choice, Schema, YesNo

TOLERANCES = {"fp32": 0.01, "fp16": 0.1}
"""The most that a probability may differ from its source's."""

SAMPLE_SCHEMA = Schema(
    {"team": Choice("Which team?", ["billing", "shipping", "technical"]), "refund": YesNo("Wants a refund?")}
)
SAMPLE_STATES = (  # model-written
    "You charged me twice.",
    "The parcel is a week late, and the tracking page has not changed since Monday.",
    "The app will not start after the update. Error 0x80 on Android 15.",
    "Thanks, that fixed it!",
    "Order 4417: the lamp came with a cracked base. I would like my 59.90 € back, not a new one.",
    "¿Puedo cambiar la dirección de entrega? 谢谢 🙂",
    "The food was wonderful, but the room was loud and we waited an hour for a table.",
    "Shares fell 3% on Tuesday after the bank cut its forecast for the year.",
)

_SHORT_STATE = "Hi"
_HEAD_ROWS = 16  # on which the graph's own heads are checked too


@dataclass(frozen=True)
class Agreement:
    """How a bundle's answers compare with its source's in fp32."""

    rows: int
    answers: int
    same: int
    largest_difference: float
    """Between two probabilities of one option."""
    skipped: int = 0
    """Rows that were too long for the bundle."""

    @property
    def share(self) -> float:
        return self.same / self.answers


def measure_agreement(
    source: Decider,
    bundle: Decider,
    contents: Contents,
    rows: Sequence[tuple[Any, Schema]],
    progress: Callable[[int, int], None] | None = None,
) -> Agreement:
    """Each row is a state and its schema. A bucket that no row needs runs the shortest, or else a shorter state."""
    runtime = cast(BundleRuntime, bundle.engine.runtime)
    settings = DecideSettings(scoring=contents.scoring)
    checked: list[tuple[int, Any, Schema]] = []  # each with its size
    differences: list[float] = []
    same = 0
    too_long: list[ContextError] = []

    def compare(state: Any, schema: Schema, *, heads: bool) -> tuple[Decision, Decision]:
        found, expected = (d.engine.finish(d.job(state, schema, settings)) for d in (bundle, source))
        for name, answer in expected.answers.items():
            differences.extend(abs(p - found[name].probabilities[v]) for v, p in answer.probabilities.items())
        if heads and contents.has_heads:
            differences.extend(_head_differences(bundle, runtime, state, expected))
        return found, expected

    for done, (state, schema) in enumerate(rows, 1):
        try:
            found, expected = compare(state, schema, heads=len(checked) < _HEAD_ROWS)
        except ContextError as error:
            too_long.append(error)
        else:
            checked.append((found.usage.tokens_run, state, schema))
            same += sum(found[name].value == expected[name].value for name in schema)
        if progress:
            progress(done, len(rows))
    if not checked:
        raise too_long[-1]
    _, shortest, schema = min(checked, key=lambda row: row[0])
    buckets = runtime.buckets
    try:
        for bucket, state in product(buckets, (shortest, _SHORT_STATE)):
            if runtime.calls[bucket]:
                continue
            runtime.close()
            runtime.buckets = [bucket]
            with suppress(ContextError):
                compare(state, schema, heads=True)
    finally:
        runtime.buckets = buckets
    answers = sum(len(schema) for _, _, schema in checked)
    return Agreement(len(checked), answers, same, float(np.max(differences)), len(too_long))


def _head_differences(
    bundle: Decider, runtime: BundleRuntime, state: Any, expected: Decision
) -> Iterable[float]:
    """sayso applies a sentence encoder's heads itself, and an app reads them from the graph."""
    fields, tokenizer = runtime.bundle.manifest.fields, bundle.engine.tokenizer
    assert bundle.fit is not None
    tokens, _ = bundle.reader.state_tokens([], state_text(state), truncate=False)
    logits = runtime.outputs(Request(Tree.chain([*tokenizer.before, *tokens, *tokenizer.after])))["logits"]
    starts = {field["name"]: field["start"] for field in fields}
    for name, question in bundle.fit.schema.questions.items():
        if name in (answers := expected.by_question) and name in starts:
            values = bundle.fit.values[name]
            found = softmax(logits[starts[name] :][: len(question.options)].astype(np.float64))
            yield float(np.abs(found - [answers[name].probabilities[value] for value in values]).max())
