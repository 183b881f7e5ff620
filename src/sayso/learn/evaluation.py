"""How a model does on labelled examples."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from sayso.decide.answers import Answer
from sayso.decide.decider import Decider, DecideSettings
from sayso.extract.extractor import Extractor
from sayso.extract.fields import Closed, Field, Record, Union
from sayso.extract.logic import TRUE
from sayso.extract.results import Extracted
from sayso.learn.examples import Example, Examples, FormExamples, Progress, run_examples
from sayso.learn.field_evaluation import (
    FieldEvaluation,
    FieldRecord,
    MatchEvaluation,
    match_field,
    score_field,
)
from sayso.schema import Schema

_Scored = dict[str, tuple[FieldEvaluation | MatchEvaluation, FieldRecord | None]]


@dataclass(frozen=True)
class Evaluation:
    """Figures for each field that had labels. Index it by a field's name."""

    model: str
    rows: int
    fields: Mapping[str, FieldEvaluation | MatchEvaluation]
    notes: Sequence[str]
    _records: Mapping[str, FieldRecord] = field(repr=False)

    def __getitem__(self, name: str) -> FieldEvaluation | MatchEvaluation:
        return self.fields[name]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data."""
        fields = {name: asdict(found) for name, found in self.fields.items()}
        return {"model": self.model, "rows": self.rows, "fields": fields, "notes": list(self.notes)}

    def to_html(self) -> str:
        """A report with plots, as one page that needs no other file."""
        from sayso.learn.report import render_report

        return render_report(self.model, self.rows, self.notes, self.fields, self._records)


def evaluate(
    decider: Decider,
    examples: Examples | FormExamples,
    settings: DecideSettings,
    max_tokens: int,
    progress: Progress | None,
) -> Evaluation:
    notes = list(examples.notes)
    if isinstance(examples, FormExamples):
        scored, cuts = _extract_all(Extractor(decider), examples, settings, max_tokens, progress)
        notes += examples.form.notices
    else:
        scored, cuts = _decide_all(decider, examples, settings, progress)
    if cut := sum(tokens > 0 for tokens in cuts):
        notes.append(f"States that were cut to fit the context: {cut:,}.")
    fitted = ", fitted" if decider.fit is not None and settings.calibrated else ""
    fields = {name: figures for name, (figures, _) in scored.items()}
    records = {name: record for name, (_, record) in scored.items() if record is not None}
    return Evaluation(decider.engine.checkpoint.name + fitted, len(cuts), fields, notes, records)


def _decide_all(
    decider: Decider, examples: Examples, settings: DecideSettings, progress: Progress | None
) -> tuple[_Scored, list[int]]:
    """Each field's figures, and the tokens that were cut from each row."""
    distinct = list({(row.text, row.schema): row for row in reversed(examples.rows)}.values())[::-1]
    decided = run_examples(
        decider.engine, distinct, lambda e: decider.job(e.text, e.schema, settings), progress
    )
    decisions = {(e.text, e.schema): decision for e, decision in zip(distinct, decided, strict=True)}
    by_field: dict[str, list[tuple[Example, Answer]]] = {name: [] for e in distinct for name in e.schema}
    for row in examples.rows:
        for name in row.gold:
            by_field[name].append((row, decisions[row.text, row.schema][name]))
    scored: _Scored = {name: score_field(name, answers) for name, answers in by_field.items() if answers}
    return scored, [decisions[row.text, row.schema].tokens_cut for row in examples.rows]


def _extract_all(
    extractor: Extractor,
    examples: FormExamples,
    settings: DecideSettings,
    max_tokens: int,
    progress: Progress | None,
) -> tuple[_Scored, list[int]]:
    """A closed field that is always there gets every figure. The others are scored by exact match."""
    form, rows = examples.form, examples.rows
    distinct = list({row.text: row for row in reversed(rows)}.values())[::-1]
    extracted = run_examples(
        extractor.engine,
        distinct,
        lambda e: extractor.job(e.text, form, settings, max_tokens),
        progress,
        most=16,
    )
    extractions = {row.text: extraction for row, extraction in zip(distinct, extracted, strict=True)}
    scored: _Scored = {}
    for name, fields in form.named.items():
        answers = [(row, extractions[row.text].answers.get(name)) for row in rows if name in row.gold]
        first = fields[0]
        if answers and isinstance(first, Closed) and first.reached is TRUE and not first.presence:
            schema = Schema({name: first.variable.question})
            pairs = [(Example(row.where, row.text, row.gold, schema), _answer(a)) for row, a in answers]
            scored[name] = score_field(name, pairs)
        elif answers:
            scored[name] = match_field(name, [(row, _compared(fields, a)) for row, a in answers]), None
    return scored, [extractions[row.text].tokens_cut for row in rows]


def _answer(extracted: Extracted | None) -> Answer:
    assert extracted is not None and extracted.probabilities is not None
    return Answer(extracted.value, extracted.probabilities, extracted.calibrated, extracted.abstained)


def _compared(fields: Sequence[Field], extracted: Extracted | None) -> Any:
    """An object's fields are scored one by one, so for itself it only counts that it is there."""
    value = None if extracted is None else extracted.value
    return True if isinstance(value, dict) and any(isinstance(f, Record | Union) for f in fields) else value
