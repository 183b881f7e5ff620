"""Loads a table, or each sheet of a workbook, into a new SQLite file."""

import errno
import math
import os
import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from sayso.messages import describe_error, joined, show
from sayso.storage import atomic_file, user_path
from sayso.tables.column_types.amounts import with_unit
from sayso.tables.column_types.choice import column_types
from sayso.tables.column_types.readings import ColumnType, Conventions, Operation
from sayso.tables.grid import NoRowsError
from sayso.tables.reader import (
    binary_format,
    existing_file,
    is_one_document,
    open_table,
    reading,
    refuse_options,
)
from sayso.tables.table import ReadOptions, Row, Table, TableError, table_errors, with_option

MEANING = "/* sayso: "  # opens a comment that says what a column's values mean
_MAX_COLUMNS = 2000  # SQLite's default


class LoadedColumn(NamedTuple):
    table: str
    name: str
    type: ColumnType
    subject: str  # to begin a message with


@table_errors()
def load_sqlite(
    source: Any,
    destination: str | os.PathLike[str],
    options: ReadOptions | None = None,
    *,
    overwrite: bool = False,
    decimal: str | None = None,
    date_order: str | None = None,
) -> tuple[str, ...]:
    """Write the database, and return the notes to show. A table is named for its file or sheet.

    An ambiguous column is an error, since nothing will check the queries on this file.
    """
    conventions = Conventions(decimal, date_order)
    inputs = [user_path(source)] if isinstance(source, str | os.PathLike) else []
    with atomic_file(user_path(destination), inputs=inputs, overwrite=overwrite) as draft:
        notes, columns = copy_tables(source, draft, options, conventions)
        for column in columns:
            if (doubt := column.type.doubt) and doubt.allows == Operation.SHOW:
                raise TableError(joined(column.subject, " ", doubt.cause), doubt.fix)
    return notes


def copy_tables(
    source: Any, path: Path, options: ReadOptions | None, conventions: Conventions
) -> tuple[tuple[str, ...], list[LoadedColumn]]:
    """Fills a new database from a file or a frame. It returns the notes, and how each column was typed."""
    notes, columns = list[str](), list[LoadedColumn]()
    if isinstance(source, str | os.PathLike):
        with reading((file := user_path(source)).name):
            tables = _tables(file, options or ReadOptions(), notes)
    else:
        tables = {"data": open_table(_with_index(source), options)}
    try:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA journal_mode = OFF")  # a failed copy is thrown away whole
            database.execute("PRAGMA synchronous = OFF")
            for name, table in zip(_unique_names(list(tables), tables=True), tables.values(), strict=True):
                table, loaded = _load_without_asides(database, name, table, conventions)
                columns += loaded
                notes += [*table.notes, *(joined(c.subject, " ", c.type.note) for c in loaded if c.type.note)]
    except sqlite3.OperationalError as error:
        full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
        raise OSError(errno.ENOSPC if full else errno.EIO, describe_error(error)) from None
    return tuple(notes), columns


def _with_index(frame: Any) -> Any:
    """A pandas index holds data if it has a name, or is more than row numbers."""
    index: Any = frame.index if hasattr(type(frame), "reset_index") else None
    if index is None or (index.names == [None] and index.dtype.kind in "iu"):
        return frame
    is_copied = all(name in getattr(frame, "columns", ()) for name in index.names)
    return frame if is_copied else frame.reset_index(allow_duplicates=True)


def _tables(path: Path, options: ReadOptions, notes: list[str]) -> dict[str, Table]:
    if path.is_dir() or is_one_document(existing_file(path)) or binary_format(path, path.name) != "xlsx":
        return {path.stem or "documents": open_table(path, options)}
    from sayso.tables.read_xlsx import named_sheet, read_sheet
    from sayso.tables.workbook import open_workbook

    refuse_options(options, path.name, "sheet", "header", "header_row")
    book = replace(open_workbook(path, path.name), formatted=with_unit)
    tables = {}
    for sheet in book.sheets if options.sheet is None else [named_sheet(book, options.sheet)]:
        if sheet.hidden and options.sheet is None:
            fix = with_option(" Pass {} to load it.", "sheet=")
            notes.append(joined(f"Left out the hidden sheet {show(sheet.title)}.", fix))
            continue
        try:
            tables[sheet.title] = read_sheet(book, sheet, options, None)
        except NoRowsError:
            notes.append(f"Left out the empty sheet {show(sheet.title)}.")
    if not tables:
        raise NoRowsError(f"{path.name} is empty.", "Give a workbook with a table in it.")
    return tables


