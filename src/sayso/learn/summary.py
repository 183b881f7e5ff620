"""What a fit says about itself."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sayso.learn.abstaining import Offer
from sayso.learn.metrics import Figures
from sayso.learn.promise import MAX_ERROR, MIN_RECALL
from sayso.messages import joined, quantity, show
from sayso.notebook import Grid, Tabular
from sayso.schema import Value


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
    """One of "temperature", "bias" and "head", or "calibration" for an open field."""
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
        after = "accuracy", "macro_f1", "answered", "answered_error"
        columns = "field", "method", "labels", "accuracy_before", *after
        rows = [
            [name, f.method, f.labels, f.before.accuracy, *(getattr(f.after, figure) for figure in after)]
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
