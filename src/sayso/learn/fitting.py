"""From labelled examples to a fit: run each state once, then estimate each field."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from sayso.decide.fit import Base, Fit, FittedField, question_key
from sayso.decide.head import field_features
from sayso.decide.prompt import canonical_options
from sayso.decide.reading import Probe, Reading, read_state
from sayso.decide.routes import head_plan, new_prompt
from sayso.decide.states import state_tokens
from sayso.errors import ContextError, SaysoError
from sayso.learn.examples import Example, Examples, located
from sayso.learn.field import fit_field
from sayso.learn.heads import Labelled
from sayso.learn.labels import folded
from sayso.learn.running import Progress, run_examples
from sayso.learn.summary import FitSummary, summarise_field
from sayso.runtime.engine import Engine
from sayso.runtime.tree import ints
from sayso.schema import Question, Schema
from sayso.schema.messages import show

MAX_STATES = 10_000  # the regression's time grows with the cube of this
MAX_BYTES = 8 << 30

_DEPTHS = (0.1, 0.6, 0.75, 1.0)  # of the layers that heads read; all but the last allow an early stop


def fit_examples(
    engine: Engine,
    examples: Examples,
    max_error: float | None = None,
    isolate: bool = False,
    progress: Progress | None = None,
) -> Fit:
    check_max_error(max_error)
    schema = _one_schema(examples.rows)
    prompt = new_prompt(engine, schema, isolate)
    layers = head_layers(engine.runtime.info.layers)
    probe = Probe(head_plan(engine, prompt), layers)
    # Sorted, so that the order of the rows changes nothing, not even which of them share a pass.
    distinct = sorted({e.text: e for e in reversed(examples.rows)}.values(), key=lambda e: e.text)
    _check_size(engine, distinct, probe, schema)
    read = run_examples(engine, distinct, lambda e: read_state(engine, [probe], e.text), progress)
    readings = {example.text: found.readings[0] for example, found in zip(distinct, read, strict=True)}

    fields, summaries = {}, {}
    for index, name in enumerate(branch.name for branch in prompt.branches):
        if any(name in example.gold for example in examples.rows):
            data = field_data(examples.rows, readings, name, schema[name], index)
            found = fit_field(data, max_error)
            used = layers[: found.estimate.blocks // 2]
            fields[name] = FittedField(found.estimate.head, used, found.threshold)
            summaries[name] = summarise_field(found, data, schema[name], used)
    notes = list(examples.notes)
    if copies := len(examples.rows) - len({folded(text) for text in readings}):
        notes.append(f"Rows that repeat another's text: {copies:,}. They add no weight.")
    summary = FitSummary({name: summaries[name] for name in schema if name in summaries}, max_error, notes)
    checkpoint = engine.checkpoint
    base = Base(checkpoint.name, checkpoint.revision, checkpoint.fingerprint, engine.runtime.info.precision)
    values = {name: tuple(o.value for o in canonical_options(question)) for name, question in schema.items()}
    return Fit(base, schema, prompt, bool(isolate), values, fields, summary.to_dict())


def check_max_error(max_error: object) -> None:
    if max_error is not None and not (isinstance(max_error, float) and 1e-6 <= max_error < 1):
        raise SaysoError(
            f"max_error must be a share between 0 and 1, such as 0.05 for 5%, not {show(max_error)}."
        )


def head_layers(layers: int) -> tuple[int, ...]:
    return tuple(sorted({max(1, round(layers * depth)) for depth in _DEPTHS}))


def field_data(
    examples: Sequence[Example], readings: Mapping[str, Reading], name: str, question: Question, index: int
) -> Labelled:
    """One row per distinct state and label. A hash of the text shuffles them, blind to labels and order."""
    positions = {option.value: i for i, option in enumerate(canonical_options(question))}
    texts: dict[tuple[bytes, int], str] = {}
    for example in sorted(examples, key=lambda example: example.text):
        if name in example.gold:
            group = hashlib.sha256(folded(example.text).encode()).digest()
            texts.setdefault((group, positions[example.gold[name]]), example.text)
    keys = sorted(texts)
    groups = {group: number for number, group in enumerate(dict(keys))}
    rows = [readings[texts[key]] for key in keys]
    layers = list(range(len(rows[0].mean)))
    return Labelled(
        np.stack([row.scores[index] for row in rows]),
        np.stack([field_features(row, index, layers) for row in rows]),
        ints([label for _, label in keys]),
        ints([groups[group] for group, _ in keys]),
        question.ordered,
        early=2 * (len(layers) - 1),
    )


def _one_schema(examples: Sequence[Example]) -> Schema:
    """Every question that the rows ask. A name must mean the same question in all of them."""
    questions: dict[str, tuple[Question, str]] = {}
    for schema, example in {example.schema: example for example in examples}.items():
        for name, question in schema.items():
            first, where = questions.setdefault(name, (question, example.where))
            if question_key(name, first) != question_key(name, question):
                raise SaysoError(
                    f"Field {show(name)} is one question at {where} and another at {example.where}. "
                    "A fit learns fixed questions: give them different names, or leave some rows out."
                )
    return Schema({name: question for name, (question, _) in questions.items()})


def _check_size(engine: Engine, examples: Sequence[Example], probe: Probe, schema: Schema) -> None:
    """Refuse now what would fail after minutes of work."""
    info = engine.runtime.info
    states = 4 * len(probe.layers) * info.width * (len(schema) + 5)  # estimating makes copies
    scores = 80 * max(len(q.options) for q in schema.values()) + 8 * sum(
        len(q.options) for q in schema.values()
    )
    if len(examples) > (most := min(MAX_STATES, MAX_BYTES // (states + scores))):
        raise SaysoError(
            f"There are {len(examples):,} distinct states, and a fit of this schema takes at most {most:,}. "
            "Fit on a random sample of them."
        )
    for example in examples:
        try:
            state_tokens(engine.tokenizer, example.text, info.context, probe.plan.length, truncate=False)
        except SaysoError as error:
            cause, hint, _ = str(error).partition(" Shorten it, or")
            fault = ContextError(f"{cause} Shorten it or leave it out.") if hint else error
            raise located(fault, example.where) from None
