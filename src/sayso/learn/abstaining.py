"""Picks the confidence above which answers keep an error promise, by Learn then Test.

The thresholds to try, and their order, come from the training rows alone. Each then gets an exact binomial
test on rows that played no part in the head, and the first failure ends the search. So the chance of
accepting any threshold whose true error is above `max_error` is at most `RISK`, at any sample size.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr
from scipy.stats import binom

from sayso.arrays import Scores

RISK = 0.1

Flags = NDArray[np.bool_]

_COVERAGES = np.arange(1, 41) / 40


def rows_to_pass(max_error: float) -> int:
    """The fewest answers that can show the promise, if none of them is wrong."""
    return math.ceil(math.log(RISK) / math.log1p(-max_error))


def held_out_count(rows: int, max_error: float) -> int:
    """How many of `rows` to keep from the head for the test; 0 if they could not pass it."""
    count = max(min(2 * rows // 3, math.ceil(15 / max_error)), rows // 3)
    return count if count >= rows_to_pass(max_error) else 0


def plan_thresholds(confidence: Scores, wrong: Flags, held_out: int, max_error: float) -> Scores:
    """The thresholds to test, in order, from cross-validated answers on the training rows.

    A test of the very surest answers fails for want of rows, and would end the search. So it starts at the
    threshold that looks likeliest to pass.
    """
    thresholds, errors = _expected_errors(confidence, wrong, max_error)
    chances = _pass_chances(held_out, errors, max_error)
    return np.asarray(thresholds[int(np.argmax(chances >= 0.98 * chances.max())) :])


def last_passing(thresholds: Scores, confidence: Scores, wrong: Flags, max_error: float) -> float | None:
    """The last threshold before the first that fails on these held-out answers."""
    passed = None
    for threshold in thresholds.tolist():
        answered = confidence >= threshold
        if not answered.any() or bdtr(int(wrong[answered].sum()), int(answered.sum()), max_error) > RISK:
            break
        passed = threshold
    return passed


def labels_needed(confidence: Scores, wrong: Flags, max_error: float) -> int | None:
    """About how many labels would pass, if answers stayed as good as these. None if no number would."""
    _, errors = _expected_errors(confidence, wrong, max_error)
    for growth in np.geomspace(1.25, 1000, 40):
        rows = int(float(f"{growth * max(len(wrong), rows_to_pass(max_error)):.1e}"))
        if _pass_chances(held_out_count(rows, max_error), errors, max_error).max() >= 0.7:
            return rows
    return None


def _expected_errors(confidence: Scores, wrong: Flags, max_error: float) -> tuple[Scores, Scores]:
    """A threshold for each share answered, and an estimate of the error above it.

    The estimate is midway between the error seen, which is noisy, and what the probabilities claim. It has
    a margin, since even the surest answers meet the odd wrong label.
    """
    thresholds = np.append(np.quantile(confidence, 1 - _COVERAGES[:-1]), 0.0)
    blend = (wrong + 1 - confidence) / 2
    errors = np.array([blend[confidence >= threshold].mean() for threshold in thresholds])
    return thresholds, np.minimum(errors + max_error / 8, 1)


def _pass_chances(held_out: int, errors: Scores, max_error: float) -> Scores:
    """The chance of passing at each share answered. How many rows will reach a threshold is itself uncertain."""
    shares = (_COVERAGES + np.linspace(-0.15, 0.15, 13)[:, None]).clip(0, 1)
    counts = np.round(shares * held_out)
    allowed = binom.ppf(RISK, counts, max_error) - 1
    return np.asarray(np.nan_to_num(binom.cdf(allowed, counts, errors)).mean(axis=0))
