"""Fits one field from arrays: its head, the guard on its rare options, and whatever keeps its promise."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sayso.arrays import Flags, Ints, Scores
from sayso.decide.fit import NEVER, FittedField
from sayso.decide.guard import UNSURE, Guard
from sayso.decide.head import softmax
from sayso.learn import abstaining, recall
from sayso.learn.heads import NO_LABEL, Estimate, FieldData, estimate_head
from sayso.learn.promise import Promise
from sayso.learn.rare import rare_options


@dataclass(frozen=True, eq=False)
class FieldFit:
    estimate: Estimate
    guard: Guard
    threshold: float | None = None
    held_out: Ints | None = None  # the rows that the head never saw, and that a promise passed on
    offers: Sequence[abstaining.Offer] = ()  # if the error promise could not be made
    cases: Mapping[int, int] = field(default_factory=dict)  # of each option, that could test its recall

    def fitted(self, layers: Sequence[int] = ()) -> FittedField:
        """`layers` are those of the data's features."""
        return FittedField(
            self.estimate.head, tuple(layers[: self.estimate.blocks // 2]), self.threshold, self.guard
        )

    def answers(self, data: FieldData) -> tuple[Scores, Ints, Flags]:
        """Each row's logits, its answer, and whether that is abstained on, as `decide` would give them."""
        logits, fitted = self.estimate.apply(data), self.fitted()
        chosen, abstained = fitted.answers(data.scores, logits)
        return logits, chosen, abstained | (data.unfamiliar & fitted.promised)


def fit_field(
    data: FieldData,
    promise: Promise | None = None,
    held_out: Flags | None = None,
    step: Callable[[], None] = lambda: None,
) -> FieldFit:
    """`data.groups` must be numbered in a random order, since the lowest of the random ones are held out.

    `held_out` names other rows for that. They must have been picked blind to their labels.
    """
    if not promise:
        estimate = estimate_head(data, step)
        return FieldFit(estimate, Guard(rare_options(data, estimate.logits)))
    testable = ~data.chosen if held_out is None else held_out & ~data.chosen
    found = _promised(
        data, promise, testable & _held_out(data, promise) if held_out is None else testable, step
    )
    return replace(
        found, cases={option: int((data.labels[testable] == option).sum()) for option in promise.min_recall}
    )


def _promised(data: FieldData, promise: Promise, held: Flags, step: Callable[[], None]) -> FieldFit:
    tested = fit_and_test(data, held, promise, step) if held.any() else None
    if tested is not None and tested.threshold != NEVER:
        return tested
    # A head that never answers has no promise to keep, so it may as well learn from every row.
    whole = replace(fit_field(data, step=step), threshold=NEVER)
    found = tested if tested is not None and promise.min_recall else whole
    if promise.max_error is None or (promise.min_recall and tested is None):
        return found
    guard, rows = replace(whole.guard, flagged=found.guard.flagged), data.typical()
    answers = evidence(guard, whole.estimate.logits[rows], data.take(rows))
    counts = len(np.unique(data.groups)), len(np.unique(data.groups[data.chosen]))
    return replace(found, offers=abstaining.offers(*answers, promise.max_error, promise.risk, *counts))


def _held_out(data: FieldData, promise: Promise) -> Flags:
    """The first of the random rows: enough for the error's test, and to reach enough cases for each recall's."""
    groups, last = np.unique(data.groups[~data.chosen]), -1
    if promise.max_error is not None:
        count = abstaining.held_out_count(len(np.unique(data.groups)), promise.max_error, promise.risk)
        last = groups[:count].max(initial=last)
    for option, share in promise.min_recall.items():
        cases = np.unique(data.groups[~data.chosen & (data.labels == option)])
        if not (count := recall.held_out_cases(len(cases), share, promise.risk)):
            return np.zeros(len(data), bool)
        last = max(last, cases[count - 1])
    return np.asarray(data.groups <= last)


def fit_and_test(
    data: FieldData, held: Flags, promise: Promise, step: Callable[[], None] = lambda: None
) -> FieldFit | None:
    """A fit to the other rows, whose threshold is `NEVER` if none passed. None if a recall cannot be promised.

    A row that is `held` may have `NO_LABEL`, which every answer gets wrong.
    """
    train, test = data.take(np.flatnonzero(~held)), data.take(np.flatnonzero(held))
    found = fit_field(train, step=step)
    logits, flagged = found.estimate.apply(test), {}
    for option, share in promise.min_recall.items():
        cases = softmax(logits[test.labels == option])[:, option]
        if (cutoff := recall.flag_cutoff(cases, share, promise.risk)) is None:
            return None
        flagged[option] = cutoff
    guard = Guard(
        {option: least for option, least in found.guard.rare.items() if option not in flagged}, flagged
    )
    counts = {option: int((test.labels == option).sum()) for option in flagged}
    found = replace(
        found, guard=guard, held_out=np.flatnonzero(held & (data.labels != NO_LABEL)), cases=counts
    )
    if promise.max_error is None:
        return found
    rows, limits = train.typical(), (promise.max_error, promise.risk)
    trained = evidence(guard, found.estimate.logits[rows], train.take(rows))
    planned = abstaining.plan_thresholds(*trained, len(np.unique(test.groups)), *limits)
    # The case that set a cutoff was bound to be flagged, so this test counts it as missed.
    wary = replace(guard, flagged={option: c * (1 + 3 * recall.ROUNDING) for option, c in flagged.items()})
    threshold = abstaining.last_passing(planned, *evidence(wary, logits, test), *limits)
    return replace(found, threshold=NEVER if threshold is None else threshold)


def evidence(guard: Guard, logits: Scores, data: FieldData) -> tuple[Scores, Flags]:
    """Confidence, and whether the answer is wrong, once per group: copies of a state are no new evidence.

    An unfamiliar state counts only if it is wrong. So the promise holds whether or not those are answered, as
    they are by an app that runs a bundle's graph itself.
    """
    chosen, confidence, _ = guard.choose(data.scores, logits)
    _, first, group = np.unique(data.groups, return_index=True, return_inverse=True)
    wrong = np.bincount(group, chosen != data.labels) > 0
    return np.where(data.unfamiliar[first] & ~wrong, UNSURE, confidence[first]), wrong
