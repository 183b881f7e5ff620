"""Learns one question: a head from the rows that teach, and the looks at those that test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sayso.decide.head import softmax
from sayso.decide.prompt import canonical_options
from sayso.learn.examples import Example
from sayso.learn.field_data import field_data, field_rows
from sayso.learn.field_fit import FieldFit, fit_field
from sayso.learn.fitting import fit_look
from sayso.learn.heads import FieldData
from sayso.learn.looks import Look
from sayso.learn.promise import Promise
from sayso.learn.readings import FieldReadings, StateReader
from sayso.teach.trial import Standing, Trial

Rows = Mapping[str, Example]
"""By key, in the order of labelling."""
Taught = dict[str, tuple[int, bool]]

_REFIT = 25  # a head is made again when its labels have grown by one part in so many
_FIRST_POINT = 8  # of the learning curve; each later one has twice the labels
_DOUBTED, _LEAST_TO_DOUBT = 0.15, 12  # a label's cross-validated probability; labels


@dataclass(frozen=True)
class Doubt:
    key: str
    question: str
    label: int
    suggested: int
    probability: float  # of the suggested option
    label_probability: float


@dataclass(frozen=True, eq=False)
class Kept:
    """A promise that stands."""

    look: Look
    found: FieldFit
    answered: float


class QuestionLearner:
    """A test row's label reaches the looks and the figures, and never a head, a suggestion or a doubt."""

    def __init__(
        self, states: StateReader, readings: Mapping[str, FieldReadings], name: str, promise: Promise
    ) -> None:
        self._states, self._readings, self.name, self.promise = states, readings, name, promise
        self._values = [option.value for option in canonical_options(states.schema[name])]
        self._positions = {value: position for position, value in enumerate(self._values)}
        self.head: FieldFit | None = None
        self.doubts: Sequence[Doubt] = ()
        self._taught: Taught = {}
        self._earlier: dict[int, tuple[Taught, FieldFit]] = {}  # by their number of labels
        self._kept: tuple[object, Kept | None] = None, None  # with what it was made from

    def label(self, row: Example) -> int | None:
        return self._positions[row.gold[self.name]] if self.name in row.gold else None

    def test(self, rows: Rows, settled: Rows, trial: Trial, exhausted: bool) -> Trial:
        """Counts the new random rows, and takes the looks that are due."""
        trial = trial.count(
            {key: self.label(row) for key, row in settled.items() if not row.chosen}, exhausted
        )
        while (
            self.promise
            and (due := trial.due(self.promise, exhausted))
            and (taught := self._teaching(settled, trial))
        ):
            old, tried = self.kept(rows, trial), replace(trial.after(*due), standing=Standing(taught, *due))
            new = self.kept(rows, tried)
            # Every pass holds, so the one that answers more may be picked.
            worse = old and new and self._answered(old.found, new.look) > self._answered(new.found, new.look)
            trial = replace(tried, standing=trial.standing) if new is None or worse else tried
        return trial

    def kept(self, rows: Rows, trial: Trial) -> Kept | None:
        """A counted label that has changed is a miss. So an edit can weaken a promise, and can never earn one."""
        if (standing := trial.standing) is None:
            return None
        counted = list(trial.counted.items())[: standing.size]
        now = {key: self.label(rows[key]) for key, _ in counted}
        changed: list[tuple[str, int | None]] = [
            (key, None) for key, label in counted if label not in (None, now[key])
        ]
        changed += [(key, now[key]) for key, _ in changed if now[key] in self.promise.min_recall]  # new cases
        if (standing, counted, changed) != self._kept[0]:
            tested = [self._example(rows[key], label) for key, label in (*counted, *changed)]
            look, kept = Look(self._examples(rows, standing.taught), tested, standing.risk), None
            if passed := fit_look(self._states, look, self._readings, self.name, self.promise):
                _, data, found = passed
                assert found.held_out is not None
                kept = Kept(look, found, 1 - float(found.answers(data.take(found.held_out))[2].mean()))
            self._kept = (standing, counted, changed), kept
        return self._kept[1]

    def refit(self, rows: Rows, trial: Trial) -> None:
        """Makes another head, if a label has changed or enough are new."""
        taught, before = self._teaching(rows, trial), self._taught
        if before.items() <= taught.items() and len(taught) - len(before) <= len(before) // _REFIT:
            return
        self._taught, self.head, self.doubts = taught, None, ()
        if taught:
            own, self.head = self._fit(rows, taught)
            keys = {rows[key].text: key for key in taught}
            judged = (
                zip(own, softmax(self.head.estimate.logits), strict=True)
                if len(own) >= _LEAST_TO_DOUBT
                else ()
            )
            self.doubts = [
                Doubt(keys[row.text], self.name, label, int(p.argmax()), float(p.max()), float(p[label]))
                for row, p in judged
                if p[label := taught[keys[row.text]][0]] < min(_DOUBTED, p.max() / 2)
            ]

    def heads(self, rows: Rows) -> list[tuple[int, FieldFit]]:
        """Those of the learning curve, each with its number of labels. The last is today's."""
        found, size = [], _FIRST_POINT
        while 1.25 * size < len(self._taught):
            taught = dict(list(self._taught.items())[:size])
            if size not in self._earlier or self._earlier[size][0] != taught:
                self._earlier[size] = taught, self._fit(rows, taught)[1]
            found.append((size, self._earlier[size][1]))
            size *= 2
        return [*found, (len(self._taught), self.head)] if self.head else []

    def test_data(self, rows: Rows, trial: Trial) -> FieldData:
        return self._data([self._example(rows[key], label) for key, label in trial.counted.items()])

    def _teaching(self, rows: Rows, trial: Trial) -> Taught:
        labels = ((key, self.label(row), row.chosen) for key, row in rows.items() if key not in trial.counted)
        return {
            key: (at, chosen)
            for key, at, chosen in labels
            if at is not None and (chosen or key in trial.seen)
        }

    def _fit(self, rows: Rows, taught: Taught) -> tuple[list[Example], FieldFit]:
        own = field_rows(self._examples(rows, taught), self.name, self._states.schema[self.name])
        return own, fit_field(self._data(own))

    def _answered(self, found: FieldFit, look: Look) -> float:
        return float(np.mean(~found.answers(self._data(look.tested))[2]))

    def _data(self, rows: Sequence[Example]) -> FieldData:
        return field_data(self._states, rows, self._readings, self.name)

    def _examples(self, rows: Rows, taught: Mapping[str, tuple[int, bool]]) -> list[Example]:
        return [self._example(rows[key], *own) for key, own in taught.items()]

    def _example(self, row: Example, label: int | None, chosen: bool = False) -> Example:
        return replace(row, gold={} if label is None else {self.name: self._values[label]}, chosen=chosen)
