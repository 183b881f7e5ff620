"""Runs untrusted SQL on SQLite, in the process of `child.py`, on the standard library alone."""

import base64
import contextlib
import re
import sqlite3
import time
import unicodedata
from collections.abc import Iterable
from typing import Any

from sayso.sql.child import (
    SAMPLE_CHARACTERS,
    SAMPLE_ROWS,
    SAMPLE_VALUES,
    VALUE_OVERHEAD,
    Ending,
    RowSender,
    send,
    with_shares,
)

OVERHEAD = 128 << 20
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE}
UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
# Full-text and R-tree tables ask the first two themselves. The rest serve pragma_table_info() and its kin.
_HARMLESS_PRAGMAS = {"data_version", "page_size", "table_info", "table_xinfo", "table_list"}
_HARMLESS_PRAGMAS |= {"foreign_key_list", "index_list", "index_info", "index_xinfo"}
_PIECE = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?(?:\*/|\Z)|;""", re.DOTALL)
_VERB = re.compile(r"(?:\s|\ufeff|--[^\n]*|/\*.*?(?:\*/|\Z))*+(\w+|[^;]|)", re.DOTALL)
_SCHEMA_INSERT = re.compile(r"INSERT\s+INTO\s+\W?sqlite_(master|schema)\b", re.IGNORECASE)
_COLLATE = re.compile(r"""\bCOLLATE\b\s*(?:([\w$]+)|["'`\[]([^"'`\]\0]+))""", re.IGNORECASE)
_NO_EFFECT_ON_SCHEMA = {"", "INSERT", "REPLACE", "UPDATE", "DELETE", "PRAGMA", "BEGIN", "COMMIT", "END"}
_MAX_SCHEMA_BYTES = 16 << 20


def allow_defining(action: int, first: str | None, second: str | None, *_: object) -> int:
    if (
        action in (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_DETACH)
        or (action == sqlite3.SQLITE_PRAGMA and first not in _HARMLESS_PRAGMAS)
        or (action == sqlite3.SQLITE_FUNCTION and second in UNSAFE_FUNCTIONS)
    ):
        return sqlite3.SQLITE_DENY
    return sqlite3.SQLITE_OK


def allow_reading(action: int, first: str | None, second: str | None, *_: object) -> int:
    if action in (sqlite3.SQLITE_PRAGMA, sqlite3.SQLITE_FUNCTION):
        return allow_defining(action, first, second)
    if action == sqlite3.SQLITE_UPDATE and first == "sqlite_master":
        return sqlite3.SQLITE_IGNORE  # asked, and never done, when json_each and its kin declare columns
    return sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY


def alphabetical(text: str) -> tuple[str, str]:
    """Capitals and accents only break ties. No two texts are equal, so a unique index stays unique."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter)), text


def compare(first: str, second: str) -> int:
    return 0 if first == second else -1 if alphabetical(first) < alphabetical(second) else 1


def schema_statements(connection: sqlite3.Connection) -> list[str]:
    return [sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL")]


def add_collations(connection: sqlite3.Connection, statements: Iterable[str]) -> list[str]:
    """Stands in for each collation that only the database's own application has, and returns their names."""
    names = {
        (bare or quoted).upper(): bare or quoted
        for sql in statements
        for bare, quoted in _COLLATE.findall(sql)
    }
    unknown = [name for key, name in names.items() if key not in ("BINARY", "NOCASE", "RTRIM")]
    for name in unknown:
        connection.create_collation(name, compare)
    return unknown


def with_collations(
    connection: sqlite3.Connection, sql: str, memory: int, seconds: float
) -> sqlite3.Connection:
    """The connection on which to run a query that may need an unknown collation.

    An index in the application's order would miss rows under the stand-in, so it is rebuilt in a copy in memory.
    """
    statements = schema_statements(connection)
    if not any(map(_COLLATE.search, statements)):
        return connection
    connection.set_authorizer(allow_defining)  # SQLite obeys some pragmas as it compiles them
    try:
        compile_error(connection, sql)
        return connection
    except sqlite3.OperationalError:
        pass
    finally:
        connection.set_authorizer(None)
    unknown = {name.upper() for name in add_collations(connection, statements)}
    listing = """SELECT DISTINCT coll FROM sqlite_master m, pragma_index_list(m.name) i, pragma_index_xinfo(i.name)
        WHERE m.type = 'table' AND m.rootpage"""
    indexed = [name for (name,) in connection.execute(listing) if name.upper() in unknown] if unknown else []
    if not indexed:
        return connection
    connection.backup(copy := connect(":memory:", memory, seconds))
    add_collations(copy, statements)
    for name in indexed:
        copy.execute(f"REINDEX `{name}`")
    return copy


def connect(uri: str, memory: int, seconds: float) -> sqlite3.Connection:
    deadline = time.monotonic() + seconds
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=min(seconds / 2, 5))
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    connection.execute(f"PRAGMA hard_heap_limit = {memory}")
    connection.execute("PRAGMA temp_store = MEMORY")  # so a sort counts as memory, and cannot fill the disk
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    return connection


def query(connection: sqlite3.Connection, sql: str, rows: RowSender) -> Ending:
    connection.execute("PRAGMA query_only = ON")
    # An R-tree prepares its own writes as it connects, which the authorizer would refuse.
    virtual = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage = 0"
    for (name,) in connection.execute(virtual).fetchall():
        with contextlib.suppress(sqlite3.Error):
            connection.execute("SELECT * FROM pragma_table_info(?)", (name,)).fetchall()
    connection.set_authorizer(allow_reading)
    with contextlib.closing(connection.execute(sql)) as cursor:  # an open one would keep the file locked
        send("columns", [column[0] for column in cursor.description])
        for row in cursor:
            rows.add(row)
    return "done", None


def compile_error(connection: sqlite3.Connection, statement: str) -> str | None:
    try:
        connection.execute(f"EXPLAIN {statement}").close()
    except sqlite3.ProgrammingError as error:  # Python looks at parameters after SQLite has compiled
        return None if "binding" in str(error).lower() else str(error)
    except UnicodeDecodeError:  # the listing shows a blob literal as text
        pass
    return None


def sample(connection: sqlite3.Connection, tables: list[Any], seconds: float) -> Ending:
    """Each column's distinct short texts among its table's first rows. Tables share the limits."""
    connection.execute("PRAGMA query_only = ON")
    add_collations(connection, schema_statements(connection))  # a scan compares nothing
    connection.set_authorizer(allow_reading)
    budget = SAMPLE_VALUES
    for (table, columns), allowed, left in with_shares(tables, seconds):
        deadline = time.monotonic() + allowed
        connection.set_progress_handler(lambda limit=deadline: time.monotonic() > limit, 1000)  # type: ignore[misc]
        short = "CASE WHEN typeof({0}) = 'text' AND length({0}) <= {1} THEN {0} END"
        cells = ", ".join(short.format(column, SAMPLE_CHARACTERS) for column, _ in columns)
        found: list[dict[str, None]] = [{} for _ in columns]
        share, count, whole = max(budget // left // len(columns), 1), 0, False
        with contextlib.suppress(sqlite3.Error, MemoryError):  # what was read until then still serves
            for row in connection.execute(f"SELECT {cells} FROM {table} LIMIT {SAMPLE_ROWS}"):
                count += 1
                for values, value in zip(found, row, strict=True):
                    if value and len(values) < share:
                        values[value] = None
            whole = count < SAMPLE_ROWS and all(len(values) < share for values in found)
        budget -= sum(map(len, found))
        send("values", [[list(values) for values in found], whole])
    return "done", None


def statements(script: str) -> list[str]:
    found, start = [], 0
    for piece in _PIECE.finditer(script):
        # A trigger's body holds semicolons of its own.
        if piece[0] == ";" and sqlite3.complete_statement(script[start : piece.end()]):
            found.append(script[start : piece.end()])
            start = piece.end()
    return [*found, script[start:]]


def define(connection: sqlite3.Connection, script: str) -> Ending:
    add_collations(connection, [script])
    connection.set_authorizer(allow_defining)
    for number, statement in enumerate(statements(script), 1):
        opening = _VERB.match(statement)
        assert opening is not None
        verb = opening[1].upper()
        if verb in _NO_EFFECT_ON_SCHEMA and not _SCHEMA_INSERT.match(statement, opening.start(1)):
            continue
        if verb not in ("CREATE", "ALTER", "DROP"):
            return "error", f"statement {number} starts with {verb}, not CREATE, ALTER or DROP"
        try:
            connection.execute(statement)
        except sqlite3.OperationalError as error:
            if "internal use: sqlite_sequence" not in str(error):  # the shell's .schema prints that table
                error.args = (f"statement {number}: {error}",)
                raise
    entries = connection.execute(
        "SELECT type, name, sql FROM sqlite_master UNION ALL SELECT type, name, sql FROM sqlite_temp_master"
    ).fetchall()
    size = 0
    for kind, name, sql in entries:
        if kind in ("table", "view"):
            size += schema_bytes(connection, kind, name)
        if size > _MAX_SCHEMA_BYTES:
            return "cut", "memory"
        if sql and kind != "trigger":
            send("entry", [kind, name, sql])
    return "done", None


def schema_bytes(connection: sqlite3.Connection, kind: str, name: str) -> int:
    """The bytes that the parent will keep for this table. A few words can copy thousands of columns, and
    views can expand without bound, so that is tried here first."""
    quoted = '"' + name.replace('"', '""') + '"'
    try:
        if kind == "view":
            connection.execute(f"EXPLAIN SELECT * FROM {quoted}").close()
        columns = connection.execute(f"PRAGMA table_xinfo({quoted})").fetchall()
    except sqlite3.OperationalError as error:
        error.args = (f"{kind} {name}: {error}",)
        raise
    return sum(4 * (len(column[1]) + len(column[2]) + VALUE_OVERHEAD) for column in columns)


def serve(request: dict[str, Any]) -> Ending:
    memory, seconds = request["memory"], request["seconds"]
    try:
        with contextlib.closing(connect(request.get("uri", ":memory:"), memory, seconds)) as connection:
            if request["task"] == "define":
                return define(connection, request["script"])
            if request["task"] == "sample":
                return sample(connection, request["tables"], seconds)
            if request["task"] == "compile":
                if request["image"]:
                    connection.deserialize(base64.b64decode(request["image"]))
                    add_collations(connection, schema_statements(connection))
                return "done", compile_error(connection, request["sql"])
            with contextlib.closing(with_collations(connection, request["sql"], memory, seconds)) as collated:
                return query(collated, request["sql"], RowSender(request["max_rows"], memory))
    except (sqlite3.Error, ValueError) as error:
        limits = {"SQLITE_INTERRUPT": "time", "SQLITE_TOOBIG": "memory"}
        limit = limits.get(getattr(error, "sqlite_errorname", ""))
        return ("cut", limit) if limit else ("error", str(error))
