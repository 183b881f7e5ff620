"""A table's rows as labelled rows: {"state": ..., "gold": {field: label}}."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from sayso.decide.decider import no_schema_error
from sayso.messages import joined, show, show_all, with_setting
from sayso.tables.cells import cell_text
from sayso.tables.columns import find_column, match_column, state_columns
from sayso.tables.table import Table, TableError

_GOLD = with_setting("{}", "gold=", "--gold")


def table_rows(
    table: Table,
    fields: Collection[str] | None,
    columns: Sequence[str],
    gold: Mapping[str, str],
    need_labels: bool,
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row with its place. A field's labels are in the column of its name, or the one in `gold`.

    JSON rows that already have this shape, with "gold" objects or their own "questions", are taken as they are.
    """
    columns = [columns] if isinstance(columns, str) else columns
    typed = isinstance(gold, Mapping) and isinstance(columns, Sequence)
    if not (typed and all(isinstance(name, str) for name in (*columns, *gold.values()))):
        raise TableError(
            "Name columns as text.", "For example: column='message', gold={'team': 'Assigned to'}."
        )
    nested = "gold" in table.columns and any(
        isinstance(row.cells[table.columns.index("gold")], dict) for row in table.rows()
    )
    if nested and gold:
        raise TableError(
            f'{table.name} has its labels in "gold" objects, by field.', joined("Leave out ", _GOLD, ".")
        )
    labels = {} if nested else _label_columns(table, fields, gold, need_labels)
    shaped = nested or (not labels and {"state", "questions"} <= set(table.columns))
    objects = {name: i for i, name in enumerate(table.columns) if shaped and name in ("gold", "questions")}
    by_default = not columns and not labels and "state" in table.columns
    taken = [*objects.values(), *labels.values()]
    state = state_columns(table, ["state"] if by_default else columns, exclude=taken)
    if shared := [table.columns[i] for i in state.positions if i in taken]:
        raise TableError(
            f"The column {show(shared[0])} holds labels, so it cannot be part of the text.", "Leave it out."
        )
    for row in table.rows():
        found = {
            name: row.cells[i] for name, i in objects.items() if nested or isinstance(row.cells[i], dict)
        }
        if labels:  # as text, so that a table means the same in every format
            found["gold"] = {
                name: text for name, i in labels.items() if (text := _label(row.cells[i])).strip()
            }
        found["state"] = row.cells[state.positions[0]] if shaped and by_default else state.state(row)
        yield f"{table.unit} {row.number}", found


def _label(cell: Any) -> str:
    return "" if isinstance(cell, float) and math.isnan(cell) else cell_text(cell)


def _label_columns(
    table: Table, fields: Collection[str] | None, gold: Mapping[str, str], need_labels: bool
) -> dict[str, int]:
    if fields is None and (need_labels or gold):
        raise no_schema_error()
    names = list(fields or ())
    if unknown := [name for name in gold if name not in names]:
        raise TableError(
            joined(_GOLD, f" names {show(unknown[0])}, which is no field."), f"Choose from {show_all(names)}."
        )
    found = {
        name: find_column(table, gold[name]) if name in gold else match_column(table, name) for name in names
    }
    labels = {name: position for name, position in found.items() if position is not None}
    if need_labels and not labels:
        fix = f"Say which of {show_all(table.columns)} holds the labels, with {{}}."
        raise TableError(
            f"No column of {table.name} is named after a field ({show_all(names)}).",
            with_setting(fix, "gold={field: column}", "--gold FIELD=COLUMN"),
        )
    return labels
