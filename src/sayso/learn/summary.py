"""What a fit says about itself."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sayso.arrays import Scores
from sayso.decide.fit import NEVER
from sayso.decide.head import softmax
from sayso.decide.prompt import canonical_options
from sayso.learn.field_fit import FieldFit
from sayso.learn.heads import FieldData, cross_validate
from sayso.learn.metrics import Figures, Outcome, figures
from sayso.messages import joined, show, with_setting
from sayso.schema import Question, Value

MAX_ERROR = with_setting("{}", "max_error", "--max-error")
# With more labels, choosing a method and a penalty on them flatters the figures too little to pay for five more fits.
_MAX_NESTED = 400


@dataclass(frozen=True)
class FieldSummary:
    method: str
    """One of "temperature", "bias" and "head"."""
    layers: Sequence[int]
    labels: int
    before: Figures
    after: Figures
    """On the held-out rows if it has a threshold, and otherwise cross-validated."""
    threshold: float | None
    """The least probability that is answered. None if no promise was asked for, or none could be made."""
    labels_needed: int | None
    """About how many labels a promise that could not be made would take."""
    unseen: Sequence[Value]
    """The options that no label names."""


@dataclass(frozen=True)
class FitSummary:
    fields: Mapping[str, FieldSummary]
    max_error: float | None
    notes: Sequence[str]

    @property
    def warnings(self) -> list[str]:
        """One line for each field that abstains on everything."""
        if self.max_error is None:
            return []
        return [_abstains(name, f, self.max_error) for name, f in self.fields.items() if f.threshold is None]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data."""
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "FitSummary":
        def read(stored: dict[str, Any]) -> Figures:
            return replace(Figures(**stored), accuracy_interval=tuple(stored["accuracy_interval"]))

        fields = {
            name: FieldSummary(**field | {"before": read(field["before"]), "after": read(field["after"])})
            for name, field in data["fields"].items()
        }
        return cls(fields, data["max_error"], data["notes"])


def _abstains(name: str, field: FieldSummary, max_error: float) -> str:
    cause = (
        f"Field {show(name)} abstains on everything: {field.labels:,} labels cannot show an error of "
        f"at most {max_error * 100:g}%. "
    )
    if field.labels_needed:
        return joined(cause, f"About {field.labels_needed:,} would. Add labels, or raise ", MAX_ERROR, ".")
    fix = (
        "Even its surest answers are wrong too often, so more labels help only if they make it more accurate. "
        f"Try {max(4 * field.labels, 300):,} or more, a larger model, or a higher "
    )
    return joined(cause, fix, MAX_ERROR, ".")


def summarise_field(
    found: FieldFit, data: FieldData, question: Question, layers: Sequence[int]
) -> FieldSummary:
    rows = data if found.held_out is None else data.take(found.held_out)
    if found.held_out is not None:
        logits = found.estimate.apply(rows)
    else:
        logits = cross_validate(data) if len(data) <= _MAX_NESTED else found.estimate.logits
    seen = set(data.labels.tolist())
    return FieldSummary(
        method=found.estimate.method,
        layers=list(layers),
        labels=len(data),
        before=logit_figures(rows.scores, rows),
        after=logit_figures(logits, rows, found.threshold),
        threshold=None if found.threshold == NEVER else found.threshold,
        labels_needed=found.labels_needed,
        unseen=[o.shown for i, o in enumerate(canonical_options(question)) if i not in seen],
    )


def logit_figures(logits: Scores, data: FieldData, threshold: float | None = None) -> Figures:
    outcomes = []
    for p, gold in zip(softmax(logits).tolist(), data.labels.tolist(), strict=True):
        answer = p.index(top := max(p))
        distance = abs(answer - gold) if data.ordered else None
        outcomes.append(Outcome(str(gold), str(answer), top, p[gold], distance, top < (threshold or 0)))
    return figures(outcomes)
