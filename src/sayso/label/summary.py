"""What a labelling run found."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sayso.label.step import EMPTY, Cells, Layout
from sayso.schema import Value
from sayso.tables.table import Row, Table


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
    def __init__(self, table: Table, layout: Layout) -> None:
        self._table, self._layout = table, layout
        self._answers: dict[str, Counter[Value]] = {name: Counter() for name in layout.positions}
        self._abstained = {name: 0 for name in layout.positions if name in layout.fitted}
        self._first_failure: str | None = None
        self._empty = self._failed = self._cut = 0
        self.rows = self.decided = 0

    def add(self, row: Row, cells: Cells) -> None:
        self.rows += 1
        if cells[-1] == EMPTY:
            self._empty += 1
        elif cells[-1] is not None:
            self._failed += 1
            self._first_failure = self._first_failure or f"{self._table.where(row)}: {cells[-1]}"
        else:
            self._cut += bool(self._layout.settings.truncate and cells[-2])
            for name, position in self._layout.positions.items():
                self._answers[name][cells[position]] += 1
                if name in self._abstained:
                    self._abstained[name] += bool(cells[position + 2])

    def summary(self, resumed: int, seconds: float, notes: Sequence[str]) -> LabelSummary:
        return LabelSummary(
            rows=self.rows,
            answers={name: dict(counts.most_common()) for name, counts in self._answers.items()},
            abstained=self._abstained,
            empty=self._empty,
            failed=self._failed,
            first_failure=self._first_failure,
            cut=self._cut,
            decided=self.decided,
            resumed=resumed,
            seconds=seconds,
            notes=notes,
        )
