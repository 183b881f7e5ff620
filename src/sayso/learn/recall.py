"""Picks the probability at which an option is flagged, so that a promised share of its cases is.

The cutoff is an order statistic of the probabilities of cases that the head never saw: the highest that leaves
so few of them below it that a lower recall would do so only with the chance `risk`. That is exact at any sample size.
"""

import numpy as np

from sayso.arrays import Scores, ints
from sayso.learn.abstaining import errors_allowed, held_out_count, rounded, rows_to_pass

ROUNDING = 1e-6
"""A cutoff is lowered by this share, so that a state which ties with it is flagged whatever its last bits."""
_THRIFT = 0.7
"""The share of the risk that is spent where there are cases to spare, since this test has no slack of its own."""


def cases_to_pass(min_recall: float, risk: float) -> int:
    return rows_to_pass(1 - min_recall, risk)


def held_out_cases(cases: int, min_recall: float, risk: float) -> int:
    """How many of an option's cases to keep from the head: the fewest that allow as many misses as a fair share."""
    share = max(held_out_count(cases, 1 - min_recall, risk), cases_to_pass(min_recall, _THRIFT * risk))
    if cases < share:
        return cases if cases >= cases_to_pass(min_recall, risk) else 0
    allowed = errors_allowed(np.arange(share + 1), 1 - min_recall, _THRIFT * risk)
    return int(np.argmax(allowed == allowed[-1]))


def flag_cutoff(probabilities: Scores, min_recall: float, risk: float) -> float | None:
    """From the option's probability in each held-out case of it. None if they are too few."""
    if len(probabilities) < cases_to_pass(min_recall, risk):
        return None
    misses = errors_allowed(ints([len(probabilities)]), 1 - min_recall, _THRIFT * risk)[0]
    return float(np.sort(probabilities)[max(misses, 0)] * (1 - ROUNDING))


def rows_needed(cases: int, rows: int, min_recall: float, risk: float) -> int:
    """About how many more random rows would hold enough cases, with some to spare, at the rate of these."""
    lacking = 1.5 * cases_to_pass(min_recall, risk) - cases
    return rounded(lacking * (rows + 2) / (cases + 1))
