"""Figures of merit, from one outcome per labelled answer."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

_Z = 1.959964  # a 95% interval
_BINS = 10
_FLOOR = 1e-15  # keeps the log loss finite

Interval = tuple[float, float]


@dataclass(frozen=True)
class Outcome:
    """An answer beside its label. Options are named by their text."""

    gold: str
    answer: str
    probability: float
    gold_probability: float
    distance: int | None = None  # levels between the two, on a scale
    abstained: bool = False

    @property
    def right(self) -> bool:
        return self.gold == self.answer


@dataclass(frozen=True)
class OptionFigures:
    """Intervals are Wilson's, at 95%. A share of nothing is None."""

    labels: int
    answers: int
    precision: float | None
    precision_interval: Interval | None
    recall: float | None
    recall_interval: Interval | None
    found: float | None
    """The share of its labels that got this answer or an abstention, and so did not slip through."""


@dataclass(frozen=True)
class Figures:
    """How good one field's answers are. Each is None if there are no rows. An abstention counts by its value."""

    rows: int
    accuracy: float | None = None
    accuracy_interval: Interval | None = None
    """Wilson's 95% interval."""
    commonest_accuracy: float | None = None
    """The accuracy of always giving the commonest label."""
    macro_f1: float | None = None
    log_loss: float | None = None
    calibration_error: float | None = None
    """The mean gap between an answer's probability and its accuracy, in ten bins of equal width."""
    mean_error: float | None = None
    """How many levels an answer is off. Only a scale has it."""
    answered: float | None = None
    """The share that was not abstained on."""
    answered_error: float | None = None
    """The share of those that was wrong."""
    options: Mapping[str, OptionFigures] = field(default_factory=dict)
    """By their text, for those that were a label or an answer."""

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "Figures":
        def paired(stored: Mapping[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}

        options = {name: OptionFigures(**paired(stored)) for name, stored in data.get("options", {}).items()}
        return Figures(**paired({**data, "options": options}))


class Bin(NamedTuple):
    probability: float
    accuracy: float
    rows: int


def figures(outcomes: Sequence[Outcome], order: Iterable[str] = ()) -> Figures:
    """`order` is that of the options."""
    if not (rows := len(outcomes)):
        return Figures(0)
    gold, given = Counter(o.gold for o in outcomes), Counter(o.answer for o in outcomes)
    hits = Counter(o.gold for o in outcomes if o.right)
    distances = [o.distance for o in outcomes if o.distance is not None]
    answered = [o for o in outcomes if not o.abstained]
    caught = Counter(o.gold for o in outcomes if o.right or o.abstained)
    options = {
        name: OptionFigures(
            gold[name],
            given[name],
            *share(hits[name], given[name]),
            *share(hits[name], gold[name]),
            share(caught[name], gold[name])[0],
        )
        for name in (*order, *gold, *given)
        if gold[name] or given[name]
    }
    return Figures(
        rows=rows,
        accuracy=hits.total() / rows,
        accuracy_interval=wilson(hits.total(), rows),
        commonest_accuracy=max(gold.values()) / rows,
        macro_f1=float(np.mean([2 * hits[label] / both for label, both in (gold + given).items()])),
        log_loss=sum(-math.log(max(o.gold_probability, _FLOOR)) for o in outcomes) / rows,
        calibration_error=sum(abs(b.probability - b.accuracy) * b.rows for b in reliability(outcomes)) / rows,
        mean_error=sum(distances) / len(distances) if distances else None,
        answered=len(answered) / rows,
        answered_error=sum(not o.right for o in answered) / len(answered) if answered else None,
        options=options,
    )


def share(hits: int, rows: int) -> tuple[float | None, Interval | None]:
    return (hits / rows, wilson(hits, rows)) if rows else (None, None)


def wilson(hits: int, rows: int) -> Interval:
    middle = (hits + _Z**2 / 2) / (rows + _Z**2)
    half = _Z * math.sqrt(hits * (rows - hits) / rows + _Z**2 / 4) / (rows + _Z**2)
    return 0.0 if hits == 0 else middle - half, 1.0 if hits == rows else middle + half


def reliability(outcomes: Sequence[Outcome]) -> list[Bin]:
    bins: dict[int, list[Outcome]] = {}
    for outcome in outcomes:
        bins.setdefault(min(int(outcome.probability * _BINS), _BINS - 1), []).append(outcome)
    return [
        Bin(sum(o.probability for o in held) / len(held), sum(o.right for o in held) / len(held), len(held))
        for _, held in sorted(bins.items())
    ]


def error_by_coverage(outcomes: Sequence[Outcome]) -> list[tuple[float, float]]:
    """For each possible threshold, from the highest: the share answered, and the error among those."""
    ranked = sorted(outcomes, key=lambda outcome: -outcome.probability)
    points, wrong = {}, 0
    for count, outcome in enumerate(ranked, 1):
        wrong += not outcome.right
        points[outcome.probability] = count / len(ranked), wrong / count  # no threshold parts a tie
    return list(points.values())
