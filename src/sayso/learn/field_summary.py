"""Measures a fitted field on rows that its head has not seen, for the fit's summary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Flags, Ints, Scores
from sayso.decide.fit import NEVER
from sayso.decide.head import softmax
from sayso.decide.prompt import canonical_options
from sayso.learn import recall
from sayso.learn.field_evaluation import option_names
from sayso.learn.field_fit import FieldFit, fit_field
from sayso.learn.heads import FieldData
from sayso.learn.linear import folds
from sayso.learn.metrics import Outcome, figures
from sayso.learn.promise import Promise
from sayso.learn.summary import FieldSummary, RecallSummary
from sayso.schema import Question

# With more labels, choosing a method and a penalty on them flatters the figures too little to pay for five more fits.
_MAX_NESTED = 400


@dataclass(frozen=True, eq=False)
class Measured:
    """Some rows of a field's data, as the model and as a head that had not seen them answer them."""

    rows: Ints
    before: Sequence[Outcome]
    after: Sequence[Outcome]


def measure_field(found: FieldFit, data: FieldData, question: Question) -> Measured:
    if found.held_out is not None:
        rows = found.held_out
        answers = found.answers(data.take(rows))
    else:
        rows = np.flatnonzero(~data.chosen | data.chosen.all())
        logits, chosen = cross_validate(data, found)
        answers = logits[rows], chosen[rows], np.full(len(rows), found.threshold == NEVER)
    names = list(map(option_names(question).__getitem__, (o.value for o in canonical_options(question))))
    tested = data.take(rows)
    return Measured(rows, outcomes(tested, names), outcomes(tested, names, answers))


def cross_validate(data: FieldData, whole: FieldFit) -> tuple[Scores, Ints]:
    """Each row's logits and answer when the whole of `fit_field`, its choices included, has not seen the row."""
    logits = whole.estimate.logits.copy()
    chosen = whole.guard.choose(data.scores, logits)[0]
    for inside, outside in folds(data.groups) if len(data) <= _MAX_NESTED else ():
        logits[outside], chosen[outside], _ = fit_field(data.take(inside)).answers(data.take(outside))
    return logits, chosen


def outcomes(
    data: FieldData, names: Sequence[str] = (), answers: tuple[Scores, Ints, Flags] | None = None
) -> list[Outcome]:
    """Of `FieldFit.answers`, or else of the model's own. An option is named by its position if not by `names`."""
    logits, chosen, abstained = answers or (
        data.scores,
        data.scores.argmax(axis=1),
        np.zeros(len(data), bool),
    )
    names = names or list(map(str, range(logits.shape[1])))
    pairs = np.c_[chosen, data.labels]
    probabilities = np.take_along_axis(softmax(logits), pairs, axis=1)
    return [
        Outcome(names[gold], names[answer], p, gold_p, abs(answer - gold) if data.ordered else None, unsure)
        for (answer, gold), (p, gold_p), unsure in zip(
            pairs.tolist(), probabilities.tolist(), abstained.tolist(), strict=True
        )
    ]


def summarise_field(
    found: FieldFit,
    data: FieldData,
    question: Question,
    promise: Promise,
    measured: Measured,
    layers: Sequence[int],
) -> FieldSummary:
    options, names, seen = canonical_options(question), option_names(question), set(data.labels.tolist())
    recalls = [
        _recall(found, data, option, names[options[option].value], promise) for option in promise.min_recall
    ]
    needed = [each.labels_needed for each in recalls] + [offer.labels_needed for offer in found.offers[:1]]
    return FieldSummary(
        method=found.estimate.method,
        layers=list(layers),
        labels=len(data),
        before=figures(measured.before, names.values()),
        after=figures(measured.after, names.values()),
        threshold=None if found.threshold == NEVER else found.threshold,
        labels_needed=max(filter(None, needed), default=None),
        unseen=[option.shown for i, option in enumerate(options) if i not in seen],
        rare=[options[i].shown for i in sorted(found.guard.rare)],
        recalls=recalls,
        offers=list(found.offers),
    )


def _recall(found: FieldFit, data: FieldData, option: int, name: str, promise: Promise) -> RecallSummary:
    share, cases, needed = promise.min_recall[option], found.cases[option], None
    if cases < recall.cases_to_pass(share, promise.risk):
        needed = len(data) + recall.rows_needed(cases, int((~data.chosen).sum()), share, promise.risk)
    possible = int(100 * promise.risk ** (1 / cases)) / 100 if cases else 0.0
    return RecallSummary(name, share, cases, found.guard.flagged.get(option), possible, needed)
