"""How far one question has come, and about how far it has to go. All figures are from the hidden random rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from sayso.arrays import Flags, Scores
from sayso.decide.guard import Guard
from sayso.learn.abstaining import USUAL_ERRORS, likely_shares, rounded
from sayso.learn.field_fit import evidence
from sayso.learn.field_summary import outcomes
from sayso.learn.heads import NO_LABEL
from sayso.learn.metrics import Figures, figures
from sayso.learn.promise import Promise
from sayso.learn.recall import cases_to_pass
from sayso.messages import quantity
from sayso.teach.question import QuestionLearner, Rows
from sayso.teach.trial import BATCH, LAG, Trial, cases_lacking, labels_for, waits_for

_LEAST_TO_FORECAST = 30  # counted rows
_LOOKS_AHEAD = 6
_POWERS = 0.5, 0.2  # chances of a pass that are worth a forecast; low, since the head is still learning
_LEAST_GAIN = 0.03  # in the share answered, for more labels to be worth it


@dataclass(frozen=True, eq=False)
class Measure:
    """What today's head makes of the counted rows."""

    figures: Figures = field(default_factory=lambda: Figures(0))
    curve: Sequence[tuple[int, float]] = ()
    evidence: tuple[Scores, Flags] | None = None  # confidence, and whether it is wrong


def measure(learner: QuestionLearner, rows: Rows, trial: Trial, ids: Sequence[str]) -> Measure:
    if all(label is None for label in trial.counted.values()):
        return Measure()
    data, head = learner.test_data(rows, trial), learner.head
    known = data.take(np.flatnonzero(data.labels != NO_LABEL))
    answers = [(0, known.scores.argmax(axis=1))] + [
        (n, each.answers(known)[1]) for n, each in learner.heads(rows)
    ]
    return Measure(
        figures(outcomes(known, ids, head.answers(known) if head else None), ids),
        [(labels, float(np.mean(given == known.labels))) for labels, given in answers],
        evidence(head.guard, head.estimate.apply(data), data)
        if head
        else evidence(Guard(), data.scores, data),
    )


def progress(
    learner: QuestionLearner, rows: Rows, trial: Trial, found: Measure, ids: Sequence[str], random_left: int
) -> dict[str, object]:
    """The page's view of it. `random_left` is how many rows the file has that could still test it."""
    promise, kept, shown = learner.promise, learner.kept(rows, trial), found.figures
    have = len(trial.counted) + sum(
        not row.chosen and key not in trial.seen and key not in trial.counted for key, row in rows.items()
    )

    def more_labels(size: int) -> int:
        return max(labels_for(max(size - have, 0), len(rows)) + LAG, 1)

    looks = _looks(trial, promise, have + random_left) if promise else []
    forecast, offers = None, []
    if (
        found.evidence is not None
        and promise.max_error is not None
        and len(trial.counted) >= _LEAST_TO_FORECAST
    ):
        least = kept.answered + _LEAST_GAIN if kept else 0.0
        for power in _POWERS[: 1 if kept else None]:
            shares = zip(looks, likely_shares(*found.evidence, promise.max_error, looks, power), strict=True)
            forecast = forecast or next(
                ((s, more_labels(size)) for (size, _), s in shares if s > least), None
            )
        for error in (e for e in USUAL_ERRORS if e > promise.max_error and not kept):
            if share := max(likely_shares(*found.evidence, error, islice(Trial().plan(Promise(error)), 2))):
                offers.append({"max_error": error, "answered": share})
    elif promise.max_error is None and looks and not kept:
        forecast = 1.0, more_labels(looks[0][0])
    next_test, labels = more_labels(looks[0][0]) if looks else None, list(trial.counted.values())
    risk = trial.standing.risk if kept and trial.standing else next(trial.plan(promise))[1]
    summary = _summary(promise, kept.answered if kept else None, forecast, next_test, len(trial.counted))
    if skipped := waits_for(labels, promise):
        wait = f"Its recall is next tested once you label {quantity(skipped, 'skipped text')}."
        summary = f"{summary} {wait}" if kept else wait
    return {
        "labels": sum(learner.name in row.gold for row in rows.values()),
        "tested": shown.rows,
        "accuracy": shown.accuracy,
        "interval": shown.accuracy_interval,
        "options": [
            {"id": own, "labels": o.labels, "recall": o.recall, "precision": o.precision}
            for own, o in shown.options.items()
        ],
        "curve": [{"labels": count, "accuracy": accuracy} for count, accuracy in found.curve],
        "asked": bool(promise),
        "promised": kept is not None,
        "answered": kept.answered if kept else None,
        "recalls": [
            {
                "id": ids[o],
                "min_recall": share,
                "cases": labels.count(o),
                "cases_needed": cases_to_pass(share, risk),
            }
            for o, share in promise.min_recall.items()
        ],
        "next_test": next_test,
        "forecast": forecast and {"answered": forecast[0], "more_labels": rounded(forecast[1])},
        "offers": offers,
        "waits_for": skipped,
        "summary": summary,
    }


def _looks(trial: Trial, promise: Promise, most: int) -> list[tuple[int, float]]:
    """The size and the risk of those that the file has rows for, if cases keep coming at the rate so far."""
    labels, looks = list(trial.counted.values()), list[tuple[int, float]]()
    for _ in range(_LOOKS_AHEAD):
        size, risk = next(trial.plan(promise))
        for option, lacking in zip(promise.min_recall, cases_lacking(labels, promise, risk), strict=True):
            rows = len(labels) + lacking * (len(labels) + 2) // (labels.count(option) + 1)
            size = max(size, -(-rows // BATCH) * BATCH if lacking else 0)
        if size > most:
            return looks + (trial.last_looks(most, promise) if most > len(labels) else [])
        looks.append((size, risk))
        trial = trial.after(size, risk)
    return looks


def _summary(
    promise: Promise,
    answered: float | None,
    forecast: tuple[float, int] | None,
    next_test: int | None,
    counted: int,
) -> str:
    more = forecast and f"About {quantity(rounded(forecast[1]), 'more label')}"
    if not promise:
        return "No promise was asked for. Stop when it is accurate enough."
    if answered is not None:
        gain = f" {more} might raise that to {forecast[0]:.0%}." if forecast else ""
        return f"The promise holds, with {answered:.0%} of texts answered.{gain}"
    if next_test is None:
        return "The file has too few rows left to test the promise."
    if forecast:
        return f"{more} may show the promise, with about {forecast[0]:.0%} of texts answered."
    soon = f"It is next tested in about {quantity(rounded(next_test), 'label')}."
    return soon if counted < _LEAST_TO_FORECAST else f"On the rows so far, the promise would not pass. {soon}"
