"""How a model does on labelled examples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from sayso.decide.answers import Answer
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.fit import Fit
from sayso.decide.windows import decide
from sayso.extract.calibration import fitted_names
from sayso.extract.extractor import Extractor
from sayso.extract.fields import Closed, Field, Labels, Record, Union
from sayso.extract.form import Form
from sayso.extract.logic import TRUE
from sayso.extract.results import Extracted
from sayso.extract.windows import extract
from sayso.learn.examples import Example, Examples, Progress, run_examples
from sayso.learn.field_evaluation import (
    FieldEvaluation,
    FieldRecord,
    MatchEvaluation,
    TagsEvaluation,
    match_field,
    score_field,
    score_tags,
)
from sayso.learn.form_labels import OptionList
from sayso.learn.trained_labels import read_trained_labels, untrained_labels
from sayso.messages import quantity
from sayso.notebook import Grid, Tabular
from sayso.runtime.driver import Job
from sayso.schema import Schema, Tags

if TYPE_CHECKING:  # measuring needs no SciPy
    from sayso.learn.summary import FitSummary


@dataclass(frozen=True)
class Evaluation(Tabular):
    """Figures for each field that had labels. Index it by a field's name."""

    model: str
    rows: int
    """Those that were measured."""
    fields: Mapping[str, FieldEvaluation | MatchEvaluation]
    notes: Sequence[str]
    records: Mapping[str, FieldRecord] = field(repr=False)
    seen: int = 0
    """The rows that were left out, since the model has learnt from their texts."""
    unfamiliar: int = 0
    """The measured rows that are unlike the fit's examples."""
    summary: "FitSummary | None" = field(default=None, repr=False)
    """In a fit's report on itself, how its promises went."""

    def __getitem__(self, name: str) -> FieldEvaluation | MatchEvaluation:
        return self.fields[name]

    @property
    def by_question(self) -> dict[str, FieldEvaluation | MatchEvaluation]:
        """The fields, where each `Tags` is followed by its options' yes/no questions."""
        found: dict[str, FieldEvaluation | MatchEvaluation] = {}
        for name, own in self.fields.items():
            found |= {name: own, **(own.parts if isinstance(own, TagsEvaluation) else {})}
        return found

    def _grid(self) -> Grid:
        more = "macro_f1", "log_loss", "calibration_error", "answered", "answered_error"
        rows = [
            [
                name,
                f.rows,
                f.accuracy,
                *(f.accuracy_interval or (None, None)),
                *(getattr(f, m, None) for m in more),
            ]
            for name, f in self.by_question.items()
        ]
        return Grid(("field", "rows", "accuracy", "accuracy_low", "accuracy_high", *more), rows, self.notes)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data."""
        fields = {name: asdict(found) for name, found in self.fields.items()}
        counts = {"rows": self.rows, "seen": self.seen, "unfamiliar": self.unfamiliar}
        return {"model": self.model, **counts, "fields": fields, "notes": list(self.notes)}

    def to_html(self) -> str:
        """A report with plots, as one page that needs no other file."""
        from sayso.learn.report import render_report

        return render_report(self.model, self.rows, self.notes, self.by_question, self.records, self.summary)


def evaluate(
    decider: Decider, examples: Examples, settings: DecideSettings, max_tokens: int, progress: Progress | None
) -> Evaluation:
    fit, form = decider.fit if settings.calibrated else None, examples.rows[0].questions
    rows, seen = _unseen(decider, fit, examples.rows)
    notes = [*examples.notes, *_notes(fit, rows, seen)]

    def answer_all(job: Callable[[Example], Job[Any]], **limits: int) -> list[tuple[Example, Any]]:
        """Each row with its decision or extraction. A repeated row runs once."""
        distinct = list({(row.text, row.questions): row for row in reversed(rows)}.values())[::-1]
        results = run_examples(decider.engine, distinct, job, progress, **limits)
        found = {(row.text, row.questions): result for row, result in zip(distinct, results, strict=True)}
        return [(row, found[row.text, row.questions]) for row in rows]

    if isinstance(form, Form):
        extractor, names = Extractor(decider), list(form.named)
        results = answer_all(lambda row: extract(extractor, row.text, form, settings, max_tokens), most=16)
        notes += form.notices
    else:
        results = answer_all(lambda row: decide(decider, row.text, row.schema, settings))
        names = [name for schema in dict.fromkeys(row.questions for row in examples.rows) for name in schema]
    if cut := sum(result.tokens_cut > 0 for _, result in results):
        notes.append(f"States that were cut to fit the context: {cut:,}.")
    if unfamiliar := sum(result.unfamiliar for _, result in results):
        notes.append(f"States unlike the fit's examples: {unfamiliar:,} of {len(rows):,}. Up to 5% is usual.")
    fields: dict[str, FieldEvaluation | MatchEvaluation] = {}
    records: dict[str, FieldRecord] = {}
    labelled = {name for row in examples.rows for name in row.gold}
    tags = {} if isinstance(form, Form) else _tags(examples.rows)
    labelled |= {name for name, own in tags.items() if not labelled.isdisjoint(own.names(name).values())}
    for name in filter(labelled.__contains__, dict.fromkeys(names)):
        if name in tags:
            asked = tags[name].names(name).values()
            decided = [
                (row, result.answers) for row, result in results if not row.gold.keys().isdisjoint(asked)
            ]
            fields[name], parts = score_tags(name, tags[name], decided)
            records |= parts
            continue
        answers = [(row, result.answers.get(name)) for row, result in results if name in row.gold]
        if not isinstance(form, Form):
            fields[name], records[name] = score_field(name, answers)
            continue
        first, *_ = same = form.named[name]
        # A closed field that is always there gets every figure. The others are scored by exact match.
        if isinstance(first, Closed) and first.reached is TRUE and not first.presence:
            schema = Schema({name: first.variable.question})
            pairs = [(replace(row, questions=schema), _answer(found)) for row, found in answers]
            fields[name], records[name] = score_field(name, pairs)
        elif isinstance(first, Labels) and first.reached is TRUE and not first.presence:
            fields[name], parts = score_tags(
                name, first.question, [_by_option(first, *pair) for pair in answers]
            )
            records |= parts
        else:
            compared = [
                (row, _compared(same, found, row.gold[name]), bool(found and found.abstained))
                for row, found in answers
            ]
            fields[name] = match_field(name, compared)
    model = decider.engine.checkpoint.name + (", fitted" if fit else "")
    return Evaluation(model, len(rows), fields, notes, records, seen, unfamiliar)


def _unseen(decider: Decider, fit: Fit | None, rows: Sequence[Example]) -> tuple[list[Example], int]:
    """The rows with only the labels that the model cannot have learnt by heart, and how many rows lost some."""
    trained = read_trained_labels(decider.engine.checkpoint)

    @cache
    def is_fitted(questions: Schema | Form) -> bool:
        if isinstance(questions, Form):
            return fit is not None and bool(fitted_names(fit, questions))
        asked = questions.questions
        return fit is not None and any(
            fit.match(name, question) in fit.fields for name, question in asked.items()
        )

    golds = [
        {} if fit and fit.has_seen(row.text) and is_fitted(row.questions) else untrained_labels(row, trained)
        for row in rows
    ]
    pairs = list(zip(rows, golds, strict=True))
    seen = sum(len(gold) < len(row.gold) for row, gold in pairs)
    return [replace(row, gold=gold) for row, gold in pairs if gold], seen


def _notes(fit: Fit | None, rows: Sequence[Example], seen: int) -> Iterator[str]:
    if seen:
        fix = " None is left: label others, or read the fit's own figures, which are cross-validated."
        yield f"Left out {quantity(seen, 'row')} that the model has learnt from.{'' if rows else fix}"
    if fit is not None and fit.seen is None:
        yield "This fit does not know which texts it saw. Any of them that are here flatter the figures."
    if chosen := sum(row.chosen for row in rows):
        yield f"Rows that were chosen, and not drawn at random: {chosen:,}. They show nothing about a promise."


def _answer(extracted: Extracted | None) -> Answer:
    assert extracted is not None and extracted.probabilities is not None
    return Answer(extracted.value, extracted.probabilities, extracted.calibrated, extracted.abstained)


def _tags(rows: Sequence[Example]) -> dict[str, Tags]:
    """Each `Tags` field, with every option that some row's own questions give it."""
    found: dict[str, Tags] = {}
    for schema in dict.fromkeys(row.questions for row in rows):
        for name, own in schema.tags.items():
            options = {option.value: option for option in (*found.get(name, own).options, *own.options)}
            found[name] = Tags(own.instructions, options.values())
    return found


def _by_option(field: Labels, row: Example, found: Extracted | None) -> tuple[Example, dict[str, Answer]]:
    """An extracted array's label and answer, as those of a `Tags` are."""
    assert found is not None and found.probabilities is not None
    names, chosen = field.question.names(field.name), found.value or ()
    label = row.gold[field.name]
    gold = {own: option in label for option, own in names.items() if option not in label.unlabelled}
    answers = {
        names[option]: Answer(
            option in chosen, {False: 1 - yes, True: yes}, found.calibrated, found.abstained
        )
        for option, yes in found.probabilities.items()
    }
    return replace(row, gold=gold, questions=Schema({field.name: field.question})), answers


def _compared(fields: Sequence[Field], extracted: Extracted | None, label: Any) -> Any:
    """An object's fields are scored one by one, so for itself it only counts that it is there."""
    value = None if extracted is None else extracted.value
    if isinstance(label, OptionList) and isinstance(value, list):
        return [option for option in value if option not in label.unlabelled]
    return True if isinstance(value, dict) and any(isinstance(f, Record | Union) for f in fields) else value
