"""SQLite decides what is valid: it compiles queries, and never runs them, on an empty copy of the schema."""

import base64
import contextlib
import functools
import re
import sqlite3
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from sayso.fork_safety import ForkSafeLock
from sayso.sql.definitions import SchemaRow, Table, create_statement, read_columns
from sayso.sql.expansion import may_exceed_limits
from sayso.sql.lexer import fold
from sayso.sql.sandbox import run_worker
from sayso.sql.worker import add_collations, compile_error

_STOP = "\x01"  # no token starts with this
_SECONDS, _MEMORY_MB = 1, 48
_MAX_CACHED = 16
_COMPUTES = re.compile(r"\bAS\b", re.IGNORECASE)  # a view, or a table with a generated column


class CompileLimitError(Exception):
    """Compiling a query took more than it may."""


def empty_copy(entries: Sequence[SchemaRow], tables: Sequence[Table] = ()) -> sqlite3.Connection:
    """The schema without its rows. One of `tables` that needs its application's own function
    becomes a plain table; any other entry that cannot be made is one that no query could use."""
    connection = sqlite3.connect(
        ":memory:", check_same_thread=False, isolation_level=None, cached_statements=0
    )
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    add_collations(connection, [entry.sql for entry in entries])
    plain = {table.name: table for table in tables if table.columns}
    # Virtual tables go first, because they make their own shadow tables.
    for _, name, sql in sorted(entries, key=lambda entry: not entry.sql.upper().startswith("CREATE VIRTUAL")):
        if fold(name) == "sqlite_sequence":  # reserved names come about only as side effects
            attempts = ['CREATE TABLE "\x01" (a INTEGER PRIMARY KEY AUTOINCREMENT)', 'DROP TABLE "\x01"']
        elif fold(name).startswith("sqlite_stat"):
            attempts = ["ANALYZE sqlite_master"]
        else:
            try:
                connection.execute(sql)
                continue
            except sqlite3.Error:
                attempts = [create_statement(plain[name])] if name in plain else []
        for attempt in attempts:
            with contextlib.suppress(sqlite3.Error):
                connection.execute(attempt)
    return connection


class QueryCompiler:
    """Callers pass only texts that start like a query: SQLite obeys some pragmas as it compiles them."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._lock = ForkSafeLock()
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        listing = connection.execute("SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'view')")
        self._definitions = {fold(name): sql for name, sql in listing if _COMPUTES.search(sql)}
        self._outcomes: dict[str, tuple[str, str | None]] = {}
        weakref.finalize(self, connection.close)

    def error(self, statement: str) -> str | None:
        """Why SQLite does not compile one whole statement, or None if it does. It may raise CompileLimitError."""
        if not may_exceed_limits(statement, self._definitions):
            return self._compile(statement)
        ending, detail = self._outcomes.get(statement) or self._compile_in_worker(statement)
        if ending == "cut":
            raise CompileLimitError(
                f"the query expands too far to compile within {_SECONDS} s and {_MEMORY_MB} MB: "
                "use fewer layers of CTEs, views and subqueries"
            )
        return detail

    def _compile_in_worker(self, statement: str) -> tuple[str, str | None]:
        with self._lock:
            has_pages = self._connection.execute("PRAGMA page_count").fetchone()[0]
            image = base64.b64encode(self._connection.serialize() if has_pages else b"").decode()
        memory = (_MEMORY_MB << 20) + 2 * len(image)
        *_, outcome = run_worker(uri=":memory:", image=image, sql=statement, seconds=_SECONDS, memory=memory)
        if len(self._outcomes) >= _MAX_CACHED:
            self._outcomes.clear()
        self._outcomes[statement] = outcome
        return outcome

    def _compile(self, statement: str) -> str | None:
        with self._lock:
            try:
                return compile_error(self._connection, statement)
            except sqlite3.Error as error:
                return str(error)
            except MemoryError:
                return "the query is too large to compile"

    def syntax_error(self, prefix: str) -> str | None:
        """Why no statement starts with these whole tokens, or None if the parser reads them all.

        An illegal token halts the parser right after them, before it looks up any name.
        """
        error = self._compile(f"{prefix} {_STOP}")
        return None if error == f'unrecognized token: "{_STOP}"' else error


@dataclass(frozen=True)
class Builtins:
    """What this build of SQLite offers in every database."""

    tables: dict[str, Table]
    functions: dict[str, dict[int, bool]]  # name -> number of arguments (-1: any) -> is it an aggregate


@functools.cache
def builtins() -> Builtins:
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        functions: dict[str, dict[int, bool]] = {}
        for name, _, kind, _, count, *_ in connection.execute("PRAGMA function_list"):
            functions.setdefault(fold(name), {})[max(count, -1)] = kind != "s"
        names = ["sqlite_master", "sqlite_schema", "sqlite_temp_master", "sqlite_temp_schema"]
        names += ["json_each", "json_tree", "jsonb_each", "jsonb_tree", "carray"]  # registered on first use
        names += [name for (name,) in connection.execute("PRAGMA module_list")]
        names += [f"pragma_{name}" for (name,) in connection.execute("PRAGMA pragma_list")]
        tables = [Table(name, read_columns(connection, name)[0], internal=True) for name in names]
    return Builtins({table.name: table for table in tables if table.columns}, functions)
