"""How a model does on labelled examples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from sayso.decide.answers import Answer
from sayso.decide.decider import Decider, DecideSettings
from sayso.extract.extractor import Extractor
from sayso.extract.fields import Closed, Field, Record, Union
from sayso.extract.form import Form
from sayso.extract.logic import TRUE
from sayso.extract.results import Extracted
from sayso.learn.examples import Example, Examples, Progress, run_examples
from sayso.learn.field_evaluation import (
    FieldEvaluation,
    FieldRecord,
    MatchEvaluation,
    match_field,
    score_field,
)
from sayso.runtime.driver import Job
from sayso.schema import Schema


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
    decider: Decider, examples: Examples, settings: DecideSettings, max_tokens: int, progress: Progress | None
) -> Evaluation:
    rows, notes = examples.rows, list(examples.notes)

    def answer_all(job: Callable[[Example], Job[Any]], **limits: int) -> list[tuple[Example, Any]]:
        """Each row with its decision or extraction. A repeated row runs once."""
        distinct = list({(row.text, row.questions): row for row in reversed(rows)}.values())[::-1]
        results = run_examples(decider.engine, distinct, job, progress, **limits)
        found = {(row.text, row.questions): result for row, result in zip(distinct, results, strict=True)}
        return [(row, found[row.text, row.questions]) for row in rows]

    if isinstance(form := rows[0].questions, Form):
        extractor, names = Extractor(decider), list(form.named)
        results = answer_all(lambda row: extractor.job(row.text, form, settings, max_tokens), most=16)
        notes += form.notices
    else:
        results = answer_all(lambda row: decider.job(row.text, row.schema, settings))
        names = [name for schema in dict.fromkeys(row.schema for row in rows) for name in schema]
    if cut := sum(result.tokens_cut > 0 for _, result in results):
        notes.append(f"States that were cut to fit the context: {cut:,}.")
    fields: dict[str, FieldEvaluation | MatchEvaluation] = {}
    records = {}
    for name in dict.fromkeys(names):
        answers = [(row, result.answers.get(name)) for row, result in results if name in row.gold]
        if answers and not isinstance(form, Form):
            fields[name], records[name] = score_field(name, answers)
        elif answers and isinstance(form, Form):
            first, *_ = same = form.named[name]
            # A closed field that is always there gets every figure. The others are scored by exact match.
            if isinstance(first, Closed) and first.reached is TRUE and not first.presence:
                schema = Schema({name: first.variable.question})
                pairs = [(replace(row, questions=schema), _answer(found)) for row, found in answers]
                fields[name], records[name] = score_field(name, pairs)
            else:
                fields[name] = match_field(name, [(row, _compared(same, found)) for row, found in answers])
    fitted = ", fitted" if decider.fit is not None and settings.calibrated else ""
    return Evaluation(decider.engine.checkpoint.name + fitted, len(rows), fields, notes, records)


def _answer(extracted: Extracted | None) -> Answer:
    assert extracted is not None and extracted.probabilities is not None
    return Answer(extracted.value, extracted.probabilities, extracted.calibrated, extracted.abstained)


def _compared(fields: Sequence[Field], extracted: Extracted | None) -> Any:
    """An object's fields are scored one by one, so for itself it only counts that it is there."""
    value = None if extracted is None else extracted.value
    return True if isinstance(value, dict) and any(isinstance(f, Record | Union) for f in fields) else value
