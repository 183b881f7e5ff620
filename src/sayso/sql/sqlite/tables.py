"""How SQLite reports tables, columns and keys."""

import re
import sqlite3
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from sayso.sql.definitions import ColumnDef, ForeignKey, Table
from sayso.sql.lexer import fold, unquote
from sayso.tables.database import MEANING
from sayso.tables.database import quote_identifier as quote

_SHADOWS = ("config", "content", "data", "docsize", "idx", "node", "parent", "rowid", "segdir", "segments")
_COLUMN_MEANING = re.compile(rf'"((?:[^"]|"")*+)"(?: \w+ {re.escape(MEANING)}([^*]*) \*/)?')


class SchemaRow(NamedTuple):
    """A row of sqlite_master."""

    kind: str
    name: str
    sql: str


def read_columns(connection: sqlite3.Connection, name: str) -> tuple[tuple[ColumnDef, ...], tuple[str, ...]]:
    """A table's columns and primary key. There are no columns if SQLite cannot open the table."""
    try:
        rows = connection.execute(f"PRAGMA table_xinfo({quote(name)})").fetchall()
    except sqlite3.OperationalError:
        return (), ()
    columns = tuple(ColumnDef(row[1], row[2], hidden=row[6] == 1) for row in rows)  # 2 and 3 are generated
    return columns, tuple(row[1] for row in sorted(rows, key=lambda row: row[5]) if row[5])


def read_tables(connection: sqlite3.Connection, entries: Sequence[SchemaRow]) -> tuple[Table, ...]:
    """Every table and view among `entries`, with no columns where it cannot be read."""
    virtual = {entry.name for entry in entries if entry.sql.upper().startswith("CREATE VIRTUAL")}
    shadows = {f"{name}_{suffix}" for name in virtual for suffix in (*_SHADOWS, "stat")}
    tables = {
        fold(name): Table(
            name,
            *read_columns(connection, name),
            kind="view" if kind == "view" else "virtual" if name in virtual else "table",
            internal=name in shadows or fold(name).startswith("sqlite_"),
        )
        for kind, name, _ in entries
        if kind != "index"
    }
    statements = {entry.name: entry.sql for entry in entries}
    return tuple(
        replace(
            table,
            columns=_with_meanings(table.columns, statements[table.name]),
            foreign_keys=_foreign_keys(connection, table.name, tables),
        )
        for table in tables.values()
    )


def _with_meanings(columns: tuple[ColumnDef, ...], statement: str) -> tuple[ColumnDef, ...]:
    if MEANING not in statement:
        return columns
    meanings = {unquote('"', name): meaning for name, meaning in _COLUMN_MEANING.findall(statement)}
    return tuple(replace(column, meaning=meanings.get(column.name, "")) for column in columns)


def _foreign_keys(
    connection: sqlite3.Connection, name: str, tables: dict[str, Table]
) -> tuple[ForeignKey, ...]:
    rows = connection.execute(f"PRAGMA foreign_key_list({quote(name)})").fetchall()
    keys = []
    for _, group in groupby(rows, key=lambda row: row[0]):
        _, _, targets, columns, references, *_ = zip(*group, strict=True)
        target = tables.get(fold(targets[0]), Table(targets[0], ()))
        keys.append(
            ForeignKey(columns, target.name, target.primary_key if None in references else references)
        )
    return tuple(reversed(keys))  # SQLite lists the last one first


def create_statement(table: Table) -> str:
    """A plain table with the same columns and types."""
    columns = ", ".join(f"{quote(c.name)} {quote(c.type) if c.type else ''}" for c in table.columns)
    return f"CREATE TABLE {quote(table.name)} ({columns})"
