"""From labelled examples to a fit: read each state once, then estimate each field."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sayso.decide.digests import folded, text_digest
from sayso.decide.familiarity import Familiarity
from sayso.decide.fit import NEVER, Base, Fit, question_key
from sayso.decide.prompt import canonical_options
from sayso.decide.readers import open_reader
from sayso.errors import ContextError, SaysoError
from sayso.extract.form import Form
from sayso.learn.evaluation import Evaluation
from sayso.learn.examples import Example, Examples, Progress, at_row
from sayso.learn.familiarity import MIN_TEXTS, estimate_familiarity
from sayso.learn.field_data import field_data, field_rows
from sayso.learn.field_evaluation import score_outcomes
from sayso.learn.field_fit import FieldFit, fit_and_test, fit_field
from sayso.learn.field_summary import measure_field, summarise_field
from sayso.learn.form_fit import fit_open_fields, open_rows
from sayso.learn.form_labels import closed_examples, labelled_open_fields
from sayso.learn.heads import FieldData
from sayso.learn.looks import Look, marked_looks
from sayso.learn.promise import MIN_RECALL, MinRecall, Promise, field_promises
from sayso.learn.readings import FieldReadings, StateReader
from sayso.learn.summary import FitSummary
from sayso.learn.trained_labels import read_trained_labels, without_trained_labels
from sayso.messages import joined, show
from sayso.runtime.engine import Engine
from sayso.schema import Question, Schema

MAX_STATES = 10_000
MAX_BYTES = 8 << 30

_STEPS = 5  # that solving reports for a field: each of four methods, then its figures


@dataclass(frozen=True, eq=False)
class Fitting:
    fit: Fit
    summary: FitSummary
    evaluation: Evaluation
    """Of each row by a head that had not seen it. Unlike the other two it quotes texts, so it is never saved."""


def fit_examples(
    engine: Engine,
    examples: Examples,
    max_error: float | None = None,
    isolate: bool | None = None,
    progress: Progress | None = None,
    solving: Progress | None = None,
    *,
    min_recall: MinRecall | None = None,
) -> Fitting:
    """`progress` counts the states that have been read, and `solving` the steps of estimating that follow."""
    given, fields = examples, labelled_open_fields(examples)
    examples, schema, promises = plan_fit(examples, max_error, min_recall)
    reader = open_reader(engine)
    if not reader.traits.takes_fit:
        raise SaysoError(
            "An exported scorer cannot be fitted.", "Fit the model that it came from, and export that."
        )
    if not reader.traits.reads_questions:  # it has nothing to say about a field without labels
        labelled = {name for example in examples.rows for name in example.gold}
        kept = {name: question for name, question in schema.questions.items() if name in labelled}
        schema = Schema(kept).with_tags(schema.tags)
    examples = without_trained_labels(examples, read_trained_labels(engine.checkpoint))
    if not examples.rows and not fields:
        raise SaysoError(
            f"{engine.checkpoint.name} was trained on all of these labels, so they cannot show how it does "
            "on new states.",
            "Fit it to other rows.",
        )
    states = StateReader(reader, schema, isolate)
    if (shorter := _within_context(given, states)) is not given:
        return fit_examples(engine, shorter, max_error, isolate, progress, solving, min_recall=min_recall)
    _check_size(
        len({e.text for e in examples.rows}), states.schema, len(states.layers) * engine.runtime.info.width
    )
    rows = [*examples.rows, *examples.skipped]
    looks, notes = marked_looks(rows, promises)
    examples = replace(examples, notes=[*examples.notes, *notes])
    found = fit_readings(
        states, examples, states.read_examples(rows, progress), promises, solving, looks=looks
    )
    if not fields:
        return found
    fit, summary = fit_open_fields(engine, found.fit, given, fields, max_error, progress)
    covered = found.summary.fields.keys() - summary.fields.keys()  # by an open field's own figures
    measured = {name: own for name, own in found.evaluation.fields.items() if name not in covered}
    records = {name: own for name, own in found.evaluation.records.items() if name not in covered}
    evaluation = replace(found.evaluation, rows=len(given.rows), fields=measured, records=records)
    return Fitting(fit, summary, replace(evaluation, summary=summary))


def _within_context(examples: Examples, states: StateReader) -> Examples:
    """A fit answers only texts that it reads whole, so a longer one has nothing to teach it."""
    every, long = (*examples.rows, *examples.skipped), set()
    for row in every:
        with at_row(row.where):
            if not states.fits(row.text):
                long.add(row.text)
    if not long:
        return examples
    rows, skipped = (
        [row for row in own if row.text not in long] for own in (examples.rows, examples.skipped)
    )
    left = [row.where for row in every if row.text in long]
    if not rows:
        context = states.reader.engine.runtime.info.context
        raise ContextError(
            f"With the schema, every state is longer than the model's context of {context:,} tokens.",
            "Fit on shorter ones.",
        )
    note = (
        f"Rows left out for being longer than the context: {len(left):,}, such as {left[0]}. "
        "Such a text is read in windows, uncalibrated, and a field with a promise abstains on it."
    )
    return replace(examples, rows=rows, skipped=skipped, notes=[*examples.notes, note])


def plan_fit(
    examples: Examples, max_error: float | None, min_recall: MinRecall | None
) -> tuple[Examples, Schema, dict[str, Promise]]:
    """The labels that a fit can learn from, their questions, and each one's promise. It needs no model."""
    tags = {
        name: own for asked in {row.questions for row in examples.rows} for name, own in asked.tags.items()
    }
    fields = labelled_open_fields(examples)
    if isinstance(form := examples.rows[0].questions, Form):
        # An open field's promise covers its presence, whose head must not see the rows that test it.
        tests = {f: [r.text for r in open_rows(examples.rows, f, max_error) if not r.chosen] for f in fields}
        examples, schema = closed_examples(examples, form, {} if max_error is None else tests)
    else:
        schema = _one_schema(examples.rows)
    schema = schema.with_tags(tags)
    promises = field_promises(schema, max_error, min_recall)
    for name in (field.presence.name for field in fields if field.presence):
        promises[name] = replace(promises[name], max_error=None)
    for name, promise in promises.items():
        if promise.min_recall and not any(name in example.gold for example in examples.rows):
            raise SaysoError(
                joined(MIN_RECALL, f" names {show(name)}, which has no labels."), "Label it, or leave it out."
            )
    return examples, schema, promises


