"""Reads labelled rows from a list, files or data frames, and checks them against their questions."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sayso.decide.digests import folded
from sayso.decide.frames import is_missing
from sayso.decide.states import state_text
from sayso.errors import SaysoError
from sayso.extract.form import Form
from sayso.learn.examples import Examples, at_row
from sayso.learn.form_labels import FormLabels
from sayso.learn.labels import SHOWN
from sayso.learn.looks import read_marks
from sayso.learn.schema_labels import SchemaLabels, list_places
from sayso.learn.table_rows import TableRows, table_rows
from sayso.messages import did_you_mean, show, show_all
from sayso.schema import Schema
from sayso.tables.columns import match_column
from sayso.tables.reader import open_table
from sayso.tables.table import CHOSEN, DRAWN_COLUMN, FORMATS, LOOK_COLUMN, RANDOM, Table

_ROW = 'A row is {"state": ..., "gold": {field: label}}.'


def read_examples(
    source: Any,
    schema: Schema | Form | None,
    columns: Sequence[str] = (),
    gold: Mapping[str, str] | None = None,
    *,
    need_labels: bool = True,
    usual: Sequence[str] = (),
) -> Examples:
    """A row's own "questions" stand in for `schema`. `columns` and `gold` say where a table has what.

    `usual` has the text's columns that a fit remembers. Rows without a label are skipped, unless `need_labels`
    is false because a teacher will label them.
    """
    if isinstance(source, Examples):
        return source
    if not _is_table(source) and (isinstance(source, Mapping | bytes) or not isinstance(source, Iterable)):
        raise SaysoError(
            f"The examples must be a list of rows, a file or a data frame, not {show(source)}.", _ROW
        )
    items, inputs = [source] if _is_table(source) else list(source), list[Path]()
    # A list of texts is a slip, and not a list of files.
    if items and all(map(_is_table, items)) and (items[0] is source or any(map(_is_found, items))):
        tables = [item if isinstance(item, Table) else open_table(item) for item in items]
        rows, notes, names = _rows_of_tables(tables, schema, columns, gold or {}, need_labels, usual)
        opened = [table for table, item in zip(tables, items, strict=True) if table is not item]
        notes[:0] = [note for table in opened for note in table.notes]
        inputs += [path for table in tables for path in table.inputs]
    elif columns or gold:
        raise SaysoError(
            "column= and gold= are for a file or a data frame.", "Leave them out for a list of rows."
        )
    else:
        rows, notes, names = [(f"row {number}", row) for number, row in enumerate(items, 1)], [], ()
    labels = FormLabels(schema) if isinstance(schema, Form) else SchemaLabels(schema)
    kept, drawn, unlabelled, stateless = [], [], [], []
    for where, row in rows:
        with at_row(where):
            state, given = _state_and_gold(row)
            example = labels.read(where, state_text(state), given, row.get("questions"))
            chosen = DRAWN_COLUMN in row and is_chosen(row[DRAWN_COLUMN])
            example = replace(example, chosen=chosen, looks=read_marks(row.get(LOOK_COLUMN)))
        if need_labels and not example.gold:
            unlabelled.append(where)
            drawn += [example] if example.looks and state is not None else []
        elif state is None or not (need_labels or example.text.strip()):
            stateless.append(where)
        else:
            kept.append(example)
    asked, doubts = labels.finish()
    skipped = (("no label", unlabelled), ("no text", stateless))
    notes += [f"Skipped for having {lack}: {list_places(places)}." for lack, places in skipped if places]
    labelled = {name for example in kept for name in example.gold}
    if need_labels or labelled or labels.unasked:
        notes += _field_notes(asked, labelled, list(labels.unasked)) + doubts
    return Examples(kept, notes, tuple(inputs), names, drawn)


def _is_table(source: Any) -> bool:
    return isinstance(source, Table | str | os.PathLike) or hasattr(source, "columns")


def _is_found(table: Any) -> bool:
    return not isinstance(table, str) or Path(table).suffix.lower() in FORMATS or os.path.exists(table)  # noqa: PTH110


def _rows_of_tables(
    tables: Sequence[Table],
    schema: Schema | Form | None,
    columns: Sequence[str],
    gold: Mapping[str, str],
    need_labels: bool,
    usual: Sequence[str],
) -> TableRows:
    """Among several, each row and note names its table, and `gold` is for those that have its columns."""
    if len(tables) == 1:
        return table_rows(tables[0], schema, columns, gold, need_labels, usual)
    names = [table.name for table in tables]
    rows, notes, first = [], list[str](), tuple[str, ...]()
    for number, table in enumerate(tables, 1):
        name = table.name if names.count(table.name) == 1 else f"{table.name} ({number})"
        found = table_rows(
            table, schema, columns, _own_gold(table, tables, gold), need_labels, first or usual
        )
        rows += [(f"{where} of {name}", row) for where, row in found.rows]
        notes += [f"{name}: {note}" for note in found.notes]
        first = first or found.columns
    return TableRows(rows, notes, first)


def _own_gold(table: Table, tables: Sequence[Table], gold: Mapping[str, str]) -> Mapping[str, str]:
    """Without the columns that only the other tables have."""

    def has(table: Table, column: object) -> bool:
        return isinstance(column, str) and match_column(table, column) is not None

    if not isinstance(gold, Mapping):  # `table_rows` says so
        return gold
    return {
        name: c for name, c in gold.items() if has(table, c) or not any(has(other, c) for other in tables)
    }


def is_chosen(mark: Any) -> bool:
    """Among marked rows, one with no mark was added by hand, and may be anything but random."""
    word = "" if is_missing(mark) else folded(str(mark))
    if word not in (RANDOM, CHOSEN, ""):
        raise SaysoError(
            f"{show(mark)} in {DRAWN_COLUMN!r} is neither {RANDOM!r} nor {CHOSEN!r}.",
            f"Write {RANDOM!r} only for a row that was drawn at random.",
        )
    return word != RANDOM


def _state_and_gold(row: Any) -> tuple[Any, Mapping[str, Any]]:
    if not isinstance(row, Mapping) or "state" not in row:
        raise SaysoError(f'{show(row)} has no "state".', _ROW)
    gold = {} if row.get("gold") is None else row["gold"]
    if not isinstance(gold, Mapping):
        raise SaysoError(f'its "gold" is {show(gold)}, which names no field.', _ROW)
    return None if is_missing(row["state"]) else row["state"], gold


def _field_notes(asked: Collection[str], labelled: Collection[str], unasked: Sequence[str]) -> list[str]:
    """Which labels have no field, and which fields have no labels. If no field has any, that is an error."""
    names = show_all(unasked, SHOWN)
    if not labelled:
        found = f" The labels are for {names}.{did_you_mean(unasked[0], asked)}" if unasked else ""
        raise SaysoError(f"No row has both a state and a label for a field of the schema.{found}", _ROW)
    notes = [f"The schema has no field for the labels of {names}."] if unasked else []
    if bare := [name for name in asked if name not in labelled]:
        notes.append(f"There are no labels for {show_all(bare, SHOWN)}.")
    return notes
