"""What a labelling run found."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sayso.label.columns import ABSTAINED
from sayso.label.plan import INCOMPLETE, TOKENS_CUT, UNFAMILIAR, Cells, LabelPlan
from sayso.messages import quantity
from sayso.notebook import Grid, Tabular
from sayso.schema import Value
from sayso.tables.cells import cell_text
from sayso.tables.table import ERROR_COLUMN

USUALLY_UNFAMILIAR = 0.05
_CHARTED = 60  # answers per field


class Bar(NamedTuple):
    text: str
    rows: int
    abstained: bool = False


@dataclass
class LabelSummary(Tabular):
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
    incomplete: int = 0
    """Rows in which some field has failed."""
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
    tags: Sequence[str] = ()
    """The fields of which a row counts for each option that it has."""
    guesses: dict[str, dict[Value, int]] = field(default_factory=dict)
    """Those of `answers` that abstained."""

    @property
    def answered(self) -> int:
        return self.rows - self.empty - self.failed

    @property
    def remarks(self) -> list[str]:
        """What a user should be told of the rows."""
        unlike = self.unfamiliar or 0
        drift = (
            f"Unlike the fit's examples: {quantity(unlike, 'row')} ({unlike / (self.answered or 1):.1%}). "
            f"Up to {USUALLY_UNFAMILIAR:.0%} is usual, and more means that the texts have drifted."
        )
        lines = {
            drift: self.unfamiliar is not None,
            f"{quantity(self.empty, 'row')} had no text, and no answer.": self.empty,
            f"{quantity(self.failed, 'row')} could not be answered. The first is {self.first_failure}": self.failed,
            f"Some field has no value in {quantity(self.incomplete, 'row')}. {INCOMPLETE} says why.": self.incomplete,
            f"The text of {quantity(self.cut, 'row')} was too long, and was cut.": self.cut,
        }
        return [line for line, rows in lines.items() if rows]

    def bars(self, name: str, most: int | None = None) -> list[Bar]:
        """A field's commonest answers without the abstentions, and then those."""
        sure = Counter(self.answers[name]) - Counter(self.guesses.get(name, {}))
        nothing = "(none)" if name in self.tags else "(absent)"
        bars = [Bar(nothing if cell is None else cell_text(cell), rows) for cell, rows in sure.most_common()]
        if most is not None and (rest := bars[most:]):
            bars[most:] = [Bar(f"({len(rest):,} more)", sum(bar.rows for bar in rest))]
        return bars + ([Bar("(abstained)", self.abstained[name], True)] if name in self.abstained else [])

    def to_html(self) -> str:
        """A chart of each field's answers, as one page that needs no other file."""
        from importlib.resources import files

        import jinja2

        source = files(__package__).joinpath("report.html").read_text("utf-8")
        template: jinja2.Template = jinja2.Template(
            source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
        )
        fields = {name: self.bars(name, _CHARTED) for name in self.answers if self.answered}
        return template.render(
            summary=self, answered=self.answered, notes=self.remarks, fields=fields, quantity=quantity
        )

    def _grid(self) -> Grid:
        named = self.answers if self.answered else ()
        rows = [
            [name, bar.text, bar.rows, bar.rows / self.answered] for name in named for bar in self.bars(name)
        ]
        return Grid(("field", "answer", "rows", "share"), rows, self.remarks)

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
            self.incomplete += bool(plan.form.open and cells[INCOMPLETE])
            self.cut += bool(plan.settings.truncate and cells[TOKENS_CUT])
            if self.unfamiliar is not None:
                self.unfamiliar += bool(cells[UNFAMILIAR])
            for name, counts in self.answers.items():
                given = cells[name]
                for cell in (json.loads(given or "[]") or [None]) if name in self.tags else [given]:
                    counts[cell] = counts.get(cell, 0) + 1
                    if cells.get(name + ABSTAINED):
                        guesses = self.guesses.setdefault(name, {})
                        guesses[cell] = guesses.get(cell, 0) + 1
            for name in self.abstained:
                self.abstained[name] += bool(cells[name + ABSTAINED])

    def finish(self, seconds: float) -> None:
        self.seconds = seconds
        self.answers = {name: dict(Counter(counts).most_common()) for name, counts in self.answers.items()}
