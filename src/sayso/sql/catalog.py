"""A database's schema, from a file, from CREATE statements or from a tables.json entry."""

import contextlib
import functools
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from sayso.errors import SaysoError, SchemaError
from sayso.sql.compiler import QueryCompiler, empty_copy
from sayso.sql.definitions import SchemaRow, Table, create_statement, read_columns, read_tables
from sayso.sql.lexer import fold
from sayso.sql.sandbox import run_worker
from sayso.sql.spider import spider_tables
from sayso.sql.sqlite_file import database_path, read_only_uri, require_sqlite
from sayso.sql.verdict import excerpt
from sayso.sql.worker import add_collations, schema_statements

MAX_CACHED = 64
MAX_SCRIPT_CHARACTERS = 1_000_000
_SCRIPT_SECONDS = 3
_SCRIPT_MEMORY_MB = 64
_SCRIPT = re.compile(r"[\s\ufeff]*(--|/\*|(CREATE|DROP|PRAGMA|BEGIN|ATTACH)[\s;])", re.IGNORECASE)


class Catalog:
    """One state of a schema. It never changes, and threads can share it. `load_catalog` makes one.

    While a schema stays the same and stays cached, so does its catalog: it can key a weak dictionary.
    """

    def __init__(self, tables: Sequence[Table], copy: sqlite3.Connection) -> None:
        self.tables = tuple(table for table in tables if table.columns)
        # Broken views, and virtual tables whose extension is not loaded.
        self.unreadable = tuple(table.name for table in tables if not table.columns)
        # Those that only the database's application has. Queries run with a stand-in.
        self.collations = tuple(add_collations(copy, schema_statements(copy)))
        self._by_name = {fold(table.name): table for table in self.tables}
        self._compiler = QueryCompiler(copy)

    def table(self, name: str) -> Table | None:
        """The table or view of this name, in any case."""
        return self._by_name.get(fold(name))

    def tables_with(self, column: str, *, prefix: bool = False) -> tuple[str, ...]:
        """The user's tables that have this column or, with `prefix`, one that starts so."""
        name = fold(column)
        if not prefix:
            return tuple(self._owners.get(name, ()))
        owners = (tables for known, tables in self._owners.items() if known.startswith(name))
        return tuple(dict.fromkeys(table for tables in owners for table in tables))

    @functools.cached_property
    def _owners(self) -> dict[str, list[str]]:
        owners: dict[str, list[str]] = {}
        for table in self.tables:
            for column in () if table.internal else table.columns:
                owners.setdefault(fold(column.name), []).append(table.name)
        return owners

    def __repr__(self) -> str:
        return f"<Catalog of {len(self.tables)} tables>"


CatalogSource: TypeAlias = Catalog | str | os.PathLike[str] | Mapping[str, Any]


def load_catalog(source: CatalogSource) -> Catalog:
    """The current schema of a SQLite file, of CREATE statements, or of one entry of a tables.json.

    A string may be a path. For text from a stranger, call `catalog_from_sql`, which never opens a file.
    """
    if isinstance(source, Catalog):
        return source
    require_sqlite()
    if isinstance(source, Mapping):
        tables = spider_tables(source)
        return _cached(("spider", tables), lambda: _from_tables(tables))
    if path := source_path(source):
        return _from_file(path)
    return catalog_from_sql(str(source))


def source_path(source: CatalogSource) -> Path | None:
    """The file that `source` names, or None if it holds the schema itself."""
    if isinstance(source, Catalog | Mapping):
        return None
    if not isinstance(source, str | os.PathLike):
        raise SchemaError(
            f"A {type(source).__name__} is not a database.",
            "Give the path of a SQLite file, CREATE statements, or one entry of a tables.json.",
        )
    # Unlike Path.is_file, this takes text of any length.
    if isinstance(source, str) and _SCRIPT.match(source) and not os.path.isfile(source):  # noqa: PTH113
        return None
    return database_path(source)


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
    return _cached(script, lambda: _from_script(script))


def _cached(schema: Hashable, build: Callable[[], Catalog]) -> Catalog:
    if not (slot := _cache_slot(schema)):
        slot.append(build())
    return slot[0]


@functools.lru_cache(MAX_CACHED)
def _cache_slot(schema: Hashable) -> list[Catalog]:
    """The key is the schema itself, so an entry is never stale."""
    return []


def _from_file(path: Path) -> Catalog:
    try:
        with contextlib.closing(sqlite3.connect(read_only_uri(path), uri=True)) as connection:
            connection.text_factory = lambda raw: raw.decode(errors="replace")
            connection.execute("BEGIN")  # one state of the schema, whoever is writing
            listing = "SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL AND type != 'trigger'"
            entries = tuple(map(SchemaRow._make, connection.execute(listing)))
            return _cached(entries, lambda: _from_connection(connection, entries))
    except (sqlite3.Error, UnicodeError) as error:
        busy = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
        fix = "Try again when its writer has finished." if busy else "Give a sound, unencrypted SQLite file."
        raise SaysoError(f"Cannot read '{excerpt(str(path), 200)}': {excerpt(str(error))}.", fix) from None


def _from_connection(connection: sqlite3.Connection, entries: Sequence[SchemaRow]) -> Catalog:
    # A view's columns cannot be read without them.
    add_collations(connection, [entry.sql for entry in entries])
    tables = read_tables(connection, entries)
    return Catalog(tables, empty_copy(entries, tables))


def _from_script(script: str) -> Catalog:
    memory = _SCRIPT_MEMORY_MB << 20
    *messages, (ending, detail) = run_worker(
        uri=":memory:", script=script, seconds=_SCRIPT_SECONDS, memory=memory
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
    return Catalog(read_tables(copy, entries), copy)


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
    return Catalog(tables, copy)
