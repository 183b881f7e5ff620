"""A table's rows as rows for a teacher to label. Any labels that they have are kept."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from sayso.learn.table_rows import has_gold_objects, labelled_rows
from sayso.tables.columns import match_column, state_columns
from sayso.tables.table import Table


def unlabelled_rows(
    table: Table, fields: Collection[str] | None, columns: Sequence[str], gold: Mapping[str, str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """As `labelled_rows`, but the table needs no column of labels."""
    if gold or has_gold_objects(table) or any(match_column(table, name) is not None for name in fields or ()):
        yield from labelled_rows(table, fields, columns, gold)
        return
    own = [i for i, name in enumerate(table.columns) if name == "questions" and "state" in table.columns]
    state = state_columns(table, columns or ["state"] * ("state" in table.columns), exclude=own)
    for row in table.rows():
        questions = next((row.cells[i] for i in own if isinstance(row.cells[i], dict)), None)
        given = row.cells[state.positions[0]] if own and not columns else state.state(row)
        yield f"{table.unit} {row.number}", {"state": given, "questions": questions}
