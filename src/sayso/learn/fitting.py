"""From labelled examples to a fit: run each state once, then estimate each field."""

import hashlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sayso.arrays import ints
from sayso.decide.fit import Base, Fit, FittedField, question_key
from sayso.decide.prompt import canonical_options
from sayso.decide.readers import open_reader
from sayso.decide.readers.reader import FieldGroup, Reader, Reading
from sayso.errors import ContextError, SaysoError
from sayso.extract.form import Form
from sayso.learn.examples import Example, Examples, Progress, at_row, run_examples
from sayso.learn.field_fit import fit_field
from sayso.learn.form_labels import closed_examples
from sayso.learn.heads import FieldData
from sayso.learn.labels import folded
from sayso.learn.summary import MAX_ERROR, FitSummary, summarise_field
from sayso.learn.trained_labels import read_trained_labels, without_trained_labels
from sayso.messages import joined, show
from sayso.runtime.engine import Engine
from sayso.schema import Question, Schema

MAX_STATES = 10_000
MAX_BYTES = 8 << 30

_DEPTHS = (0.1, 0.6, 0.75, 1.0)  # of the layers that heads read; all but the last allow an early stop
_STEPS = 5  # that solving reports for a field: each of four methods, then its figures


def fit_examples(
    engine: Engine,
    examples: Examples,
    max_error: float | None = None,
    isolate: bool | None = None,
    progress: Progress | None = None,
    solving: Progress | None = None,
) -> Fit:
    """`progress` counts the states that have run, and `solving` the steps of estimating that follow."""
    check_max_error(max_error)
    if isinstance(form := examples.rows[0].questions, Form):
        examples = closed_examples(examples, form)
    reader, schema = open_reader(engine), _one_schema(examples.rows)
    if not reader.traits.takes_fit:
        raise SaysoError(
            "An exported scorer cannot be fitted.", "Fit the model that it came from, and export that."
        )
    if not reader.traits.reads_questions:  # it has nothing to say about a field without labels
        schema = Schema({name: q for name, q in schema.items() if any(name in e.gold for e in examples.rows)})
    examples = without_trained_labels(examples, read_trained_labels(engine.checkpoint))
    if not examples.rows:
        raise SaysoError(
            f"{engine.checkpoint.name} was trained on all of these labels, so they cannot show how it does "
            "on new states.",
            "Fit it to other rows.",
        )
    layers = head_layers(engine.runtime.info.layers)
    return fit_schema(
        reader,
        schema,
        examples,
        max_error,
        progress,
        isolate=reader.traits.layout(isolate),
        layers=layers,
        solving=solving,
    )


def head_layers(layers: int) -> tuple[int, ...]:
    return tuple(sorted({max(1, round(layers * depth)) for depth in _DEPTHS}))


