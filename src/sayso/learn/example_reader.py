"""Reads labelled rows from a list, a file or a data frame, and checks them against their questions."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sayso.decide.frames import is_missing
from sayso.decide.states import state_text
from sayso.errors import SaysoError
from sayso.extract.form import Form
from sayso.learn.examples import Examples, at_row
from sayso.learn.form_labels import FormLabels
from sayso.learn.labels import SHOWN, SchemaLabels, list_places
from sayso.learn.table_rows import table_rows
from sayso.messages import did_you_mean, show, show_all
from sayso.schema import Schema
from sayso.tables.reader import open_table
from sayso.tables.table import Table

_ROW = 'A row is {"state": ..., "gold": {field: label}}.'


def read_examples(
    source: Any,
    schema: Schema | Form | None,
    columns: Sequence[str] = (),
    gold: Mapping[str, str] | None = None,
    *,
    need_labels: bool = True,
) -> Examples:
    """A row's own "questions" stand in for `schema`. `columns` and `gold` say where a table has what.

    Rows without a label are skipped, unless `need_labels` is false because a teacher will label them.
    """
    if isinstance(source, Examples):
        return source
    if isinstance(source, Table | str | os.PathLike) or hasattr(source, "columns"):
        table = source if isinstance(source, Table) else open_table(source)
        rows, notes = table_rows(table, schema, columns, gold or {}, need_labels)
        notes, inputs = notes if table is source else [*table.notes, *notes], table.inputs
    elif columns or gold:
        raise SaysoError(
            "column= and gold= are for a file or a data frame.", "Leave them out for a list of rows."
        )
    elif isinstance(source, Mapping | bytes) or not isinstance(source, Iterable):
        raise SaysoError(
            f"The examples must be a list of rows, a file or a data frame, not {show(source)}.", _ROW
        )
    else:
        rows, notes, inputs = [(f"row {number}", row) for number, row in enumerate(source, 1)], [], ()
    labels = FormLabels(schema) if isinstance(schema, Form) else SchemaLabels(schema)
    kept, unlabelled, stateless = [], [], []
    for where, row in rows:
        with at_row(where):
            state, given = _state_and_gold(row)
            example = labels.read(where, state_text(state), given, row.get("questions"))
        if need_labels and not example.gold:
            unlabelled.append(where)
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
    return Examples(kept, notes, inputs)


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
