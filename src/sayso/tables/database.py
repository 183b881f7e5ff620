"""Loads a table, or each sheet of a workbook, into a new SQLite file."""

import errno
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from sayso.messages import describe_error, joined, show, with_setting
from sayso.storage import atomic_file
from sayso.tables.column_types import ColumnStats, infer_type, observe, sqlite_value
from sayso.tables.grid import NoRowsError
from sayso.tables.reader import binary_format, existing_file, open_table, reading, refuse_options
from sayso.tables.table import ReadOptions, Table, TableError, table_errors

_MAX_COLUMNS = 2000  # SQLite's default


@table_errors()
def load_sqlite(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    options: ReadOptions | None = None,
    *,
    overwrite: bool = False,
) -> tuple[str, ...]:
    """Write the database, and return the notes to show. A table is named for its file or sheet."""
    path, notes = Path(source), list[str]()
    with reading(path.name):
        tables = _tables(existing_file(path), options or ReadOptions(), notes)
    with atomic_file(Path(destination), inputs=[path], overwrite=overwrite) as draft:
        return (*notes, *_write_tables(draft, tables))


def _write_tables(path: Path, tables: dict[str, Table]) -> Iterator[str]:
    try:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA journal_mode = OFF")  # a failed draft is thrown away whole
            for name, table in zip(_unique_names(list(tables), tables=True), tables.values(), strict=True):
                yield from [*table.notes, *_load(database, name, table)]
    except sqlite3.OperationalError as error:
        full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
        raise OSError(errno.ENOSPC if full else errno.EIO, describe_error(error)) from None


def _tables(path: Path, options: ReadOptions, notes: list[str]) -> dict[str, Table]:
    if binary_format(path, path.name) != "xlsx":
        return {path.stem: open_table(path, options)}
    from sayso.tables.read_xlsx import named_sheet, read_sheet
    from sayso.tables.workbook import open_workbook

    refuse_options(options, path.name, "sheet", "header", "header_row")
    book = open_workbook(path, path.name)
    tables = {}
    for sheet in book.sheets if options.sheet is None else [named_sheet(book, options.sheet)]:
        if sheet.hidden and options.sheet is None:
            fix = with_setting(" Pass {} to load it.", "sheet=", "--sheet")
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


def _load(database: sqlite3.Connection, name: str, table: Table) -> list[str]:
    if len(table.columns) > _MAX_COLUMNS:
        raise TableError(f"{table.name} has over {_MAX_COLUMNS:,} columns, SQLite's limit.", "Remove some.")
    # Only a file with semicolons is taken to come from a place that writes 1.234,5.
    styles = ["plain", "continental" if table.delimiter == ";" else "grouped"]
    stats = [ColumnStats({style: set() for style in styles}) for _ in table.columns]
    for row in table.rows():
        for column, cell in zip(stats, row.cells, strict=True):
            observe(column, cell, table, row)
    columns, notes = _unique_names(list(table.columns)), list[str]()
    types = [
        infer_type(e, f"Column {show(c)} of {table.name}", notes) for c, e in zip(columns, stats, strict=True)
    ]

    def records() -> Iterator[list[Any]]:
        for row in table.rows():
            yield [sqlite_value(cell, *inferred) for cell, inferred in zip(row.cells, types, strict=True)]

    declared = ", ".join(
        f"{quote_identifier(column)} {kind}" for column, (kind, _) in zip(columns, types, strict=True)
    )
    database.execute(f"CREATE TABLE {quote_identifier(name)} ({declared})")
    database.executemany(
        f"INSERT INTO {quote_identifier(name)} VALUES ({', '.join('?' * len(columns))})", records()
    )
    return notes
