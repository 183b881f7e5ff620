"""One field's answers beside its labels: every figure for a closed field, and exact matches for any other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sayso.decide.answers import Answer, option_texts
from sayso.learn.examples import Example
from sayso.learn.metrics import Figures, Interval, OptionFigures, Outcome, figures, share
from sayso.schema import Question, Schema, Tags, Value
from sayso.schema.jsonschema.validation import is_valid

_MISTAKES = 10


@dataclass(frozen=True)
class Mistake:
    where: str
    state: str
    gold: Value
    value: Value
    probability: float


@dataclass(frozen=True, kw_only=True)
class FieldEvaluation(Figures):
    calibrated: bool
    """Whether every answer was."""
    mistakes: Sequence[Mistake]
    """The ten most confident."""


@dataclass(frozen=True)
class FieldRecord:
    """What the report's plots are drawn from."""

    examples: Sequence[Example]
    outcomes: Sequence[Outcome]  # one for each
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
    accuracy: float | None
    accuracy_interval: Interval | None
    """Wilson's 95% interval."""
    absent: int
    """The rows whose label says that the field is absent."""
    invented: int
    """Those of them that were given a value."""
    missed: int
    """The other rows that were given none."""
    mistakes: Sequence[Mismatch]
    """The first ten."""
    answered: float | None
    """The share that was not abstained on."""
    answered_error: float | None
    """The share of those that was wrong."""


@dataclass(frozen=True)
class TagsEvaluation(MatchEvaluation):
    """Its `accuracy` is that of the whole list."""

    macro_f1: float | None
    options: Mapping[str, OptionFigures]
    """How well each is found, by its text."""
    parts: Mapping[str, FieldEvaluation]
    """Every figure for each option's yes/no question, by its name, such as topics["price"]."""


def score_tags(
    name: str, tags: Tags, answers: Sequence[tuple[Example, Mapping[str, Answer]]]
) -> tuple[TagsEvaluation, dict[str, FieldRecord]]:
    """Labels and answers are both by question. An option that a row has no label for does not count there."""
    names, texts = tags.names(name), option_names(tags)
    scored = {
        own: score_field(own, [(row, given[own]) for row, given in answers if own in row.gold])
        for own in names.values()
    }
    lists = [
        (
            replace(row, gold={name: [option for option, own in names.items() if row.gold.get(own)]}),
            [option for option, own in names.items() if own in row.gold and given[own].value],
            any(given[own].abstained for own in names.values()),
        )
        for row, given in answers
    ]
    yeses = {texts[option]: scored[own][0].options.get("true") for option, own in names.items()}
    options = {text: found for text, found in yeses.items() if found}
    f1s = [2 * (o.recall or 0) * o.labels / (o.labels + o.answers) for o in options.values()]
    evaluation = TagsEvaluation(
        **vars(match_field(name, lists)),
        macro_f1=sum(f1s) / len(f1s) if f1s else None,
        options=options,
        parts={own: found for own, (found, _) in scored.items()},
    )
    return evaluation, {own: record for own, (_, record) in scored.items()}


def is_match(value: Any, label: Any) -> bool:
    return is_valid(value, {"const": label})


def match_field(name: str, answers: Sequence[tuple[Example, Any, bool]]) -> MatchEvaluation:
    """Each row comes with its value, and whether that was abstained on."""
    pairs = [
        Mismatch(example.where, example.text, example.gold[name], value) for example, value, _ in answers
    ]
    answered = [is_match(value, example.gold[name]) for example, value, unsure in answers if not unsure]
    wrong = [pair for pair in pairs if not is_match(pair.value, pair.gold)]
    return MatchEvaluation(
        len(pairs),
        *share(len(pairs) - len(wrong), len(pairs)),
        absent=sum(pair.gold is None for pair in pairs),
        invented=sum(pair.gold is None for pair in wrong),
        missed=sum(pair.value is None for pair in wrong),
        mistakes=wrong[:_MISTAKES],
        answered=share(len(answered), len(pairs))[0],
        answered_error=share(answered.count(False), len(answered))[0],
    )


def score_field(name: str, answers: Sequence[tuple[Example, Answer]]) -> tuple[FieldEvaluation, FieldRecord]:
    texts, outcomes = _option_names([example for example, _ in answers], name), []
    for example, answer in answers:
        gold, text, values = example.gold[name], texts[example.schema], list(texts[example.schema])
        ordered = example.schema[name].ordered
        distance = abs(values.index(gold) - values.index(answer.value)) if ordered else None
        probabilities = answer.probability, answer.probabilities[gold]
        outcomes.append(Outcome(text[gold], text[answer.value], *probabilities, distance, answer.abstained))
    calibrated = all(answer.calibrated for _, answer in answers)
    return score_outcomes(name, [example for example, _ in answers], outcomes, calibrated)


def score_outcomes(
    name: str, examples: Sequence[Example], outcomes: Sequence[Outcome], calibrated: bool
) -> tuple[FieldEvaluation, FieldRecord]:
    texts = _option_names(examples, name)
    options = list(dict.fromkeys(text for known in texts.values() for text in known.values()))
    wrong = [pair for pair in zip(outcomes, examples, strict=True) if not pair[0].right]
    worst = sorted(wrong, key=lambda pair: -pair[0].probability)[:_MISTAKES]

    def mistake(outcome: Outcome, row: Example) -> Mistake:
        value = next(value for value, text in texts[row.schema].items() if text == outcome.answer)
        return Mistake(row.where, row.text, row.gold[name], value, outcome.probability)

    mistakes = [mistake(*pair) for pair in worst]
    evaluation = FieldEvaluation(**vars(figures(outcomes, options)), calibrated=calibrated, mistakes=mistakes)
    return evaluation, FieldRecord(examples, outcomes, options, [outcome for outcome, _ in worst])


def option_names(question: Question) -> dict[Value, str]:
    """Each option's text in figures, by its value and in the schema's order."""
    texts = option_texts([option.shown for option in question.options])
    return {option.value: text for option, text in zip(question.options, texts, strict=True)}


def _option_names(examples: Sequence[Example], name: str) -> dict[Schema, dict[Value, str]]:
    return {schema: option_names(schema[name]) for schema in dict.fromkeys(row.schema for row in examples)}