def fit_schema(
    reader: Reader[Any],
    schema: Schema,
    examples: Examples,
    max_error: float | None,
    progress: Progress | None,
    *,
    isolate: bool = False,
    layers: tuple[int, ...] = (),
    truncate: bool = False,
    test_texts: Container[str] | None = None,
    solving: Progress | None = None,
) -> Fit:
    """`test_texts` has the only texts that a promise may be tested on. They must come first by `shuffle_key`."""
    engine, traits, prompt = reader.engine, reader.traits, reader.write_prompt(schema, isolate)
    plans = [reader.plan(FieldGroup(prompt, frozenset(schema), isolate, layers))]
    # The states are sorted, so that the order of the rows changes nothing, not even which of them share a pass.
    distinct = sorted({e.text: e for e in reversed(examples.rows)}.values(), key=lambda e: e.text)
    _check_size(len(distinct), schema, len(layers) * engine.runtime.info.width)
    for example in distinct:  # a state that is too long is refused now, and not after minutes of work
        try:
            reader.state_tokens(plans, example.text, truncate)
        except ContextError as error:
            with at_row(example.where):
                raise ContextError(error.cause, "Shorten it or leave it out.") from None
    read = run_examples(engine, distinct, lambda e: reader.read(plans, e.text, truncate), progress)
    readings = {example.text: found.groups[0] for example, found in zip(distinct, read, strict=True)}

    fields, summaries = {}, {}
    steps = 0

    def step(limit: int, count: int = 1) -> None:
        nonlocal steps
        steps = min(steps + count, limit)
        if solving is not None:
            solving(steps, _STEPS * len(schema))

    step(0)
    for number, name in enumerate((branch.name for branch in prompt.branches), 1):
        if labelled := [example for example in examples.rows if name in example.gold]:
            own = {example.text: readings[example.text][name] for example in labelled}
            data = field_data(labelled, own, name, schema[name])
            if not traits.stops_early:
                data = replace(data, early_blocks=0)
            if traits.temperatures is not None:
                data = replace(data, score_weight=1 / traits.temperature(schema[name]))
            tested = {shuffle_key(text) for text in own if test_texts is not None and text in test_texts}
            found = fit_field(
                data,
                max_error,
                None if test_texts is None else len(tested),
                partial(step, _STEPS * number - 1),
            )
            used = layers[: found.estimate.blocks // 2]
            fields[name] = FittedField(found.estimate.head, used, found.threshold)
            summaries[name] = summarise_field(found, data, schema[name], used)
        step(_STEPS * number, _STEPS)
    notes = list(examples.notes)
    if copies := len(examples.rows) - len({folded(text) for text in readings}):
        notes.append(f"Rows that repeat another's text: {copies:,}. They add no weight.")
    summary = FitSummary({name: summaries[name] for name in schema if name in summaries}, max_error, notes)
    values = {name: tuple(o.value for o in canonical_options(question)) for name, question in schema.items()}
    lenient = traits.temperatures is not None  # a trained encoder can answer a changed question by itself
    return Fit(
        Base.of(engine), schema, prompt, isolate, values, fields, summary.to_dict(), lenient, examples.inputs
    )


def shuffle_key(text: str) -> bytes:
    """Orders states at random, blind to their labels and their order. Copies of a state share it."""
    return hashlib.sha256(folded(text).encode()).digest()


def check_max_error(max_error: object) -> None:
    if max_error is not None and not (isinstance(max_error, float) and 1e-6 <= max_error < 1):
        raise SaysoError(
            joined(MAX_ERROR, f" must be a share between 0 and 1, not {show(max_error)}."),
            "Give one such as 0.05 for 5%.",
        )


def field_data(
    examples: Sequence[Example], readings: Mapping[str, Reading], name: str, question: Question
) -> FieldData:
    """One row per distinct state and label. A hash of the text shuffles them."""
    positions = {option.value: i for i, option in enumerate(canonical_options(question))}
    texts: dict[tuple[bytes, int], str] = {}
    for example in sorted(examples, key=lambda example: example.text):
        if name in example.gold:
            texts.setdefault((shuffle_key(example.text), positions[example.gold[name]]), example.text)
    keys = sorted(texts)
    groups = {group: number for number, group in enumerate(dict(keys))}
    rows = [readings[texts[key]] for key in keys]
    return FieldData(
        np.stack([row.scores for row in rows]),
        np.stack([row.features(range(len(row.cue))) for row in rows]),
        ints([label for _, label in keys]),
        ints([groups[group] for group, _ in keys]),
        question.ordered,
        early_blocks=2 * max(len(rows[0].cue) - 1, 0),
    )


def _one_schema(examples: Sequence[Example]) -> Schema:
    """Every question that the rows ask. A name must mean the same question in all of them."""
    questions: dict[str, tuple[Question, str]] = {}
    for schema, example in {example.schema: example for example in examples}.items():
        for name, question in schema.items():
            first, where = questions.setdefault(name, (question, example.where))
            if question_key(name, first) != question_key(name, question):
                raise SaysoError(
                    f"Field {show(name)} is one question at {where} and another at {example.where}.",
                    "A fit learns fixed questions: give them different names, or leave some rows out.",
                )
    return Schema({name: question for name, (question, _) in questions.items()})


def _check_size(states: int, schema: Schema, features: int) -> None:
    hidden = 4 * features * (len(schema) + 5)  # bytes for each state; estimating makes copies
    options = [len(question.options) for question in schema.values()]
    if states > (most := min(MAX_STATES, MAX_BYTES // (hidden + 80 * max(options) + 8 * sum(options)))):
        raise SaysoError(
            f"There are {states:,} distinct states, and a fit of this schema takes at most {most:,}.",
            "Fit on a random sample of them.",
        )