def _unique_names(names: list[str], *, tables: bool = False) -> list[str]:
    """SQLite ignores case in names, and keeps the prefix sqlite_ for its own tables."""
    taken: dict[str, str] = {}
    for name in names:
        stem = re.sub("[\0\ud800-\udfff]", "_", name).strip() or "data"
        stem = f"_{stem}" if tables and stem.lower().startswith("sqlite_") else stem
        name, copy = stem, 1
        while name.lower() in taken:
            copy += 1
            name = f"{stem}_{copy}"
        taken[name.lower()] = name
    return list(taken.values())


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _load_without_asides(
    database: sqlite3.Connection, name: str, table: Table, conventions: Conventions
) -> tuple[Table, list[LoadedColumn]]:
    """Leaves out a row of units, and a last row of totals if it does add up: Total is also a company."""
    asides = table.asides
    left_out = {
        note: f"Left out {table.unit} {number} of {table.name}, which holds units or totals."
        for number, note in asides.items()
    }
    body = replace(
        table,
        rows=lambda: (row for row in table.rows() if row.number not in asides),
        notes=tuple(left_out.get(note, note) for note in table.notes),
    )
    columns = _load(database, name, body, conventions)
    for row in (row for row in table.rows() if row.number in asides) if asides else ():
        if _is_data(database, columns, row):
            database.execute(f"DROP TABLE {quote_identifier(name)}")
            rest = {number: note for number, note in asides.items() if number != row.number}
            return _load_without_asides(database, name, replace(table, asides=rest), conventions)
    return body, columns


def _is_data(database: sqlite3.Connection, columns: list[LoadedColumn], row: Row) -> bool:
    """Whether the row has numbers, none of which is its column's sum; or the table has nothing to sum."""
    numeric = [
        (column, column.type.convert(cell))
        for column, cell in zip(columns, row.cells, strict=False)
        if column.type.declared in ("INTEGER", "REAL")
    ]
    for column, value in numeric:
        query = f"SELECT total({quote_identifier(column.name)}) FROM {quote_identifier(column.table)}"
        # A total may be rounded.
        if value and math.isclose(value, database.execute(query).fetchone()[0], rel_tol=0.01):
            return False
    return not numeric or any(value is not None for _, value in numeric)


def _load(
    database: sqlite3.Connection, name: str, table: Table, conventions: Conventions
) -> list[LoadedColumn]:
    too_wide = TableError(f"{table.name} has over {_MAX_COLUMNS:,} columns, SQLite's limit.", "Remove some.")
    if len(table.columns) > _MAX_COLUMNS:
        raise too_wide
    types = column_types(table, conventions)
    fields = [(position, table.columns[position], kind) for position, kind in enumerate(types)]
    fields += [
        (at, f"{own}_{ending}", part) for at, own, kind in fields for ending, part in kind.parts.items()
    ]
    if len(fields) > _MAX_COLUMNS:
        raise too_wide
    columns = [
        LoadedColumn(name, unique, kind, f"Column {show(unique)} of {table.name}")
        for unique, (_, _, kind) in zip(_unique_names([own for _, own, _ in fields]), fields, strict=True)
    ]
    declared = ", ".join(
        f"{quote_identifier(c.name)} {c.type.declared}{c.type.meaning and f' {MEANING}{c.type.meaning} */'}"
        for c in columns
    )
    database.execute(f"CREATE TABLE {quote_identifier(name)} ({declared})")
    database.executemany(
        f"INSERT INTO {quote_identifier(name)} VALUES ({', '.join('?' * len(columns))})",
        ([kind.convert(row.cells[position]) for position, _, kind in fields] for row in table.rows()),
    )
    return columns
