"""How a model does on labelled examples."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from sayso.decide.answers import Answer, Decision
from sayso.decide.decider import Decider, DecideSettings
from sayso.errors import SaysoError
from sayso.extract import MAX_TOKENS
from sayso.extract.extractor import Extractor
from sayso.extract.fields import Closed, Field, Record, Union
from sayso.extract.logic import TRUE
from sayso.extract.results import Extracted, Extraction
from sayso.learn.examples import Example, Examples, located
from sayso.learn.form_examples import FormExamples
from sayso.learn.labels import option_text
from sayso.learn.matching import MatchEvaluation, match_field
from sayso.learn.metrics import Figures, Outcome, figures
from sayso.learn.running import Progress, run_examples
from sayso.runtime.driver import Job
from sayso.runtime.packing import run_packed
from sayso.schema import Question, Schema, Value

_MISTAKES = 10


@dataclass(frozen=True)
class Mistake:
    where: str
    state: str
    gold: Value
    value: Value
    probability: float


@dataclass(frozen=True)
class FieldEvaluation(Figures):
    calibrated: bool
    """Whether every answer was."""
    mistakes: Sequence[Mistake]
    """The ten most confident."""


@dataclass(frozen=True)
class FieldRecord:
    """What the report's plots are drawn from."""

    outcomes: Sequence[Outcome]
    options: Sequence[str]  # in the schema's order
    mistakes: Sequence[Outcome]  # those of the field's evaluation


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

        return render_report(self, self._records)


def evaluate(
    decider: Decider,
    examples: Examples | FormExamples,
    settings: DecideSettings,
    max_tokens: int,
    progress: Progress | None,
) -> Evaluation:
    if isinstance(examples, FormExamples):
        return evaluate_extracting(Extractor(decider), examples, settings, max_tokens, progress)
    return evaluate_examples(decider, examples, settings, progress)


def evaluate_examples(
    decider: Decider, examples: Examples, settings: DecideSettings, progress: Progress | None = None
) -> Evaluation:
    def job(example: Example) -> Job[Decision]:
        return decider.job(example.text, example.schema, settings)

    distinct = {(example.text, example.schema): example for example in reversed(examples.rows)}
    running = list(distinct.values())[::-1]
    decided = run_examples(decider.engine, running, job, progress)
    decisions = {(e.text, e.schema): decision for e, decision in zip(running, decided, strict=True)}
    by_field: dict[str, list[tuple[Example, Answer]]] = {name: [] for e in running for name in e.schema}
    for example in examples.rows:
        for name in example.gold:
            by_field[name].append((example, decisions[example.text, example.schema][name]))
    found = {name: _field(name, answers) for name, answers in by_field.items() if answers}
    cuts = [decisions[e.text, e.schema].tokens_cut for e in examples.rows]
    return _evaluation(decider, settings, found, cuts, examples.notes)


def evaluate_extracting(
    extractor: Extractor,
    examples: FormExamples,
    settings: DecideSettings,
    max_tokens: int = MAX_TOKENS,
    progress: Progress | None = None,
) -> Evaluation:
    """A closed field that is always there gets every figure. The others are scored by exact match."""
    form, rows = examples.form, examples.rows
    running = list({row.text: row for row in reversed(rows)}.values())[::-1]
    jobs = (extractor.job(row.text, form, settings, max_tokens) for row in running)
    extractions: dict[str, Extraction] = {}
    for row, task in zip(running, run_packed(extractor.engine.driver(), jobs, most=16), strict=True):
        try:
            extractions[row.text] = task.result()
        except SaysoError as error:
            raise located(error, row.where) from None
        if progress is not None:
            progress(len(extractions), len(running))
    found: dict[str, tuple[FieldEvaluation | MatchEvaluation, FieldRecord | None]] = {}
    for name, fields in form.named.items():
        answers = [(row, extractions[row.text].answers.get(name)) for row in rows if name in row.gold]
        first = fields[0]
        if answers and isinstance(first, Closed) and first.reached is TRUE and not first.presence:
            schema = Schema({name: first.variable.question})
            found[name] = _field(
                name, [(Example(r.where, r.text, schema, r.gold), _answer(a)) for r, a in answers]
            )
        elif answers:
            found[name] = match_field(name, [(row, _compared(fields, a)) for row, a in answers]), None
    cuts = [extractions[row.text].tokens_cut for row in rows]
    return _evaluation(extractor.decider, settings, found, cuts, [*examples.notes, *form.notices])


def _answer(extracted: Extracted | None) -> Answer:
    assert extracted is not None and extracted.probabilities is not None
    return Answer(extracted.value, extracted.probabilities, extracted.calibrated, extracted.abstained)


def _compared(fields: Sequence[Field], extracted: Extracted | None) -> Any:
    """An object's fields are scored one by one, so for itself it only counts that it is there."""
    value = None if extracted is None else extracted.value
    return True if isinstance(value, dict) and any(isinstance(f, Record | Union) for f in fields) else value


def _evaluation(
    decider: Decider,
    settings: DecideSettings,
    found: Mapping[str, tuple[FieldEvaluation | MatchEvaluation, FieldRecord | None]],
    cuts: Sequence[int],
    notes: Sequence[str],
) -> Evaluation:
    cut = sum(tokens > 0 for tokens in cuts)
    fitted = decider.fit is not None and settings.calibrated
    return Evaluation(
        decider.engine.checkpoint.name + ", fitted" * fitted,
        len(cuts),
        {name: figures for name, (figures, _) in found.items()},
        [*notes, *[f"States that were cut to fit the context: {cut:,}."] * (cut > 0)],
        {name: record for name, (_, record) in found.items() if record is not None},
    )


def _field(name: str, answers: Sequence[tuple[Example, Answer]]) -> tuple[FieldEvaluation, FieldRecord]:
    texts = {schema: _texts(schema[name]) for schema in {example.schema: None for example, _ in answers}}
    outcomes = []
    for example, answer in answers:
        gold, text, values = example.gold[name], texts[example.schema], list(texts[example.schema])
        ordered = example.schema[name].ordered
        distance = abs(values.index(gold) - values.index(answer.value)) if ordered else None
        odds = answer.probability, answer.probabilities[gold]
        outcomes.append(Outcome(text[gold], text[answer.value], *odds, distance, answer.abstained))
    wrong = [(outcome, *pair) for outcome, pair in zip(outcomes, answers, strict=True) if not outcome.right]
    worst = sorted(wrong, key=lambda found: -found[0].probability)[:_MISTAKES]
    evaluation = FieldEvaluation(
        **vars(figures(outcomes)),
        calibrated=all(answer.calibrated for _, answer in answers),
        mistakes=[Mistake(e.where, e.text, e.gold[name], a.value, a.probability) for _, e, a in worst],
    )
    options = list(dict.fromkeys(text for known in texts.values() for text in known.values()))
    return evaluation, FieldRecord(outcomes, options, [outcome for outcome, _, _ in worst])


def _texts(question: Question) -> dict[Value, str]:
    """A distinct name for each option: text is quoted only where it would pass for another option."""
    named = {option.value: option_text(option) for option in question.options}
    plain = {value: text if isinstance(text, str) else json.dumps(text) for value, text in named.items()}
    if len(set(plain.values())) == len(plain):
        return plain
    return {value: json.dumps(text, ensure_ascii=False) for value, text in named.items()}
