"""One field's answers beside its labels: every figure for a closed field, and exact matches for any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sayso.decide.answers import Answer, option_texts
from sayso.learn.examples import Example
from sayso.learn.metrics import Figures, Outcome, figures, wilson
from sayso.schema import Question, Value
from sayso.schema.jsonschema.validation import is_valid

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
class Mismatch:
    where: str
    state: str
    gold: Any
    value: Any


@dataclass(frozen=True)
class MatchEvaluation:
    """For a field that is open, an array or optional. Case and spacing count; 2 and 2.0 are equal."""

    rows: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    """Wilson's 95% interval."""
    absent: int
    """The rows whose label says that the field is absent."""
    invented: int
    """Those of them that were given a value."""
    missed: int
    """The other rows that were given none."""
    mistakes: Sequence[Mismatch]
    """The first ten."""


def match_field(name: str, answers: Sequence[tuple[Example, Any]]) -> MatchEvaluation:
    pairs = [Mismatch(example.where, example.text, example.gold[name], value) for example, value in answers]
    wrong = [pair for pair in pairs if not is_valid(pair.value, {"const": pair.gold})]
    right = len(pairs) - len(wrong)
    return MatchEvaluation(
        rows=len(pairs),
        accuracy=right / len(pairs),
        accuracy_interval=wilson(right, len(pairs)),
        absent=sum(pair.gold is None for pair in pairs),
        invented=sum(pair.gold is None for pair in wrong),
        missed=sum(pair.value is None for pair in wrong),
        mistakes=wrong[:_MISTAKES],
    )


def score_field(name: str, answers: Sequence[tuple[Example, Answer]]) -> tuple[FieldEvaluation, FieldRecord]:
    texts = {schema: _texts(schema[name]) for schema in {example.schema: None for example, _ in answers}}
    outcomes = []
    for example, answer in answers:
        gold, text, values = example.gold[name], texts[example.schema], list(texts[example.schema])
        ordered = example.schema[name].ordered
        distance = abs(values.index(gold) - values.index(answer.value)) if ordered else None
        probabilities = answer.probability, answer.probabilities[gold]
        outcomes.append(Outcome(text[gold], text[answer.value], *probabilities, distance, answer.abstained))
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
    texts = option_texts([option.shown for option in question.options])
    return {option.value: text for option, text in zip(question.options, texts, strict=True)}