def fit_readings(
    states: StateReader,
    examples: Examples,
    readings: Mapping[str, FieldReadings],
    promises: Mapping[str, Promise] | None = None,
    solving: Progress | None = None,
    *,
    test_texts: Container[str] | None = None,
    looks: Mapping[str, Look] | None = None,
) -> Fitting:
    """All of a fit that follows reading its examples.

    `test_texts` fixes the texts that promises are tested on. A question in `looks` gets that test, or no promise.
    """
    schema, engine, promises, looks = states.schema, states.reader.engine, promises or {}, looks or {}
    familiarity, unfamiliar = describe_texts(states, examples.rows, readings)
    fields, summaries, scored, steps = {}, {}, {}, 0

    def step(limit: int, count: int = 1) -> None:
        nonlocal steps
        steps = min(steps + count, limit)
        if solving is not None:
            solving(steps, _STEPS * len(schema))

    step(0)
    for number, (name, question) in enumerate(schema.items(), 1):
        if rows := field_rows(examples.rows, name, question):
            promise, tests = promises.get(name, Promise()), () if name in looks else test_texts
            if name in looks and (passed := fit_look(states, looks[name], readings, name, promise)):
                rows, data, found = passed
            else:
                data, held_out = field_data(states, rows, readings, name, unfamiliar), None
                if tests is not None:
                    held_out = np.isin(data.groups, data.groups[[row.text in tests for row in rows]])
                found = fit_field(data, promise, held_out, partial(step, _STEPS * number - 1))
            fields[name] = found.fitted(states.layers)
            measured = measure_field(found, data, question)
            summaries[name] = summarise_field(found, data, question, promise, measured, fields[name].layers)
            scored[name] = score_outcomes(name, [rows[i] for i in measured.rows], measured.after, True)
        step(_STEPS * number, _STEPS)
    max_error = next((promise.max_error for promise in promises.values()), None)
    chosen = sum(row.chosen for row in examples.rows)
    summary = FitSummary(summaries, max_error, [*examples.notes, *_notes(examples.rows)], chosen)
    trained = states.reader.traits.temperatures is not None  # such an encoder can answer a changed question
    fit = Fit(
        Base.of(engine),
        states.fields,
        states.prompt,
        states.isolate,
        {name: tuple(o.value for o in canonical_options(question)) for name, question in schema.items()},
        fields,
        summary.to_dict(),
        lenient=trained,
        inputs=examples.inputs,
        columns=examples.columns,
        seen=frozenset(text_digest(row.text) for row in examples.rows),
        familiarity=familiarity,
    )
    evaluation = Evaluation(
        f"{engine.checkpoint.name}, fitted",
        len(examples.rows),
        {name: figures for name, (figures, _) in scored.items()},
        ["Each figure is cross-validated or, under a promise, from the rows that tested it.", *summary.notes],
        {name: record for name, (_, record) in scored.items()},
        summary=summary,
    )
    return Fitting(fit, summary, evaluation)


