"""What a fit says about itself."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sayso.arrays import Flags, Ints, Scores
from sayso.decide.fit import NEVER
from sayso.decide.head import softmax
from sayso.decide.prompt import canonical_options
from sayso.learn import recall
from sayso.learn.abstaining import Offer
from sayso.learn.field_evaluation import option_names
from sayso.learn.field_fit import FieldFit, fit_field
from sayso.learn.heads import FieldData
from sayso.learn.linear import folds
from sayso.learn.metrics import Figures, Outcome, figures
from sayso.learn.promise import MAX_ERROR, MIN_RECALL, Promise
from sayso.messages import joined, quantity, show
from sayso.notebook import Grid, Tabular
from sayso.schema import Question, Value

# With more labels, choosing a method and a penalty on them flatters the figures too little to pay for five more fits.
_MAX_NESTED = 400


@dataclass(frozen=True)
class RecallSummary:
    """How a promise of recall went."""

    option: str
    min_recall: float
    cases: int
    """Among the rows that may test it."""
    cutoff: float | None
    """The least probability at which the option is the answer. None if the promise could not be made."""
    possible: float
    """The highest recall that so many cases can show."""
    labels_needed: int | None
    """About how many labels would hold enough cases, if these do not."""

    @property
    def shown(self) -> str:
        """The option, for a sentence."""
        return {"true": "yes", "false": "no"}.get(self.option) or show(self.option)


@dataclass(frozen=True)
class FieldSummary:
    method: str
    """One of "temperature", "bias" and "head"."""
    layers: Sequence[int]
    labels: int
    before: Figures
    after: Figures
    """On the held-out rows if a promise passed on them, and otherwise cross-validated on the random ones."""
    threshold: float | None
    """The least probability that is answered. None if no error promise was asked for, or none could be made."""
    labels_needed: int | None
    """About how many labels a promise that could not be made would take."""
    unseen: Sequence[Value]
    """The options that no label names."""
    rare: Sequence[Value] = ()
    """The options with too few labels to show that the head finds them. It may not overrule them."""
    recalls: Sequence[RecallSummary] = ()
    offers: Sequence[Offer] = ()
    """What could be promised, if the error that was asked for could not."""


@dataclass(frozen=True)
class FitSummary(Tabular):
    fields: Mapping[str, FieldSummary]
    max_error: float | None
    notes: Sequence[str]
    chosen: int = 0
    """How many of the rows were not drawn at random."""

    @property
    def warnings(self) -> list[str]:
        """One line for each field that abstains on everything."""
        found = []
        for name, field in self.fields.items():
            if short := [each for each in field.recalls if each.labels_needed]:
                found.append(
                    _too_few_cases(name, field, max(short, key=lambda each: each.labels_needed or 0))
                )
            elif self.max_error is not None and field.threshold is None:
                found.append(_too_many_errors(name, field, self.max_error))
        return found

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data."""
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "FitSummary":
        def read(stored: dict[str, Any]) -> FieldSummary:
            parts: dict[str, Any] = {
                "before": Figures.from_dict(stored["before"]),
                "after": Figures.from_dict(stored["after"]),
                "rare": list(stored.get("rare", ())),
                "recalls": [RecallSummary(**each) for each in stored.get("recalls", ())],
                "offers": [Offer(**each) for each in stored.get("offers", ())],
            }
            return FieldSummary(**stored | parts)

        fields = {name: read(field) for name, field in data["fields"].items()}
        return cls(fields, data["max_error"], data["notes"], data.get("chosen", 0))

    def _grid(self) -> Grid:
        columns = (
            "field",
            "method",
            "labels",
            "accuracy_before",
            "accuracy",
            "macro_f1",
            "answered",
            "answered_error",
        )
        rows = [
            [
                name,
                f.method,
                f.labels,
                f.before.accuracy,
                *(getattr(f.after, column) for column in columns[4:]),
            ]
            for name, f in self.fields.items()
        ]
        return Grid(columns, rows, [*self.notes, *self.warnings])


def _too_many_errors(name: str, field: FieldSummary, max_error: float) -> str:
    cause = (
        f"Field {show(name)} abstains on everything: {field.labels:,} labels cannot show an error of "
        f"at most {max_error * 100:g}%. "
    )
    if needed := field.labels_needed:
        fix = f"About {needed:,} would. Add {needed - field.labels:,} random ones, or raise "
    else:
        fix = (
            "Even its surest answers are wrong too often, so more labels help only if they make it more accurate. "
            f"Try {max(4 * field.labels, 300):,} or more, a larger model, or a higher "
        )
    now = next((offer for offer in field.offers if offer.labels_needed == field.labels), None)
    return joined(
        cause, fix, MAX_ERROR, f": {now.max_error:g} would answer about {now.answered:.0%}." if now else "."
    )


def _too_few_cases(name: str, field: FieldSummary, short: RecallSummary) -> str:
    cause = (
        f"Field {show(name)} abstains on everything: {quantity(short.cases, 'random case')} of {short.shown} "
        f"cannot show a recall of {short.min_recall * 100:g}%. "
        f"Add about {(short.labels_needed or 0) - field.labels:,} random labels"
    )
    return (
        joined(cause, ", or lower ", MIN_RECALL, f" to {short.possible:g}.") if short.cases else cause + "."
    )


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
