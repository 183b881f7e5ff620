"""Describes, judges and queries DuckDB, in the process of `child.py`."""

import contextlib
import functools
import json
import re
import threading
from collections.abc import Iterator
from typing import Any

import duckdb

from sayso.sql.child import Ending, RowSender, send
from sayso.sql.duckdb.guard import Fault, Guard
from sayso.sql.duckdb.opening import connect, empty_copy, lock, opened, quote
from sayso.sql.standard.sampling import sample

OVERHEAD = 256 << 20
_STOP = " \\"  # no token starts with this
_MAX_COPIES = 4
_PLAIN_TYPE = re.compile(r"[A-Z]+INT|U?INTEGER|BOOLEAN|DOUBLE|DECIMAL\([0-9, ]+\)|VARCHAR|BLOB")
_OWN = "database_name = system.main.current_database()"

_copies: dict[str, tuple[Any, set[str]]] = {}


@functools.cache
def builtins() -> tuple[Guard, list[tuple[str, str]]]:
    """The guard and the keywords."""
    with contextlib.closing(connect(":memory:", 64 << 20)) as connection:
        lock(connection, [])
        keywords = connection.execute("FROM duckdb_keywords() ORDER BY ALL").fetchall()
        return Guard.of(connection), keywords


def describe(request: dict[str, Any]) -> dict[str, Any]:
    guard, keywords = builtins()
    with opened(request, notices := list(request.get("notices", ()))) as connection:
        listing = f"""SELECT schema_name, table_name, 'table' FROM system.main.duckdb_tables() WHERE {_OWN}
            UNION ALL SELECT schema_name, view_name, 'view' FROM system.main.duckdb_views()
            WHERE {_OWN} AND NOT internal ORDER BY 1, 2"""
        ((database,),) = connection.execute("SELECT system.main.current_database()").fetchall()
        tables = {
            (schema, name): {
                "schema": schema,
                "name": name,
                "kind": "table" if "parquet" in request else kind,
                "reached": schema == "main",
                "internal": False,
                "columns": [],
                "primary_key": [],
                "foreign_keys": [],
            }
            for schema, name, kind in connection.execute(listing).fetchall()
        }
        listing = f"""SELECT schema_name, table_name, constraint_type, constraint_column_names, referenced_table,
            referenced_column_names FROM system.main.duckdb_constraints() WHERE {_OWN} ORDER BY constraint_index"""
        for schema, name, kind, own, other, theirs in connection.execute(listing).fetchall():
            if kind == "PRIMARY KEY":
                tables[schema, name]["primary_key"] = own
            elif kind == "FOREIGN KEY":  # DuckDB keeps one within its schema
                other = next(
                    (key[1] for key in tables if key[0] == schema and key[1].lower() == other.lower()), other
                )
                tables[schema, name]["foreign_keys"].append([own, schema, other, theirs])
        listing = f"SELECT schema_name, table_name, column_name, comment FROM system.main.duckdb_columns() WHERE {_OWN}"
        comments = {
            row[:3]: row[3] for row in connection.execute(f"{listing} AND comment NOT NULL").fetchall()
        }
        listing = f"SELECT type_name, labels FROM system.main.duckdb_types() WHERE {_OWN} AND labels NOT NULL"
        enums = connection.execute(f"{listing} AND schema_name = 'main' ORDER BY 1").fetchall()
        connection.execute("ROLLBACK")  # or a view that fails would end the transaction
        for key, table in tables.items():
            with contextlib.suppress(duckdb.Error):  # such as a view of another file
                rows = connection.execute(f"DESCRIBE FROM {quote(database, *key)}").fetchall()
                table["columns"] = [[name, kind, comments.get((*key, name))] for name, kind, *_ in rows]
    words = {
        "keywords": [word for word, _ in keywords],
        "never_names": [word for word, kind in keywords if kind in ("reserved", "type_function")],
        "not_always_names": [word for word, kind in keywords if kind == "column_name"],
        "functions": guard.functions,
        "forbidden": sorted(guard.known - guard.table_functions),
        "table_functions": sorted(guard.table_functions),
        "databases": [database],
    }
    return {"tables": list(tables.values()), "enums": enums, "words": words, "notices": notices}


