"""Tests one question's promise at a few planned looks, so that whoever labels may stop at any pass.

Each look is a fit's usual test, of a head that learnt only from other rows. The looks come at sizes that no answer of
the model's affects, and each spends a share of the risk that is left. So the chance that any of them passes a false
promise is at most `RISK`, whenever the labeller stops. Nothing gives risk back: not an undo, a refit or a new wording.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import gammainccinv

from sayso.learn.abstaining import rows_to_pass
from sayso.learn.promise import RISK, Promise
from sayso.learn.recall import cases_to_pass

BATCH, LAG = 10, 3
"""Rows are counted in batches, a few rows late. So a slip can be undone, and no figure betrays a hidden answer."""
WARM_UP = 24
"""Random rows that teach and never test. They show the head what usual texts are like."""

_SPEND_FIRST, _SPEND, _SPEND_LAST = 0.2, 0.5, 0.75  # of the risk that is left. The first look is a long shot
_GROWTH = 1.75  # from one look's size to the next
_ANSWERED = 0.975  # about the most that unfamiliar texts leave
_LABELS, _CHOSEN = np.array([(0, 0), (2 * WARM_UP, WARM_UP), (300, 62), (100_300, 50_062)]).T

Labels = Mapping[str, int | None]
"""By a row's key: its label's position among the canonical options. None if it was skipped."""


@dataclass(frozen=True)
class Standing:
    """The look whose promise holds. It has its own copy of the labels, so that it can be made again."""

    taught: Mapping[str, tuple[int, bool]]  # each row's label, and whether it was chosen
    size: int  # how many of the counted rows tested it
    risk: float


@dataclass(frozen=True)
class Trial:
    """The test of one wording of a question, on one model and for one promise."""

    risk: float = RISK  # what is left to spend
    seen: frozenset[str] = frozenset()  # rows that may have shaped the question, and so only teach
    counted: Labels = field(default_factory=dict)  # the rows that test it, in order and as first counted
    sizes: tuple[int, ...] = ()  # of the looks so far
    standing: Standing | None = None

    @property
    def used(self) -> set[str]:
        """The rows without which it cannot go on."""
        return {*self.counted, *(self.standing.taught if self.standing else ())}

    def count(self, settled: Labels, exhausted: bool = False) -> "Trial":
        """With the whole batches of these random rows. A skipped one may get its label later, but no label changes."""
        new = [key for key in settled if key not in self.counted and key not in self.seen]
        if not exhausted:
            new = new[: max((len(self.counted) + len(new)) // BATCH * BATCH - len(self.counted), 0)]
        counted = {key: settled.get(key) if label is None else label for key, label in self.counted.items()}
        return replace(self, counted=counted | {key: settled[key] for key in new})

    def due(self, promise: Promise, exhausted: bool = False) -> tuple[int, float] | None:
        """The size and the risk of the look that can be taken now."""
        labels, (least, risk) = list(self.counted.values()), next(self.plan(promise))
        sizes = [(size, risk) for size in range(least, len(labels) + 1, BATCH)]
        sizes += self.last_looks(len(labels), promise) if exhausted else []
        sizes = [look for look in sizes if not waits_for(labels[: look[0]], promise)]
        return next(
            (look for look in sizes if not any(cases_lacking(labels[: look[0]], promise, look[1]))), None
        )

    def last_looks(self, size: int, promise: Promise) -> list[tuple[int, float]]:
        """The one at the file's last random row, if it could pass. Some risk is kept, in case the file grows."""
        risk = _share(self.risk, _SPEND_LAST)
        least = 1 if promise.max_error is None else rows_to_pass(promise.max_error, risk)
        return [(size, risk)] if size >= least and size > max(self.sizes, default=0) else []

    def after(self, size: int, risk: float) -> "Trial":
        """Once a look has been taken, whatever came of it."""
        return replace(self, risk=self.risk - risk, sizes=(*self.sizes, size))

    def plan(self, promise: Promise) -> Iterator[tuple[int, float]]:
        """The least size of each look to come, and its risk. A recall may put one off until it has enough cases."""
        trial = self
        while True:
            risk, size = _share(trial.risk, _SPEND if trial.sizes else _SPEND_FIRST), 1.0
            if promise.max_error is not None:  # enough rows for one mistake to pass
                size = float(gammainccinv(2, risk)) / promise.max_error / _ANSWERED
            if trial.sizes:
                size = max(size, trial.sizes[-1] * _GROWTH)
            yield (rows := math.ceil(size / BATCH) * BATCH), risk
            trial = trial.after(rows, risk)


def cases_lacking(labels: list[int | None], promise: Promise, risk: float) -> list[int]:
    """For each option with a promised recall."""
    return [max(cases_to_pass(share, risk) - labels.count(o), 0) for o, share in promise.min_recall.items()]


def waits_for(labels: list[int | None], promise: Promise) -> int:
    """How many skipped rows hold up a look. Any may be a missed case, and to count it as one would flag every text."""
    return labels.count(None) if promise.min_recall else 0


def chosen_among(labels: float) -> float:
    """How many of so many labels are of chosen rows. Few are while an early look might pass."""
    return float(np.interp(labels, _LABELS, _CHOSEN))


def labels_for(random_rows: float, labels: int) -> int:
    """How many labels must follow so many, to have this many more random rows."""
    goal = labels - chosen_among(labels) + random_rows
    return round(np.interp(goal, _LABELS - _CHOSEN, _LABELS)) - labels


def _share(risk: float, share: float) -> float:
    """To two figures, since a table's cells spell it."""
    return float(f"{risk * share:.1e}")
