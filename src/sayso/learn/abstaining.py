"""Picks the confidence above which answers keep an error promise, by Learn then Test.

The thresholds to try, and their order, come from the training rows alone. Each then gets an exact binomial
test on rows that played no part in the head, and the first failure ends the search. So the chance of
accepting any threshold whose true error is above `max_error` is at most `risk`, at any sample size.

An answer whose confidence is below 0 is never given.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, bdtrik

from sayso.arrays import Flags, Ints, Scores, ints
from sayso.learn.promise import RISK

_COVERAGES = np.arange(1, 41) / 40
_GRID = np.arange(100) / 100
USUAL_ERRORS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3)
_LIKELY = 0.7  # a chance of passing that is worth labelling for


@dataclass(frozen=True)
class Offer:
    """An estimate of what an error promise would take, and give, if answers stayed as good as they are."""

    max_error: float
    labels_needed: int | None
    """In all. None if no number would do."""
    answered: float
    """The share of states, with that many labels."""


def rows_to_pass(max_error: float, risk: float = RISK) -> int:
    """The fewest answers that can show the promise, if none of them is wrong."""
    return math.ceil(math.log(risk) / math.log1p(-max_error))


def errors_allowed(rows: Ints, max_error: float, risk: float = RISK) -> Ints:
    """The most that pass the test among so many answers; -1 if they are too few."""
    some = np.maximum(rows, 1)
    most = np.floor(np.nan_to_num(bdtrik(risk, some, max_error))).astype(np.int64)
    return ints(np.where(rows > 0, most - (bdtr(most, some, max_error) > risk), -1))


def held_out_count(rows: int, max_error: float, risk: float = RISK) -> int:
    """How many of `rows` to keep from the head for the test; 0 if they could not pass it."""
    count = max(min(2 * rows // 3, math.ceil(15 / max_error)), rows // 3)
    return count if count >= rows_to_pass(max_error, risk) else 0


def plan_thresholds(
    confidence: Scores, wrong: Flags, held_out: int, max_error: float, risk: float = RISK
) -> Scores:
    """The thresholds to test, in order, from cross-validated answers on the training rows.

    A test of the very surest answers fails for want of rows, and would end the search. So it starts at the
    threshold that looks likeliest to pass.
    """
    thresholds, shares, errors = _expected_errors(confidence, wrong, max_error)
    chances = _pass_chances(held_out, shares, errors, max_error, risk)
    planned = thresholds[int(np.argmax(chances >= 0.98 * chances.max())) :]
    if len(confidence) < len(_COVERAGES):  # so few rows leave wide gaps among the less sure answers
        planned = np.union1d(planned, _GRID[planned[0] > _GRID])[::-1]
    return np.asarray(planned)


def last_passing(
    thresholds: Scores, confidence: Scores, wrong: Flags, max_error: float, risk: float = RISK
) -> float | None:
    """The last threshold before the first that fails on these held-out answers."""
    passed = None
    for threshold in thresholds.tolist():
        answered = confidence >= threshold
        if not answered.any() or bdtr(int(wrong[answered].sum()), int(answered.sum()), max_error) > risk:
            break
        passed = threshold
    return passed


def offers(
    confidence: Scores,
    wrong: Flags,
    max_error: float,
    risk: float = RISK,
    labels: int | None = None,
    chosen: int = 0,
) -> list[Offer]:
    """For `max_error`, which `labels` rows failed, and then for looser ones. `chosen` of them cannot test."""
    labels = len(wrong) if labels is None else labels
    more = [rounded(growth * max(labels, 10)) for growth in np.geomspace(1.25, 1000, 40)]

    def offer(error: float, counts: list[int]) -> Offer:
        tests = ((min(held_out_count(rows, error, risk), rows - chosen), risk) for rows in counts)
        shares = zip(counts, likely_shares(confidence, wrong, error, tests), strict=True)
        return next((Offer(error, rows, share) for rows, share in shares if share), Offer(error, None, 0.0))

    return [offer(max_error, more), *(offer(e, [labels, *more]) for e in USUAL_ERRORS if e > max_error)]


def likely_shares(
    confidence: Scores,
    wrong: Flags,
    max_error: float,
    tests: Iterable[tuple[int, float]],
    odds: float = _LIKELY,
) -> Iterator[float]:
    """For each test, of so many rows at some risk: about what share it would answer, or 0 if its `odds` are worse."""
    _, shares, errors = _expected_errors(confidence, wrong, max_error)
    for rows, risk in tests:
        hopeful = rows and errors.min() < max_error
        if hopeful and (chances := _pass_chances(rows, shares, errors, max_error, risk)).max() >= odds:
            yield round(float(shares[chances >= min(odds, 0.5)].max()), 2)
        else:
            yield 0.0


def rounded(count: float) -> int:
    """To two figures, as befits an estimate."""
    return int(float(f"{count:.1e}"))


def _expected_errors(confidence: Scores, wrong: Flags, max_error: float) -> tuple[Scores, Scores, Scores]:
    """Some thresholds, from the highest, and for each the share answered and an estimate of the error.

    The estimate is midway between the error seen, which is noisy, and what the probabilities claim. It has
    a margin, since even the surest answers meet the odd wrong label.
    """
    if not (given := confidence >= 0).any():
        return np.zeros(1), np.ones(1), np.ones(1)
    thresholds = np.append(np.quantile(confidence[given], 1 - _COVERAGES[:-1]), 0.0)
    blend = (wrong + 1 - confidence) / 2
    errors = np.array([blend[confidence >= threshold].mean() for threshold in thresholds])
    return thresholds, _COVERAGES * given.mean(), np.minimum(errors + max_error / 8, 1)


def _pass_chances(held_out: int, shares: Scores, errors: Scores, max_error: float, risk: float) -> Scores:
    """The chance of passing at each share answered. How many rows will reach a threshold is itself uncertain."""
    reached = (shares + np.linspace(-0.15, 0.15, 13)[:, None]).clip(0, shares[-1])
    distinct, places = np.unique(counts := np.round(reached * held_out).astype(np.int64), return_inverse=True)
    allowed = errors_allowed(distinct, max_error, risk)[places].reshape(counts.shape)
    return np.asarray(np.where(allowed < 0, 0, bdtr(allowed.clip(min=0), counts, errors)).mean(axis=0))
