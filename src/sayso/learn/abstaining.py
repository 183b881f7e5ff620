"""Picks the confidence above which answers keep an error promise, by Learn then Test.

The thresholds to try, and their order, come from the training rows alone. Each then gets an exact binomial
test on rows that played no part in the head, and the first failure ends the search. So the chance of
accepting any threshold whose true error is above `max_error` is at most `RISK`, at any sample size.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from sayso.decide.plan import Scores
from sayso.runtime.tree import Ints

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
    thresholds = np.append(np.quantile(confidence, 1 - _COVERAGES[:-1]), 0.0)
    errors = _expected_errors(confidence, wrong, thresholds)
    counts = np.round(_COVERAGES * held_out).astype(np.int64)
    chances = _chances(counts, errors, max_error)
    start = int(np.argmax(chances >= min(0.95 * chances.max(), 0.9)))
    return np.asarray(thresholds[start:])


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
    thresholds = np.append(np.quantile(confidence, 1 - _COVERAGES[:-1]), 0.0)
    errors = _expected_errors(confidence, wrong, thresholds)
    for growth in np.geomspace(1.25, 1000, 40):
        rows = float(f"{growth * max(len(wrong), rows_to_pass(max_error)):.1e}")
        counts = np.round(_COVERAGES * held_out_count(int(rows), max_error)).astype(np.int64)
        if _chances(counts, errors, max_error).max() >= 0.7:
            return int(rows)
    return None


def _expected_errors(confidence: Scores, wrong: Flags, thresholds: Scores) -> Scores:
    """Above each threshold: midway between the error seen, which is noisy, and what the odds claim."""
    blend = (wrong + 1 - confidence) / 2
    return np.array([blend[confidence >= threshold].mean() for threshold in thresholds])


def _chances(counts: Ints, errors: Scores, max_error: float) -> Scores:
    """The chance of passing with about so many answers, at so much true error."""
    from scipy.stats import binom

    # The number of answers is itself uncertain, which smooths the steps in the errors allowed.
    counts = np.round(counts * np.linspace(0.85, 1.15, 7)[:, None]).clip(max=counts.max())
    allowed = binom.ppf(RISK, counts, max_error) - 1
    return np.asarray(np.nan_to_num(binom.cdf(allowed, counts, errors)).mean(axis=0))
