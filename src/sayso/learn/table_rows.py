"""A table's rows as labelled rows: {"state": ..., "gold": {field: label}}."""

import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from sayso.messages import show, show_all
from sayso.tables.cells import cell_text
from sayso.tables.columns import find_column, match_column, state_columns
from sayso.tables.reader import open_table
from sayso.tables.table import Table, TableError


def is_table(source: object) -> bool:
    return isinstance(source, str | os.PathLike) or hasattr(source, "columns")


def open_labelled(
    source: object, fields: Collection[str] | None, columns: Sequence[str], gold: Mapping[str, str]
) -> tuple[Iterator[tuple[str, dict[str, Any]]], Sequence[str]]:
    """The rows of a file or a data frame, and the reader's notes."""
    names = [columns] if isinstance(columns, str) else columns
    if not (
        isinstance(gold, Mapping)
        and isinstance(names, Sequence)
        and all(isinstance(name, str) for name in (*names, *gold.values()))
    ):
        raise TableError("Name columns as text, such as column='message', gold={'team': 'Assigned to'}.")
    table = open_table(source)
    return labelled_rows(table, fields, names, gold), table.notes


def has_gold_objects(table: Table) -> bool:
    return "gold" in table.columns and any(
        isinstance(row.cells[table.columns.index("gold")], dict) for row in table.rows()
    )


def labelled_rows(
    table: Table, fields: Collection[str] | None, columns: Sequence[str], gold: Mapping[str, str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row with its place. A field's labels are in the column of its name, or the one in `gold`."""
    nested = has_gold_objects(table)
    if nested and gold:
        raise TableError(f'{table.name} has its labels in "gold" objects, by field.', "Leave out --gold.")
    labels = {} if nested else _label_columns(table, fields, gold)
    as_given = nested and not columns and "state" in table.columns
    taken = [i for i, name in enumerate(table.columns) if nested and name in ("gold", "questions")]
    state = state_columns(table, ["state"] if as_given else columns, exclude=[*taken, *labels.values()])
    if shared := [table.columns[i] for i in state.positions if i in (*taken, *labels.values())]:
        raise TableError(f"The column {show(shared[0])} holds labels, so it cannot be part of the text.")
    for row in table.rows():
        found = dict(zip(table.columns, row.cells, strict=True)) if nested else {}
        if not nested:  # as text, so that a table means the same in every format
            texts = {name: _label(row.cells[i]) for name, i in labels.items()}
            found["gold"] = {name: text for name, text in texts.items() if text.strip()}
        yield f"{table.unit} {row.number}", found if as_given else found | {"state": state.state(row)}


def _label(cell: Any) -> str:
    return "" if isinstance(cell, float) and math.isnan(cell) else cell_text(cell)


def _label_columns(table: Table, fields: Collection[str] | None, gold: Mapping[str, str]) -> dict[str, int]:
    if fields is None:
        raise TableError("There is no schema.", "Give one (--schema): only a fitted model holds its own.")
    if strangers := [name for name in gold if name not in fields]:
        raise TableError(
            f"--gold names {show(strangers[0])}, which is no field.", f"Choose from {show_all(list(fields))}."
        )
    found = {
        name: find_column(table, gold[name]) if name in gold else match_column(table, name) for name in fields
    }
    labels = {name: position for name, position in found.items() if position is not None}
    if not labels:
        raise TableError(
            f"No column of {table.name} is named after a field ({show_all(list(fields))}).",
            f"Say which of {show_all(table.columns)} holds the labels, with --gold FIELD=COLUMN.",
        )
    return labels
