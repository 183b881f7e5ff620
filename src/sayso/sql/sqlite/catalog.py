"""A SQLite schema, from a file, from CREATE statements or from a tables.json entry."""

import contextlib
import sqlite3
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sayso.errors import SaysoError, SchemaError
from sayso.messages import show
from sayso.sql.catalog import Catalog, cached
from sayso.sql.definitions import Table
from sayso.sql.lexer import fold
from sayso.sql.sandbox import run_worker
from sayso.sql.spider import spider_tables
from sayso.sql.sqlite import worker
from sayso.sql.sqlite.compiler import QueryCompiler, empty_copy
from sayso.sql.sqlite.dialect import SQLITE
from sayso.sql.sqlite.file import read_only_uri, require_sqlite
from sayso.sql.sqlite.tables import SchemaRow, create_statement, read_columns, read_tables
from sayso.sql.sqlite.worker import add_collations, schema_statements
from sayso.sql.verdict import excerpt

MAX_SCRIPT_CHARACTERS = 1_000_000
_SCRIPT_SECONDS = 3
_SCRIPT_MEMORY_MB = 64


def catalog_from_entry(entry: Mapping[str, Any]) -> Catalog:
    require_sqlite()
    tables = spider_tables(entry)
    return cached(("spider", tables), lambda: _from_tables(tables))


def catalog_from_sql(script: str) -> Catalog:
    """The schema that CREATE, ALTER and DROP statements leave. They run in a process with no database file,
    little time and little memory. A dump's rows, pragmas and transactions are skipped."""
    require_sqlite()
    if not isinstance(script, str):
        raise SchemaError(f"CREATE statements must be text, not a {type(script).__name__}.", "Give a string.")
    if len(script) > MAX_SCRIPT_CHARACTERS:
        raise SchemaError(
            f"The CREATE statements have {len(script):,} characters, and the limit is "
            f"{MAX_SCRIPT_CHARACTERS:,}.",
            "Leave out the rows, or give a SQLite file.",
        )
    return cached(script, lambda: _from_script(script))


def _catalog(tables: Sequence[Table], copy: sqlite3.Connection) -> Catalog:
    collations = add_collations(copy, schema_statements(copy))
    notice = (
        "Only the application that wrote this database has the collation {}. Texts under it were "
        "sorted by their letters, ignoring capitals and accents, and match only if they are the same."
    )
    return Catalog(tables, SQLITE, QueryCompiler(copy), [notice.format(show(name)) for name in collations])


def catalog_from_file(path: Path) -> Catalog:
    require_sqlite()
    try:
        with contextlib.closing(sqlite3.connect(read_only_uri(path), uri=True)) as connection:
            connection.text_factory = lambda raw: raw.decode(errors="replace")
            connection.execute("BEGIN")  # one state of the schema, whoever is writing
            listing = "SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL AND type != 'trigger'"
            entries = tuple(map(SchemaRow._make, connection.execute(listing)))
            return cached(entries, lambda: _from_connection(connection, entries))
    except (sqlite3.Error, UnicodeError) as error:
        busy = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
        fix = "Try again when its writer has finished." if busy else "Give a sound, unencrypted SQLite file."
        raise SaysoError(f"Cannot read '{excerpt(str(path), 200)}': {excerpt(str(error))}.", fix) from None


def _from_connection(connection: sqlite3.Connection, entries: Sequence[SchemaRow]) -> Catalog:
    # A view's columns cannot be read without them.
    add_collations(connection, [entry.sql for entry in entries])
    tables = read_tables(connection, entries)
    return _catalog(tables, empty_copy(entries, tables))


def _from_script(script: str) -> Catalog:
    memory = _SCRIPT_MEMORY_MB << 20
    *messages, (ending, detail) = run_worker(
        worker.__name__, task="define", script=script, seconds=_SCRIPT_SECONDS, memory=memory
    )
    if ending == "cut":
        raise SchemaError(
            f"The CREATE statements need too much {detail} (the limits are {_SCRIPT_SECONDS} s and "
            f"{_SCRIPT_MEMORY_MB} MB).",
            "Give plain definitions, or a SQLite file.",
        )
    if ending == "error":
        raise SchemaError(
            f"Cannot read the CREATE statements: {excerpt(detail, 200)}.", "Correct or remove it."
        )
    entries = [SchemaRow(*entry) for _, entry in messages]
    if not entries:
        raise SchemaError("The statements create no table.", "Give at least one CREATE TABLE.")
    copy = empty_copy(entries)
    return _catalog(read_tables(copy, entries), copy)


def _from_tables(tables: Sequence[Table]) -> Catalog:
    copy = empty_copy([SchemaRow("table", table.name, create_statement(table)) for table in tables])
    uses = Counter(fold(table.name) for table in tables)
    for table in tables:
        if uses[fold(table.name)] > 1 or not read_columns(copy, table.name)[0]:
            copy.close()
            raise SchemaError(
                f"SQLite cannot create the table '{excerpt(table.name)}'.",
                "Give it a name of its own, and 1 to 2,000 columns with different names.",
            )
    return _catalog(tables, copy)
