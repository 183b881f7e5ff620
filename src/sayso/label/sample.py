"""Draws rows for a person to label."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sayso.extract.fields import Closed, Record, Union
from sayso.extract.form import Form, read_form
from sayso.label.columns import option_cells
from sayso.label.read import left_out_of_workbook
from sayso.messages import quantity, show_all, with_setting
from sayso.schema import Question, Schema, YesNo
from sayso.tables.columns import StateColumns, find_column, folded
from sayso.tables.table import Column, Row, Table, TableError
from sayso.tables.writer import Destination, check_output, write_table


def write_sample(
    output: Destination,
    table: Table,
    schema: Schema | Form,
    size: int,
    seed: int,
    *,
    state: StateColumns,
    keep: Sequence[str] = (),
    prefix: str = "",
    overwrite: bool = False,
    safe: bool = False,
) -> tuple[int, list[str]]:
    """Write `size` random rows with a blank column per field. Returns how many there were, and notes.

    The file goes to other people, so it has only the state's columns, an id, and the columns in `keep`.
    """
    if size < 1:
        raise TableError(f"-n is {size}.", "Give 1 or more.")
    ids = {
        i for i, name in enumerate(table.columns) if folded(name) == ("file" if table.of_documents else "id")
    }
    ids -= table.hidden
    positions = sorted({*state.positions, *ids, *(find_column(table, name) for name in keep)})
    added = [_blank(prefix + name, question) for name, question in blanks_of(schema).items()]

    def of_rows(rows: Sequence[Row]) -> Table:
        chosen = replace(table, rows=lambda: iter(rows), count=len(rows), hidden=frozenset())
        return chosen.select(positions)

    check_output(output, of_rows([]), added, overwrite=overwrite, safe=safe)
    hidden = 0

    def candidates() -> Iterator[Row]:
        nonlocal hidden
        for row in table.rows():
            hidden += row.hidden
            if not row.hidden and state.state(row) is not None:  # no other row will get an answer
                yield Row(row.number, row.cells)  # its origin can hold a whole batch of rows in memory

    rows = draw(candidates(), size, random.Random(seed))
    if not rows:
        fix = with_setting("Check the file and {}.", "column=", "--column")
        raise TableError(f"{table.name} has no row with text to draw.", fix)
    drawn, blanks = of_rows(rows), [None] * len(added)
    write_table(output, drawn, added, ((row, blanks) for row in drawn.rows()), overwrite=overwrite, safe=safe)
    notes = left_out_of_workbook(drawn) if str(output).lower().endswith(".xlsx") else []
    if others := [name for i, name in enumerate(table.columns) if i not in positions]:
        notes.append(
            with_setting(f"Left out {show_all(others)}. To give labellers one, pass {{}}.", "keep=", "--keep")
        )
    if hidden:
        notes.append(f"Left out {quantity(hidden, 'hidden row')}. To draw from all rows, unhide them.")
    return len(rows), notes


def draw(rows: Iterable[Row], size: int, rng: random.Random) -> list[Row]:
    """Uniform and in random order, so whoever stops labelling halfway still has a uniform sample."""
    kept: list[Row] = []
    for seen, row in enumerate(rows):
        if seen < size:
            kept.append(row)
        elif (slot := rng.randrange(seen + 1)) < size:
            kept[slot] = row
    rng.shuffle(kept)
    return kept


def blanks_of(schema: Schema | Form) -> dict[str, Question | None]:
    """The fields that take a label, with the question of each whose options are all that it can hold."""
    blanks: dict[str, Question | None] = {}
    for name, (first, *others) in read_form(schema).named.items():
        if isinstance(first, Closed) and not (others or first.presence):
            blanks[name] = first.variable.question
        elif not all(isinstance(field, Record | Union) for field in (first, *others)):
            blanks[name] = None
    return blanks


def _blank(name: str, question: Question | None) -> Column:
    if question is None:
        return Column(name)
    if isinstance(question, YesNo):  # a spreadsheet would translate TRUE and FALSE
        return Column(name, "text", ("yes", "no"))
    return Column(name, *option_cells(question))
