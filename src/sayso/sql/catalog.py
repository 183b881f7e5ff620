"""One state of a database's schema, with the means to judge a query on it."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from sayso.sql.definitions import Table
from sayso.sql.dialect import Dialect
from sayso.sql.lexer import Token, fold
from sayso.sql.verdict import Diagnostic

MAX_CACHED = 64


class CompileLimitError(Exception):
    """Compiling a query took more than it may."""


class Compiler(Protocol):
    """The database's own judgement. It runs nothing. Callers pass only texts that start like a query."""

    is_local: bool  # else each call may cost a round trip

    def error(self, text: str, tokens: list[Token], *, strict: bool = False) -> Diagnostic | None:
        """Why one whole statement is no read-only query. It may raise CompileLimitError."""

    def syntax_error(self, text: str, tokens: list[Token]) -> str | None:
        """Why no statement starts with these whole tokens of `text`."""


class Catalog:
    """One state of a schema. It never changes, and threads can share it. `load_catalog` makes one.

    While a schema stays the same and stays cached, so does its catalog: it can key a weak dictionary.
    """

    def __init__(
        self, tables: Sequence[Table], dialect: Dialect, compiler: Compiler, notices: Sequence[str] = ()
    ) -> None:
        self.tables = tuple(table for table in tables if table.columns)
        # Broken views, and whatever needs an extension, another file or another server.
        self.unreadable = tuple(table.name for table in tables if not table.columns)
        self.notices = tuple(notices)  # what was assumed in reading it
        self.dialect, self._compiler = dialect, compiler
        self._by_name = {fold(table.name): table for table in self.tables} | {t.name: t for t in self.tables}

    def table(self, name: str) -> Table | None:
        """The table or view of this name, in any case."""
        return self._by_name.get(name) or self._by_name.get(fold(name))

    def quote_table(self, name: str) -> str:
        """A table's name as a query must write it."""
        table = self.table(name)
        return ".".join(map(self.dialect.quote, table.path if table and table.needs_schema else [name]))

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


def cached(schema: Hashable, build: Callable[[], Catalog]) -> Catalog:
    if not (slot := _cache_slot(schema)):
        slot.append(build())
    return slot[0]


@functools.lru_cache(MAX_CACHED)
def _cache_slot(schema: Hashable) -> list[Catalog]:
    """The key is the schema itself, so an entry is never stale."""
    return []
