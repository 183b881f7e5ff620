"""SQLite decides what is valid: it compiles queries, and never runs them, on an empty copy of the schema."""

import base64
import contextlib
import re
import sqlite3
import weakref
from collections.abc import Sequence

from sayso.fork_safety import ForkSafeLock
from sayso.sql.catalog import CompileLimitError
from sayso.sql.definitions import Table
from sayso.sql.lexer import Token, fold, unquote
from sayso.sql.sandbox import run_worker
from sayso.sql.sqlite import worker
from sayso.sql.sqlite.expansion import may_exceed_limits
from sayso.sql.sqlite.tables import SchemaRow, create_statement
from sayso.sql.sqlite.worker import add_collations, compile_error
from sayso.sql.verdict import Diagnostic, excerpt

_STOP = "\x01"  # no token starts with this
_SECONDS, _MEMORY_MB = 1, 48
_MAX_CACHED = 16
_COMPUTES = re.compile(r"\bAS\b", re.IGNORECASE)  # a view, or a table with a generated column
# SQLite takes these words for keywords or for names by what follows them.
_LOOKAHEAD = {"WINDOW": " w AS", "OVER": " (", "FILTER": " ("}
_PARSER_ERRORS = ("unrecognized token", "unknown join", "unknown or unsupported join")
_NAME_IN_MESSAGE = re.compile(r"(?:: |function )(?:.*\.)?(.+?)(?:\(\))?$")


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

    is_local = True

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._lock = ForkSafeLock()
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        listing = connection.execute("SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'view')")
        self._definitions = {fold(name): sql for name, sql in listing if _COMPUTES.search(sql)}
        self._outcomes: dict[str, tuple[str, str | None]] = {}
        weakref.finalize(self, connection.close)

    def error(self, text: str, tokens: list[Token], *, strict: bool = False) -> Diagnostic | None:
        error = self._error(_without_double_quotes(text, tokens) if strict else text)
        if error == "incomplete input":
            return Diagnostic("the query is unfinished", len(text), syntax=True)
        return _locate_error(error, tokens) if error else None

    def _error(self, statement: str) -> str | None:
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
        *_, outcome = run_worker(
            worker.__name__, task="compile", image=image, sql=statement, seconds=_SECONDS, memory=memory
        )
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

    def syntax_error(self, text: str, tokens: list[Token]) -> str | None:
        prefix = text[: tokens[-1].end]
        if (error := self._syntax_error(prefix)) is None:
            return None
        endings = [_LOOKAHEAD[tokens[-1].kind]] if tokens[-1].kind in _LOOKAHEAD else []
        if len(tokens) > 1 and tokens[-2].kind == "WINDOW":
            endings.append(" AS")
        return error if all(self._syntax_error(prefix + ending) for ending in endings) else None

    def _syntax_error(self, prefix: str) -> str | None:
        """An illegal token halts the parser right after the prefix, before it looks up any name."""
        error = self._compile(f"{prefix} {_STOP}")
        return None if error == f'unrecognized token: "{_STOP}"' else error


def _without_double_quotes(text: str, tokens: list[Token]) -> str:
    """The same query with backticks, which SQLite never takes for a string."""
    if '"' not in text:
        return text
    pieces, done = [], 0
    for token in tokens:
        if token.kind == "double":
            name = unquote('"', text[token.start + 1 : token.end - 1])
            pieces += [text[done : token.start], " `", name.replace("`", "``"), "` "]
            done = token.end
    return "".join(pieces) + text[done:]


def _locate_error(error: str, tokens: list[Token]) -> Diagnostic:
    """SQLite's message, at the last use of the name that it mentions, or else at the last token."""
    reason = excerpt(error, 200)
    mention = _NAME_IN_MESSAGE.search(reason)
    name = mention and fold(mention[1])
    token = next((token for token in reversed(tokens) if token.name == name), tokens[-1])
    return Diagnostic(reason, token.start, error.endswith("syntax error") or error.startswith(_PARSER_ERRORS))
