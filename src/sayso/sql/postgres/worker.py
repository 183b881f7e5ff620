"""Describes, judges and queries PostgreSQL, in the process of `child.py`. It keeps its last connection open."""

import contextlib
import functools
import json
from typing import Any

from pg8000.exceptions import DatabaseError, InterfaceError

from sayso.sql.child import Ending, RowSender, send
from sayso.sql.postgres.connection import Connection
from sayso.sql.postgres.guard import refusal
from sayso.sql.postgres.schema import describe
from sayso.sql.standard.sampling import sample

OVERHEAD = 128 << 20
_LIMITS = {"57014": "time", "53200": "memory", "53400": "memory", "54000": "memory"}  # by SQLSTATE
_LOCKED = "55P03"
_BRIEF_WAIT = "SET LOCAL lock_timeout = 3000"
# The server has no limit on a query's memory. It spills what passes work_mem, and only a superuser may bound that.
_WITHIN_MEMORY = """SELECT pg_catalog.set_config(name, '{0}', true) FROM pg_catalog.pg_settings
    WHERE CASE WHEN name = 'work_mem' OR name = 'temp_file_limit' AND pg_catalog.current_setting('is_superuser') = 'on'
    THEN setting::bigint NOT BETWEEN 0 AND {0} END"""

_kept: dict[str, Connection] = {}


def prefix(connection: Connection, sql: str, seconds: float) -> str:
    """`whole`, `unfinished`, `syntax`, or another complaint of the grammar. Its language does not matter."""
    try:
        connection.parse_alone(sql, seconds, _BRIEF_WAIT)
    except DatabaseError as error:
        details = _about_query(error)
        if details.get("R") == "scanner_yyerror":
            return "unfinished" if int(details["P"]) > len(sql) else "syntax"
        if details.get("F") == "gram.y":
            return details["M"]
    return "whole"


def fault(connection: Connection, sql: str, seconds: float, guarded: bool) -> Any:
    try:
        if not guarded:
            connection.parse_alone(sql, seconds, _BRIEF_WAIT)
            return None
        with connection.transaction(seconds, _BRIEF_WAIT):
            reason = refusal(connection, sql)
        return reason and [reason, None, reason.startswith("only")]
    except DatabaseError as error:
        details = _about_query(error)
        is_syntax = details.get("R") == "scanner_yyerror" or details.get("F") == "gram.y"
        return [details["M"], int(details["P"]) - 1 if "P" in details else None, is_syntax]


def _about_query(error: DatabaseError) -> dict[str, str]:
    """Raises the error again if it is about the server's state."""
    details: dict[str, str] = error.args[0]
    if details["C"] == _LOCKED or details["C"][:2] in ("08", "40", "53", "57", "58"):
        raise error
    return details


def query(connection: Connection, sql: str, rows: RowSender) -> Ending:
    if reason := refusal(connection, sql):
        return "error", reason
    sent = False

    def forward(result: Any) -> None:
        nonlocal sent
        if not sent:
            send("columns", [column["name"] for column in result.columns or ()])
        sent = True
        while result.rows:
            rows.add(result.rows.pop())

    connection.on_row = forward
    try:
        forward(connection.execute_unnamed(sql))
    finally:
        connection.on_row = None
    return "done", None


def first_row(connection: Connection, sql: str, seconds: float) -> Any:
    with contextlib.suppress(DatabaseError), connection.transaction(seconds):
        rows = connection.execute_simple(f"SELECT pg_catalog.row_to_json(found) FROM ({sql}) AS found").rows
        return json.loads(rows[0][0], object_pairs_hook=lambda pairs: [value for _, value in pairs])
    return None


def perform(connection: Connection, request: dict[str, Any]) -> Ending:
    seconds = request["seconds"]
    if request["task"] == "prefix":
        return "done", prefix(connection, request["sql"], seconds)
    if request["task"] == "compile":
        return "done", fault(connection, request["sql"], seconds, request["guarded"])
    if request["task"] == "sample":
        return sample(request["tables"], seconds, functools.partial(first_row, connection))
    if request["task"] == "schema":
        with connection.transaction(seconds, _BRIEF_WAIT):
            return "done", describe(connection)
    with connection.transaction(seconds, _WITHIN_MEMORY.format(request["memory"] >> 10)):
        return query(connection, request["sql"], RowSender(request["max_rows"], request["memory"]))


def serve(request: dict[str, Any]) -> Ending:
    login = request["login"]
    key, place = json.dumps(login), f"PostgreSQL at {login['host']}:{login['port']}"
    connection = _kept.pop(key, None)
    while _kept:
        _close(_kept.popitem()[1])
    if connection and connection.was_closed():
        _close(connection)
        connection = None
    try:
        connection = connection or Connection(login, request["seconds"] + 0.5)
    except (InterfaceError, DatabaseError, OSError, ValueError) as error:
        return "unavailable", [
            f"Cannot connect to {place}: {_cause(error)}.",
            "Check the URL and the server.",
        ]
    try:
        ending = perform(connection, request)
    except DatabaseError as error:
        code = error.args[0]["C"]
        ending = ("cut", _LIMITS[code]) if code in _LIMITS else ("error", _cause(error))
        if code == _LOCKED:
            ending = (
                "unavailable",
                [f"A table of {place} is locked.", "Try again when its writer has finished."],
            )
    except (InterfaceError, OSError) as error:
        _close(connection)
        return "unavailable", [f"The connection to {place} was lost: {_cause(error)}.", "Try again."]
    except BaseException:  # the rest of a result that is cut is still on its way
        _close(connection)
        raise
    _kept[key] = connection
    return ending


def _close(connection: Connection) -> None:
    with contextlib.suppress(InterfaceError, OSError):
        connection.close()


def _cause(error: BaseException) -> str:
    if isinstance(error, DatabaseError):
        return str(error.args[0]["M"])
    error = error.__cause__ or error
    text = getattr(error, "strerror", None) or str(error)
    return " ".join(text.replace("network error", "the server closed it").split()).rstrip(".")
