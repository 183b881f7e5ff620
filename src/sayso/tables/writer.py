"""Writes a table's rows, followed by added columns, in any format."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from sayso.messages import show
from sayso.storage import atomic_file, check_file_destination, write_error
from sayso.tables.columns import folded
from sayso.tables.table import (
    FORMATS,
    Column,
    Format,
    JsonOrigin,
    Rows,
    Table,
    TableError,
    table_errors,
    with_option,
)
from sayso.tables.write_text import csv_delimiter, csv_lines, json_array, json_lines

Destination = str | os.PathLike[str]


@table_errors()
def write_table(
    destination: Destination,
    table: Table,
    added: Sequence[Column],
    rows: Rows,
    *,
    overwrite: bool = False,
    safe: bool = False,
) -> None:
    """Write rows of `table`, each with a value or None for every added column.

    The extension chooses the format, and "-" is JSONL on standard output. A file appears only once
    `rows` has ended without an error. It is no more open than the table's files, and replaces none of them.
    `safe` escapes formulas in a CSV input's own cells too.
    """
    form = _checked_format(destination, table, added, overwrite, safe)
    rows = _checked_rows(table, added, rows)
    if destination == "-":
        _to_stdout(json_lines(table, added, rows))
        return
    with atomic_file(Path(destination), inputs=table.inputs, overwrite=overwrite) as draft:
        if form == "parquet":
            from sayso.tables.write_arrow import write_parquet

            write_parquet(draft, table, added, rows)
        elif form == "xlsx":
            from sayso.tables.write_xlsx import write_xlsx

            write_xlsx(draft, table, added, rows)
        else:
            with draft.open("wb") as stream:
                if form in ("csv", "tsv"):
                    stream.writelines(
                        csv_lines(table, added, rows, csv_delimiter(table) if form == "csv" else "\t", safe)
                    )
                else:
                    stream.writelines((json_array if form == "json" else json_lines)(table, added, rows))


@table_errors()
def check_output(
    destination: Destination,
    table: Table,
    added: Sequence[Column],
    *,
    overwrite: bool = False,
    safe: bool = False,
) -> None:
    """Raise now what writing the whole table would raise later, before work is spent on its rows."""
    if _checked_format(destination, table, added, overwrite, safe) == "xlsx":
        from sayso.tables.write_xlsx import check_fits

        check_fits(table, added)


def add_columns(frame: Any, added: Sequence[Column], values: Sequence[Sequence[Any]]) -> Any:
    """A new pandas, Polars or Arrow table like `frame`, with columns added. `values` has an entry per row."""
    from sayso.tables.read_arrow import as_frame
    from sayso.tables.write_arrow import extended_frame, frame_names

    frame = as_frame(frame)
    check_names(frame_names(frame), added, "the table")
    return extended_frame(frame, added, values)


def check_names(names: Iterable[str], added: Sequence[Column], place: str) -> None:
    """Refuse an added column that a person could not tell from another by its name."""
    taken = {folded(name): name for name in names}
    new: set[str] = set()
    for column in added:
        key = folded(column.name)
        if key in taken:
            raise TableError(
                f"{place} already has a column {show(taken[key])}.",
                with_option("Pass {} to rename the new columns.", "prefix="),
            )
        if key in new:
            raise TableError(f"Two new columns would be called {show(column.name)}.", "Rename one field.")
        new.add(key)


def _checked_format(
    destination: Destination,
    table: Table,
    added: Sequence[Column],
    overwrite: bool,
    safe: bool,
) -> Format:
    path = Path(destination)
    form = "jsonl" if destination == "-" else FORMATS.get(path.suffix.lower())
    if form is None:
        raise TableError(
            f"The name {show(path.name)} gives no format.",
            "End it with .csv, .tsv, .jsonl, .json, .parquet or .xlsx.",
        )
    if safe and form not in ("csv", "tsv", "xlsx"):
        raise TableError(
            f"Escaping formulas is for CSV and TSV, not {form}.", with_option("Leave out {}.", "safe=True")
        )
    if table.count is None and form not in ("json", "jsonl"):
        raise TableError(f"The columns of {table.name} are not known in advance.", "Write it as JSONL.")
    check_names(table.columns, added, table.name)
    if destination != "-":
        check_file_destination(path, inputs=table.inputs, overwrite=overwrite)
    return form


def _checked_rows(table: Table, added: Sequence[Column], rows: Rows) -> Rows:
    for row, values in rows:
        if len(values) != len(added):
            raise ValueError(f"{len(values)} values for {len(added)} added columns")
        # Any object of a live stream may bring a key that was not seen before.
        if table.count is None and isinstance(row.origin, JsonOrigin) and row.origin.keys != table.headings:
            check_names(row.origin.keys, added, table.where(row))
        yield row, values


def _to_stdout(lines: Iterable[bytes]) -> None:
    sys.stdout.flush()
    for line in lines:
        try:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()  # the next program in a pipe gets each row at once
        except BrokenPipeError:  # as with `| head`: the command decides how to end
            raise
        except OSError as error:
            raise write_error("standard output", error) from None
