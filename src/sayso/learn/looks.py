"""One planned test of a promise, and the marks by which a table of labels records it.

Whoever tests again and again, and stops on a pass, has to share the risk among those looks. `sayso teach` does. Its
table says which rows the standing look used and what risk it spent, so that `fit` repeats that very test.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sayso.decide.frames import is_missing
from sayso.errors import SaysoError
from sayso.learn.examples import Example
from sayso.learn.label_lists import parsed
from sayso.learn.promise import RISK, Promise
from sayso.messages import quantity, show
from sayso.tables.table import LOOK_COLUMN

TAUGHT = 0
"""The mark of a row that the head learnt from. A row that tested it has the look's risk."""


@dataclass(frozen=True)
class Look:
    taught: Sequence[Example]
    tested: Sequence[Example]
    """One that has no label counts as wrong wherever it is answered, so passing over hard rows gains nothing."""
    risk: float


def marks_cell(marks: Mapping[str, float]) -> str:
    return json.dumps(marks, ensure_ascii=False)


def read_marks(cell: Any) -> dict[str, float] | None:
    """By question. None for a row that was added elsewhere."""
    if is_missing(cell) or cell == "":
        return None
    marks = parsed(cell) if isinstance(cell, str) else cell
    if not isinstance(marks, dict) or not all(
        type(m) in (int, float) and 0 <= m <= RISK for m in marks.values()
    ):
        raise SaysoError(
            f"{show(cell)} in {LOOK_COLUMN!r} is not what sayso teach wrote.", "Delete that column."
        )
    return marks


def marked_looks(
    rows: Sequence[Example], promises: Mapping[str, Promise]
) -> tuple[dict[str, Look], list[str]]:
    """The look of each promised question, unless it has since been labelled elsewhere; and notes."""
    looks, later = {}, set[str]()
    for name in (name for name, promise in promises.items() if promise):
        labelled = [row for row in rows if name in row.gold]
        marks = [(row, row.looks[name]) for row in rows if row.looks and name in row.looks]
        taught = [row for row, mark in marks if mark == TAUGHT and name in row.gold]
        risks = {mark for _, mark in marks} - {TAUGHT}
        if taught and len(risks) == 1 and all(row.looks is not None for row in labelled):
            looks[name] = Look(taught, [row for row, mark in marks if mark != TAUGHT], risks.pop())
            later |= {row.text for row in labelled if name not in (row.looks or ())}
    left = f", without the {quantity(len(later), 'row')} labelled after it" if later else ""
    note = (
        f"Repeating the test that sayso teach made{left}. For a new one, delete the column {LOOK_COLUMN!r}."
    )
    return looks, [note] if looks else []
