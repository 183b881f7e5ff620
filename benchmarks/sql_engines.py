"""Copies of Spider's SQLite databases in DuckDB and PostgreSQL, as a plain migration would make them.

Names keep their capitals. A column gets the narrowest type that holds its values, and a foreign key that of the column
it refers to. Foreign keys are NOT VALID in PostgreSQL, so that, as in SQLite, some rows may break them. DuckDB cannot
declare a key that a row breaks, so there it is left out.
"""

import contextlib
import functools
import itertools
import re
import secrets
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from postgres_server import server

from sayso.sql import ForeignKey, Table, load_catalog
from sayso.sql.lexer import quote_string
from sayso.sql.sandbox import stop_workers
from sayso.tables.database import quote_identifier

ENGINES = ("sqlite", "duckdb", "postgres")
_READERS = {"BIGINT": int, "DOUBLE PRECISION": float, "TEXT": str}


@dataclass
class Column:
    type: str
    values: list


def connect(source, read_only=False):
    """A connection with `execute` and `close`, made without sayso."""
    if isinstance(source, Path):
        import duckdb

        return duckdb.connect(source, read_only, {"threads": 1, "autoinstall_known_extensions": False})
    import pg8000.native

    url = urlsplit(source)
    connection = pg8000.native.Connection(url.username, url.hostname, url.path[1:], url.port, url.password)
    connection.execute = connection.run
    return connection


def compiles(connection, sql: str) -> bool:
    """The database's own verdict on a query. It runs nothing."""
    try:
        if hasattr(connection, "prepare_statement"):
            connection.close_prepared_statement(connection.prepare_statement(sql, ())[0])
            return True
        (statement,) = connection.extract_statements(sql)
        return statement.type.name == "SELECT" and connection.sql(sql) is not None
    except Exception:
        return False


@contextlib.contextmanager
def new_databases(engine: str) -> Iterator[Callable[[str], Path | str]]:
    """Gives a function that makes a database from statements. They all last as long as the block."""
    with contextlib.ExitStack() as stack:
        if engine == "postgres":
            url = stack.enter_context(server())
            admin = stack.enter_context(contextlib.closing(connect(url)))
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def create(statements: str) -> Path | str:
            name = f"db_{secrets.token_hex(4)}"
            if engine == "postgres":
                admin.execute(f"CREATE DATABASE {name}")
                stack.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
            source = f"{url.rpartition('/')[0]}/{name}" if engine == "postgres" else folder / f"{name}.duckdb"
            with contextlib.closing(connect(source)) as connection:
                connection.execute(statements)
            return source

        yield create
        stop_workers()


@contextlib.contextmanager
def spider_copies(engine: str) -> Iterator[Callable]:
    """Gives a function from a SQLite file to its copy's path or URL."""
    if engine == "sqlite":
        yield lambda path: path
        return
    with new_databases(engine) as create:
        yield functools.cache(lambda path: create(statements_for(path, engine)))


def statements_for(source, engine: str, spelled: Callable[[str], str] = str) -> str:
    """They make a SQLite file's tables and rows, or the empty tables of a tables.json entry."""
    tables = [table for table in load_catalog(source).tables if not table.internal]
    columns = {(t.name, c.name.lower()): _column(source, t, c) for t in tables for c in t.columns}
    for table, key in [(each, key) for each in tables for key in each.foreign_keys]:
        for own, theirs in zip(key.columns, key.references, strict=False):
            with contextlib.suppress(KeyError, ValueError):
                kind = columns[key.table, theirs.lower()].type
                columns[table.name, own.lower()] = _typed(kind, columns[table.name, own.lower()].values)
    copy = Copy({table.name: table for table in tables}, columns, spelled)
    if engine == "postgres":
        keys = [
            f"ALTER TABLE {copy.name(table)} ADD {copy.foreign_key(table, key)} NOT VALID"
            for table in tables
            for key in table.foreign_keys
            if copy.can_declare(table, key)
        ]
        return ";\n".join([*(each for table in tables for each in copy.statements(table, [])), *keys])
    statements, made = [], set()
    while tables:
        ready = (t for t in tables if {key.table for key in t.foreign_keys} <= made | {t.name})
        tables.remove(table := next(ready, tables[0]))
        keys = [key for key in table.foreign_keys if key.table in made and copy.keeps_to(table, key)]
        statements += copy.statements(table, keys)
        made.add(table.name)
    return ";\n".join(statements)


