"""What a labelling run found."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sayso.label.columns import ABSTAINED
from sayso.label.plan import TOKENS_CUT, Cells, LabelPlan
from sayso.schema import Value
from sayso.tables.table import ERROR_COLUMN, Row, Table


@dataclass(frozen=True)
class LabelSummary:
    """Counts of rows, but for `decided` and `resumed`, which count distinct states."""

    rows: int
    answers: Mapping[str, Mapping[Value, int]]
    """By closed field and by the answer's cell, commonest first. Answers that abstained are included."""
    abstained: Mapping[str, int]
    """For each fitted field."""
    empty: int
    failed: int
    """Rows that had text and got no answer, such as those too long for the model."""
    first_failure: str | None
    cut: int
    """Rows that `truncate=True` shortened."""
    decided: int
    resumed: int
    """States whose answers an unfinished run had saved."""
    seconds: float
    notes: Sequence[str]
    """What was skipped or assumed in reading the table."""


class Tally:
    """The counts of a run that is under way."""

    def __init__(self, table: Table, plan: LabelPlan, notes: Sequence[str]) -> None:
        self._table, self._names = table, plan.names
        self._answers: dict[str, Counter[Value]] = {name: Counter() for name in plan.closed}
        self._abstained = {name: 0 for name in plan.closed if name in plan.fitted}
        self._truncate = plan.settings.truncate
        self._first_failure: str | None = None
        self._empty = self._failed = self._cut = self.rows = self.decided = self.resumed = 0
        self.began, self._notes = time.perf_counter(), notes

    def add(self, row: Row, cells: Cells | None) -> None:
        """A row with no text has no cells."""
        self.rows += 1
        if cells is None:
            self._empty += 1
            return
        named = dict(zip(self._names, cells, strict=True))
        if (reason := named[ERROR_COLUMN]) is not None:
            self._failed += 1
            self._first_failure = self._first_failure or f"{self._table.where(row)}: {reason}"
            return
        self._cut += bool(self._truncate and named[TOKENS_CUT])
        for name, counts in self._answers.items():
            counts[named[name]] += 1
        for name in self._abstained:
            self._abstained[name] += bool(named[name + ABSTAINED])

    def summary(self) -> LabelSummary:
        return LabelSummary(
            rows=self.rows,
            answers={name: dict(counts.most_common()) for name, counts in self._answers.items()},
            abstained=self._abstained,
            empty=self._empty,
            failed=self._failed,
            first_failure=self._first_failure,
            cut=self._cut,
            decided=self.decided,
            resumed=self.resumed,
            seconds=time.perf_counter() - self.began,
            notes=self._notes,
        )
