"""Draws rows for a person to label."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from sayso.extract.fields import Closed, Record, Union
from sayso.extract.form import Form, read_form
from sayso.label.columns import option_cells
from sayso.schema import Question, Schema, YesNo
from sayso.tables.columns import StateColumns
from sayso.tables.table import FORMATS, Column, Row, Table, TableError
from sayso.tables.writer import Destination, check_output, write_table


def write_sample(
    output: Destination,
    table: Table,
    schema: Schema | Form,
    size: int,
    seed: int,
    *,
    state: StateColumns | None = None,
    prefix: str = "",
    overwrite: bool = False,
    safe: bool = False,
) -> int:
    """Write `size` random rows with a blank column per field, and return how many there were.

    With `state`, only rows that have one are drawn, as only those will ever get an answer.
    """
    if size < 1:
        raise TableError(f"-n is {size}.", "Give 1 or more.")
    added = [_blank(prefix + name, question) for name, question in blanks_of(schema).items()]
    check_output(
        output, replace(table, rows=lambda: iter(()), count=0), added, overwrite=overwrite, safe=safe
    )
    # A row's origin can hold a whole batch of its neighbours in memory, and only Parquet needs that.
    lean = table.arrow_schema is not None and FORMATS.get(Path(output).suffix.lower()) != "parquet"

    def candidates() -> Iterator[Row]:
        for row in table.rows():
            if state is None or state.state(row) is not None:
                yield Row(row.number, row.cells) if lean else row

    rows = draw(candidates(), size, random.Random(seed))
    if not rows:
        raise TableError(f"{table.name} has no row with text to draw.", "Check the file and --column.")
    drawn = replace(table, rows=lambda: iter(rows), count=len(rows))
    blanks = [None] * len(added)
    write_table(output, drawn, added, ((row, blanks) for row in rows), overwrite=overwrite, safe=safe)
    return len(rows)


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
