"""Figures of merit, from one outcome per labelled answer."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_Z = 1.959964  # a 95% interval
_BINS = 10
_FLOOR = 1e-15  # keeps the log loss finite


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
class Figures:
    """How good one field's answers are. Abstentions count by their value, except in the last two."""

    rows: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    """Wilson's 95% interval."""
    commonest_accuracy: float
    """The accuracy of always giving the commonest label."""
    macro_f1: float
    log_loss: float
    calibration_error: float
    """The mean gap between an answer's probability and its accuracy, in ten bins of equal width."""
    mean_error: float | None
    """How many levels an answer is off. Only a scale has it."""
    answered: float
    """The share that was not abstained on."""
    answered_error: float | None


class Bin(NamedTuple):
    probability: float
    accuracy: float
    rows: int


def figures(outcomes: Sequence[Outcome]) -> Figures:
    rows = len(outcomes)
    gold, given = Counter(o.gold for o in outcomes), Counter(o.answer for o in outcomes)
    hits = Counter(o.gold for o in outcomes if o.right)
    distances = [o.distance for o in outcomes if o.distance is not None]
    answered = [o for o in outcomes if not o.abstained]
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
    )


def wilson(hits: int, rows: int) -> tuple[float, float]:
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
