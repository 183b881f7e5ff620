"""Takes up the rows of a resume file in format 1. They have fewer cells, and no checksum to vouch for them."""

import json
from collections.abc import Sequence
from typing import Any

from sayso.extract.fields import Closed, Field, Open, Union
from sayso.label.columns import AnswerColumn, option_cells
from sayso.label.plan import INCOMPLETE, Cells, LabelPlan
from sayso.schema.jsonschema.validation import is_valid

_TYPES = {"text": str, "integer": int, "number": float, "boolean": bool}


def upgrade_row(plan: LabelPlan, saved: Any) -> Cells | None:
    """With a blank for each newer column. None if no answer or failure under `plan` could have given it."""
    newer = {c.field + c.suffix for c in plan.answers if not _was_saved(c, plan.form.named[c.field])}
    newer |= {INCOMPLETE} if plan.form.open else set()
    if not isinstance(saved, list) or len(saved) != len(plan.names) - len(newer):
        return None
    rest = iter(saved)
    cells = [None if name in newer else next(rest) for name in plan.names]
    if isinstance(cells[-1], str):
        return cells if cells == plan.failure(cells[-1]) else None
    pairs = zip(plan.answers, cells, strict=False)
    return cells if all(_can_hold(c, cell, plan.form.named[c.field]) for c, cell in pairs) else None


def _was_saved(column: AnswerColumn, fields: Sequence[Field]) -> bool:
    if column.suffix in ("_start", "_end", "_spans"):
        return any(isinstance(field, Open) and field.verbatim for field in fields)
    return column.suffix != "_probability" or any(isinstance(field, Closed | Union) for field in fields)


def _can_hold(column: AnswerColumn, cell: Any, fields: Sequence[Field]) -> bool:
    """Whether some answer to the `fields` of the column's name gives this cell."""
    first, *others = fields
    if type(cell) is not _TYPES[column.kind]:
        return cell is None
    if column.suffix in ("_probability", "_presence"):
        return isinstance(cell, float) and 0 <= cell <= 1
    if column.suffix:
        return column.suffix not in ("_probabilities", "_spans") or bool(_as_json(cell))
    if isinstance(first, Closed) and not others:
        return cell in option_cells(first.variable.question)[1]
    return any(is_valid(value, field.schema) for value in (cell, *_as_json(cell)) for field in fields)


def _as_json(cell: Any) -> list[Any]:
    """The value that a cell spells, if any."""
    try:
        return [json.loads(cell)]
    except (TypeError, ValueError):
        return []
