"""Fits an open field: Platt scaling of its probability and, for an error promise, a threshold on it.

Scaling keeps the order of the answers, so nothing that the threshold's test depends on is learnt from labels, and
every random row can test it. Only an optional field has a head, for its presence, and rows that are kept from that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from sayso.arrays import Flags, Scores, ints
from sayso.decide.fit import NEVER, OpenFit, platt_logit
from sayso.extract.results import Extracted
from sayso.learn import abstaining
from sayso.learn.examples import Example
from sayso.learn.field_evaluation import is_match
from sayso.learn.metrics import Figures, Outcome, figures
from sayso.learn.summary import FieldSummary

_FIRST_ERRORS = 3  # the first test is of enough answers to pass with so many wrong
_STEPS = 40
_PRIOR = 1.0  # the weight of leaving the probabilities as they are, in rows
_FOLDS = 5


def fit_open_field(
    name: str,
    digest: str,
    rows: Sequence[Example],
    answers: Mapping[str, Extracted | None],
    max_error: float | None,
) -> tuple[OpenFit, FieldSummary]:
    """`rows` have distinct texts, by which `answers` go. Those that are `chosen` test no promise."""
    found = [answers[row.text] for row in rows]
    # A field that has failed, or whose object is absent, has no probability, and so no threshold answers it.
    raw = np.array([-1.0 if each is None or each.probability is None else each.probability for each in found])
    wrong = np.array(
        [not is_match(each and each.value, row.gold[name]) for each, row in zip(found, rows, strict=True)]
    )
    drawn, scored = np.array([not row.chosen for row in rows]), raw >= 0
    fit, offers = OpenFit(digest, *_platt(raw[scored], wrong[scored]), None), []
    unseen = np.zeros(len(rows))
    for fold in range(_FOLDS):
        inside = np.arange(len(rows)) % _FOLDS == fold
        other = OpenFit(digest, *_platt(raw[scored & ~inside], wrong[scored & ~inside]), None)
        unseen[scored & inside] = [other.calibrate(probability) for probability in raw[scored & inside]]
    if max_error is not None:
        fit = replace(fit, threshold=_threshold(raw[drawn & scored], wrong[drawn & scored], max_error))
        if fit.threshold == NEVER:
            offers = abstaining.offers(unseen, wrong, max_error, chosen=int((~drawn).sum()))
    measured = drawn if drawn.any() else ~drawn
    unsure = raw < (fit.threshold or 0)
    summary = FieldSummary(
        method="calibration",
        layers=[],
        labels=len(rows),
        before=_figures(raw.clip(0)[measured], wrong[measured], ~scored[measured]),
        after=_figures(unseen[measured], wrong[measured], unsure[measured]),
        threshold=None if fit.threshold in (None, NEVER) else fit.threshold and fit.calibrate(fit.threshold),
        labels_needed=offers[0].labels_needed if offers else None,
        unseen=[],
        offers=offers,
    )
    return fit, summary


def _platt(raw: Scores, wrong: Flags) -> tuple[float, float]:
    odds, signs = np.array(list(map(platt_logit, raw))), np.where(wrong, 1, -1)

    def loss(line: Scores) -> float:
        misfit = np.logaddexp(0, signs * (line[0] * odds + line[1])).sum()
        return float(misfit + _PRIOR * ((line[0] - 1) ** 2 + line[1] ** 2 / 4) / 2)

    slope, bias = minimize(loss, [1.0, 0.0], bounds=[(0.05, None), (None, None)]).x
    return float(slope), float(bias)


def _threshold(raw: Scores, wrong: Flags, max_error: float) -> float:
    """The thresholds to test depend on no label: they take in ever more of the answers, from the surest."""
    counts = np.arange(1, len(raw) + 1)
    enough = counts[abstaining.errors_allowed(ints(counts), max_error) >= _FIRST_ERRORS]
    counts = np.unique(np.linspace(enough.min(initial=len(raw)), len(raw), _STEPS).round().astype(int))
    thresholds = np.append(np.sort(raw)[::-1][counts[:-1] - 1], 0.0)
    passed = abstaining.last_passing(thresholds, raw, wrong, max_error)
    return NEVER if passed is None else passed


def _figures(probabilities: Scores, wrong: Flags, abstained: Flags) -> Figures:
    """They name no value, since a fit's summary is saved with it."""
    outcomes = [
        Outcome("right", "wrong" if mistaken else "right", p, 1 - p if mistaken else p, abstained=unsure)
        for p, mistaken, unsure in zip(
            probabilities.tolist(), wrong.tolist(), abstained.tolist(), strict=True
        )
    ]
    return replace(figures(outcomes), commonest_accuracy=None, macro_f1=None, options={})
