"""How a model does on labelled examples."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from sayso.decide.answers import Answer, Decision
from sayso.decide.decider import Decider, Settings
from sayso.learn.examples import Example, Examples
from sayso.learn.labels import option_text
from sayso.learn.metrics import Figures, Outcome, figures
from sayso.learn.running import Progress, run_examples
from sayso.runtime.driver import Job
from sayso.schema import Question, Value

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
    fields: Mapping[str, FieldEvaluation]
    notes: Sequence[str]
    _records: Mapping[str, FieldRecord] = field(repr=False)

    def __getitem__(self, name: str) -> FieldEvaluation:
        return self.fields[name]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data."""
        fields = {name: asdict(found) for name, found in self.fields.items()}
        return {"model": self.model, "rows": self.rows, "fields": fields, "notes": list(self.notes)}

    def to_html(self) -> str:
        """A report with plots, as one page that needs no other file."""
        from sayso.learn.report import render_report

        return render_report(self, self._records)


def evaluate_examples(
    decider: Decider, examples: Examples, settings: Settings, progress: Progress | None = None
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
    notes = list(examples.notes)
    if cut := sum(decisions[e.text, e.schema].tokens_cut > 0 for e in examples.rows):
        notes.append(f"States that were cut to fit the context: {cut:,}.")
    fitted = decider.fit is not None and settings.calibrated
    return Evaluation(
        decider.engine.checkpoint.name + ", fitted" * fitted,
        len(examples.rows),
        {name: pair[0] for name, pair in found.items()},
        notes,
        {name: pair[1] for name, pair in found.items()},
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