def judge(request: dict[str, Any]) -> Ending:
    if request["digest"] not in _copies:
        if "schema" not in request:
            send("unknown")
            return "done", None
        if len(_copies) >= _MAX_COPIES:
            _copies.pop(next(iter(_copies)))[0].close()
        names = {table["name"].lower() for table in request["schema"]["tables"]}
        _copies[request["digest"]] = empty_copy(request["schema"], request["memory"]), names
    (connection, names), sql = _copies[request["digest"]], request["sql"]
    if request["task"] == "prefix":
        return "done", prefix_error(connection, sql)
    if not (fault := builtins()[0].fault(connection, sql, names) or bind_fault(connection, sql)):
        return "done", None
    message, offset, is_syntax = fault
    return "done", [message, offset and len(sql.encode()[:offset].decode(errors="ignore")), is_syntax]


def prefix_error(connection: Any, prefix: str) -> str | None:
    """DuckDB blames the last token of an unfinished text, so it is given one more, which it should blame."""
    try:
        connection.extract_statements(prefix + _STOP)
    except duckdb.Error as error:
        message, position = explain(error)
        if position is not None and position < len(prefix.encode()):
            return "" if message.startswith("syntax error") else message
    return None


def bind_fault(connection: Any, sql: str) -> Fault | None:
    try:
        connection.execute(f"DESCRIBE {sql}").fetchall()
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        message, position = explain(error)
        return message, position and max(position - len("DESCRIBE "), 0), False
    return None


def explain(error: Exception) -> tuple[str, int | None]:
    """An error's first line, and its position."""
    text = str(error)
    with contextlib.suppress(ValueError, KeyError):
        details = json.loads(text[text.index("{") :])
        position = int(details["position"]) if "position" in details else None
        return details["exception_message"].partition("\n")[0].rstrip("!."), position
    return text.partition("\n")[0], None


@contextlib.contextmanager
def within(connection: Any, seconds: float) -> Iterator[None]:
    (timer := threading.Timer(seconds, connection.interrupt)).start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def query(connection: Any, sql: str, rows: RowSender) -> Ending:
    listing = """SELECT table_name FROM system.main.duckdb_tables()
        UNION SELECT view_name FROM system.main.duckdb_views()"""
    names = {name.lower() for (name,) in connection.execute(f"{listing} WHERE NOT internal").fetchall()}
    if fault := builtins()[0].fault(connection, sql, names):
        return "error", fault[0]
    columns = [row[:2] for row in connection.execute(f"DESCRIBE {sql}").fetchall()]
    cells = [_cell(f"#{place}", kind) for place, (_, kind) in enumerate(columns, 1)]
    if any("::" in cell for cell in cells):
        sql = f"SELECT {', '.join(cells)} FROM ({sql}\n)"
    connection.execute(sql)
    batch = connection.fetchmany(1)
    send("columns", [name for name, _ in columns])
    while batch:
        for row in batch:
            rows.add(row)
        batch = connection.fetchmany(256)
    return "done", None


def _cell(column: str, kind: str) -> str:
    """Python's types lack infinite dates, nanoseconds and more, and would show a FLOAT's 19.99 as 19.9899997."""
    if _PLAIN_TYPE.fullmatch(kind):
        return column
    return f"{column}::VARCHAR::DOUBLE" if kind == "FLOAT" else f"{column}::VARCHAR"


def first_row(connection: Any, sql: str, seconds: float) -> Any:
    with contextlib.suppress(duckdb.Error), within(connection, seconds):
        return connection.execute(sql).fetchall()[0]
    return None


def serve(request: dict[str, Any]) -> Ending:
    try:
        if request["task"] == "schema":
            return "done", describe(request)
        if request["task"] in ("prefix", "compile"):
            return judge(request)
        with opened(request) as connection:
            if request["task"] == "sample":
                connection.execute("ROLLBACK")  # or a table that takes too long would end the transaction
                return sample(request["tables"], request["seconds"], functools.partial(first_row, connection))
            with within(connection, request["seconds"]):
                return query(connection, request["sql"], RowSender(request["max_rows"], request["memory"]))
    except duckdb.InterruptException:
        return "cut", "time"
    except duckdb.OutOfMemoryException:
        return "cut", "memory"
    except (duckdb.Error, RecursionError) as error:
        if "Could not set lock" in str(error) or "being used by another process" in str(error):
            return "unavailable", [
                "A program has the DuckDB file open for writing, and DuckDB then lets no other read it.",
                "Close that connection, or open it with read_only=True.",
            ]
        return "error", explain(error)[0]
