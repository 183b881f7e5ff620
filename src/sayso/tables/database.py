"""Loads a table, or each sheet of a workbook, into a new SQLite file."""

import errno
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sayso.messages import describe_error, joined, show, with_setting
from sayso.storage import atomic_file
from sayso.tables.cells import INT64, cell_text, fits_float, is_blank
from sayso.tables.grid import NoRowsError
from sayso.tables.reader import binary_format, existing_file, open_table, reading, refuse_options
from sayso.tables.table import ReadOptions, Row, Table, TableError, table_errors
from sayso.tables.write_text import utf8

_MAX_COLUMNS = 2000  # SQLite's default
# No leading zero or plus, and no bare exponent as in 12E3: those are codes and telephone numbers.
_PLAIN = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)?|\.[0-9]+)")
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_CONTINENTAL = re.compile(r"-?(0|[1-9][0-9]*|[1-9][0-9]{0,2}([. \xa0\u202f][0-9]{3})+)(,[0-9]+)?")
_STYLE_NOTES = {"grouped": "thousands commas", "continental": "decimal commas"}


@dataclass
class _ColumnStats:
    """What a column's cells allow."""

    # The ways of writing numbers that fit every cell so far, each with the kinds of number it found.
    styles: dict[str, set[str]]
    numbers: int = 0
    others: int = 0
    first_other: str = ""
    ambiguous: str = ""
    types: set[type] = field(default_factory=set)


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
    stats = [_ColumnStats({style: set() for style in styles}) for _ in table.columns]
    for row in table.rows():
        for column, cell in zip(stats, row.cells, strict=True):
            _observe(column, cell, table, row)
    columns, notes = _unique_names(list(table.columns)), list[str]()
    types = [
        _infer_type(e, f"Column {show(c)} of {table.name}", notes)
        for c, e in zip(columns, stats, strict=True)
    ]

    def records() -> Iterator[list[Any]]:
        for row in table.rows():
            yield [_sqlite_value(cell, *inferred) for cell, inferred in zip(row.cells, types, strict=True)]

    declared = ", ".join(
        f"{quote_identifier(column)} {kind}" for column, (kind, _) in zip(columns, types, strict=True)
    )
    database.execute(f"CREATE TABLE {quote_identifier(name)} ({declared})")
    database.executemany(
        f"INSERT INTO {quote_identifier(name)} VALUES ({', '.join('?' * len(columns))})", records()
    )
    return notes


def _parse_number(cell: Any, style: str) -> str | None:
    """The number that the cell writes in this style, respelled for Python."""
    text = str(int(cell)) if isinstance(cell, bool) else cell_text(cell).strip()
    if style == "continental":
        return re.sub(r"[. \xa0\u202f]", "", text).replace(",", ".") if _CONTINENTAL.fullmatch(text) else None
    if style == "grouped" and _GROUPED.fullmatch(text):
        return text.replace(",", "")
    return text if _PLAIN.fullmatch(text) else None


def _number_kind(number: str) -> str:
    if number.lstrip("-").isdigit():
        if len(number) > 20 or int(number) not in INT64:
            return "inexact"
        return "integer" if abs(int(number)) <= 2**53 else "long"
    return "real" if fits_float(number) else "inexact"


def _observe(column: _ColumnStats, cell: Any, table: Table, row: Row) -> None:
    if is_blank(cell):
        return
    column.types.add(type(cell))
    if not (text := cell_text(cell)).isascii():
        utf8(text, table.where(row))
    readings = {style: _parse_number(cell, style) for style in column.styles}
    for style, number in readings.items():
        if number is None:
            del column.styles[style]
        else:
            column.styles[style].add(_number_kind(number))
    if not column.ambiguous and len(set(readings.values()) - {None}) > 1:
        column.ambiguous = f"{show(text)} ({table.unit} {row.number})"
    if column.styles or _PLAIN.fullmatch(text.strip()):
        column.numbers += 1
    else:
        column.others += 1
        column.first_other = column.first_other or f"{show(text)} ({table.unit} {row.number})"


def _infer_type(column: _ColumnStats, subject: str, notes: list[str]) -> tuple[str, str]:
    """The column's SQLite type, and the style in which its numbers are written."""
    if column.types == {bytes}:
        return "BLOB", ""
    if not column.styles or not column.numbers:
        if column.numbers > column.others:
            notes.append(f"{subject} is kept as text, since {column.first_other} is not a plain number.")
        return "TEXT", ""
    if len(column.styles) > 1 and column.ambiguous:
        notes.append(f"{subject} is kept as text, since {column.ambiguous} may be a decimal or thousands.")
        return "TEXT", ""
    style, kinds = next(iter(column.styles.items()))
    if "inexact" in kinds or kinds >= {"long", "real"}:
        notes.append(f"{subject} is kept as text, since it has more digits than SQLite's numbers hold.")
        return "TEXT", ""
    if style in _STYLE_NOTES:
        notes.append(f"{subject} was read as numbers with {_STYLE_NOTES[style]}.")
    return "REAL" if "real" in kinds else "INTEGER", style


def _sqlite_value(cell: Any, kind: str, style: str) -> Any:
    if kind == "TEXT":
        return cell_text(cell) or None
    if is_blank(cell) or kind == "BLOB":
        return cell if isinstance(cell, bytes) else None
    number = _parse_number(cell, style) or ""
    return int(number) if kind == "INTEGER" else float(number)
