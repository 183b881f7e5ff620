"""What a labelling run found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sayso.label.columns import ABSTAINED
from sayso.label.plan import TOKENS_CUT, UNFAMILIAR, Cells, LabelPlan
from sayso.schema import Value
from sayso.tables.table import ERROR_COLUMN


@dataclass
class LabelSummary:
    """Counts of rows, but for `decided` and `resumed`, which count distinct states."""

    answers: dict[str, dict[Value, int]]
    """By closed field and by the answer's cell, commonest first. Answers that abstained are included."""
    abstained: dict[str, int]
    """For each fitted field."""
    notes: Sequence[str]
    """What was skipped or assumed in reading the table."""
    rows: int = 0
    empty: int = 0
    failed: int = 0
    """Rows that had text and got no answer, such as those too long for the model."""
    first_failure: str | None = None
    cut: int = 0
    """Rows that `truncate=True` shortened."""
    unfamiliar: int | None = None
    """Rows unlike the fit's examples. None if there is no fit that can tell."""
    decided: int = 0
    resumed: int = 0
    """States whose answers an unfinished run had saved."""
    seconds: float = 0.0
    written: int = 0
    """Rows of the output, which are more if a list's items have their own."""

    def add(self, place: str, plan: LabelPlan, answers: Cells | None) -> None:
        """Count a row. One with no text has no answers."""
        self.rows += 1
        self.written += len(plan.rows(answers)) if answers else 1
        cells = dict(zip(plan.names, answers or (), strict=False))
        if not cells:
            self.empty += 1
        elif cells[ERROR_COLUMN] is not None:
            self.failed += 1
            self.first_failure = self.first_failure or f"{place}: {cells[ERROR_COLUMN]}"
        else:
            self.cut += bool(plan.settings.truncate and cells[TOKENS_CUT])
            if self.unfamiliar is not None:
                self.unfamiliar += bool(cells[UNFAMILIAR])
            for name, counts in self.answers.items():
                counts[cells[name]] = counts.get(cells[name], 0) + 1
            for name in self.abstained:
                self.abstained[name] += bool(cells[name + ABSTAINED])

    def finish(self, seconds: float) -> None:
        self.seconds = seconds
        self.answers = {name: dict(Counter(counts).most_common()) for name, counts in self.answers.items()}