def fit_look(
    states: StateReader, look: Look, readings: Mapping[str, FieldReadings], name: str, promise: Promise
) -> tuple[list[Example], FieldData, FieldFit] | None:
    """The look's labelled rows, their arrays and the fit, if the promise passes. No other row plays a part."""
    everything, tests = [*look.taught, *look.tested], {row.text for row in look.tested}
    labelled = field_rows(everything, name, states.schema[name])
    rows = labelled + [row for row in look.tested if name not in row.gold]
    data = field_data(states, rows, readings, name, describe_texts(states, everything, readings)[1])
    held = np.isin(data.groups, data.groups[[row.text in tests for row in rows]])
    found = None if held.all() else fit_and_test(data, held, replace(promise, risk=look.risk))
    if found is None or found.threshold == NEVER:
        return None
    return labelled, data.take(np.arange(len(labelled))), found


def describe_texts(
    states: StateReader, rows: Sequence[Example], readings: Mapping[str, FieldReadings]
) -> tuple[Familiarity | None, set[bytes]]:
    """Also the `text_digest`s of the texts that are unlike the others."""
    texts = dict(sorted(((text_digest(row.text), row.text) for row in rows), reverse=True))
    keys, drawn = sorted(texts), {text_digest(row.text) for row in rows if not row.chosen}
    if len(keys) < MIN_TEXTS:
        return None, set()
    # An encoder that reads isolated questions sees a state anew with each, so it has no one view of it.
    first, *others = readings[texts[keys[0]]].values()
    if not all(np.array_equal(first.mean, other.mean) for other in others):
        return None, set()
    layers, chosen = states.familiarity_layers, np.array([key not in drawn for key in keys])
    means = states.means((readings[texts[key]] for key in keys), layers)
    found, unlike = estimate_familiarity(layers, means, states.other_means, chosen)
    return found, {key for key, flag in zip(keys, unlike, strict=True) if flag}


def _notes(rows: Sequence[Example]) -> list[str]:
    notes, texts = [], [folded(row.text) for row in rows]
    if copies := len(rows) - len(set(texts)):
        notes.append(f"Rows that repeat another's text: {copies:,}. They add no weight.")
    first: dict[tuple[str, str], Example] = {}
    clashes = [
        f"{show(name)} at {other.where} and {row.where}"
        for text, row in zip(texts, rows, strict=True)
        for name, label in row.gold.items()
        if (other := first.setdefault((text, name), row)).gold[name] != label
    ]
    if clashes:
        notes.append(f"Labels that differ for one text: {len(clashes):,}, such as {clashes[0]}. Each counts.")
    if chosen := sum(row.chosen for row in rows):
        notes.append(
            f"Rows that were chosen, and not drawn at random: {chosen:,}. They teach, but test no promise."
            + (" The figures are from them, and new texts may be easier." if chosen == len(rows) else "")
        )
    return notes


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