def _column(source, table: Table, column) -> Column:
    values = []
    if isinstance(source, Path):
        with contextlib.closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)) as opened:
            opened.text_factory = lambda raw: raw.decode(errors="replace")
            query = f"SELECT {quote_identifier(column.name)} FROM {quote_identifier(table.name)} NOT INDEXED"
            values = [value for (value,) in opened.execute(query)]
    kinds = {type(value) for value in values if value not in (None, "", "null")}
    if not re.search("INT|REAL|FLOA|DOUB|NUM|DEC", column.type.upper()) or not kinds <= {int, float}:
        return _typed("TEXT", values)
    return _typed("DOUBLE PRECISION" if float in kinds else "BIGINT", values)


def _typed(kind: str, values: list) -> Column:
    missing = (None,) if kind == "TEXT" else (None, "", "null")
    return Column(kind, [None if value in missing else _READERS[kind](value) for value in values])


@dataclass
class Copy:
    tables: dict[str, Table]
    columns: dict[tuple[str, str], Column]  # by the table's name, and the column's in lower case
    spelled: Callable[[str], str]

    def name(self, table: Table) -> str:
        return quote_identifier(self.spelled(table.name))

    def listed(self, table: Table, names) -> str:
        """SQLite lets a key spell a column in other capitals."""
        stored = {column.name.lower(): column.name for column in table.columns}
        return ", ".join(quote_identifier(self.spelled(stored[name.lower()])) for name in names)

    def rows(self, table: str, names) -> list[tuple]:
        return list(zip(*(self.columns[table, name.lower()].values for name in names), strict=True))

    def is_unique(self, table: str, names) -> bool:
        if not names or any((table, name.lower()) not in self.columns for name in names):
            return False
        found = self.rows(table, names)
        return len(set(found)) == len(found) and not any(None in row for row in found)

    def can_declare(self, table: Table, key: ForeignKey) -> bool:
        return self.is_unique(key.table, key.references) and all(
            self.columns[table.name, own.lower()].type == self.columns[key.table, theirs.lower()].type
            for own, theirs in zip(key.columns, key.references, strict=True)
        )

    def keeps_to(self, table: Table, key: ForeignKey) -> bool:
        own = {row for row in self.rows(table.name, key.columns) if None not in row}
        return self.can_declare(table, key) and own <= set(self.rows(key.table, key.references))

    def foreign_key(self, table: Table, key: ForeignKey) -> str:
        other = self.tables[key.table]
        target = f"{self.name(other)} ({self.listed(other, key.references)})"
        return f"FOREIGN KEY ({self.listed(table, key.columns)}) REFERENCES {target}"

    def statements(self, table: Table, keys: list[ForeignKey]) -> Iterator[str]:
        names, primary = [column.name for column in table.columns], self.listed(table, table.primary_key)
        parts = [f"{self.listed(table, [own])} {self.columns[table.name, own.lower()].type}" for own in names]
        if self.is_unique(table.name, table.primary_key):
            parts.append(f"PRIMARY KEY ({primary})")
        wanted = (k.references for t in self.tables.values() for k in t.foreign_keys if k.table == table.name)
        unique = {self.listed(table, own) for own in wanted if self.is_unique(table.name, own)} - {primary}
        parts += [f"UNIQUE ({own})" for own in sorted(unique)]
        parts += [self.foreign_key(table, key) for key in keys]
        yield f"CREATE TABLE {self.name(table)} ({', '.join(parts)})"
        values = (f"({', '.join(map(_literal, row))})" for row in self.rows(table.name, names))
        while batch := list(itertools.islice(values, 1000)):
            yield f"INSERT INTO {self.name(table)} VALUES {', '.join(batch)}"


def _literal(value) -> str:
    return "NULL" if value is None else quote_string(value) if isinstance(value, str) else repr(value)
