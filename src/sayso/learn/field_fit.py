"""Fits one field from arrays: its head and, for an error promise, its threshold."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Ints, Scores
from sayso.decide.fit import NEVER
from sayso.decide.head import softmax
from sayso.learn import abstaining
from sayso.learn.heads import Estimate, FieldData, estimate_head


@dataclass(frozen=True, eq=False)
class FieldFit:
    estimate: Estimate
    threshold: float | None = None
    held_out: Ints | None = None  # the rows that the head never saw, and that the threshold passed on
    labels_needed: int | None = None  # if the promise could not be made, and more labels would help


def fit_field(
    data: FieldData,
    max_error: float | None,
    held_out: int | None = None,
    step: Callable[[], None] = lambda: None,
) -> FieldFit:
    """`data.groups` must be numbered in a random order, since the lowest are the ones held out.

    `held_out` says how many, where only so many played no part in the model itself.
    """
    if max_error is None:
        return FieldFit(estimate_head(data, step))
    groups = np.unique(data.groups)
    count = abstaining.held_out_count(len(groups), max_error) if held_out is None else held_out
    if 0 < count < len(groups):
        held = data.groups <= groups[count - 1]
        train, test = data.take(np.flatnonzero(~held)), data.take(np.flatnonzero(held))
        estimate = estimate_head(train, step)
        planned = abstaining.plan_thresholds(*_answers(estimate.logits, train), count, max_error)
        threshold = abstaining.last_passing(planned, *_answers(estimate.apply(test), test), max_error)
        if threshold is not None:
            return FieldFit(estimate, threshold, np.flatnonzero(held))
    # A head that never answers has no promise to keep, so it may as well learn from every row.
    estimate = estimate_head(data, step)
    needed = abstaining.labels_needed(*_answers(estimate.logits, data), max_error)
    return FieldFit(estimate, NEVER, labels_needed=needed)


def _answers(logits: Scores, data: FieldData) -> tuple[Scores, abstaining.Flags]:
    """Confidence, and whether the answer is wrong, once per group: copies of a state are no new evidence."""
    _, first, group = np.unique(data.groups, return_index=True, return_inverse=True)
    wrong = np.bincount(group, logits.argmax(axis=1) != data.labels) > 0
    return softmax(logits[first]).max(axis=1), wrong
