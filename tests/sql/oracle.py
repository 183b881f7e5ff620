"""The test schema, the query files, and SQLite's own verdict, reached without any of sayso's code."""

import re
import sqlite3
from pathlib import Path

DATA = Path(__file__).parent / "data"
SCHEMA = (DATA / "schema.sql").read_text(encoding="utf-8")

_connection = sqlite3.connect(":memory:", cached_statements=0)
_connection.executescript(SCHEMA)
_connection.text_factory = bytes


def cases(name: str, engine: str = "sqlite") -> list[str]:
    """The lines of a data file that apply to this engine, and to this version of SQLite."""
    found = []
    for line in (DATA / name).read_text(encoding="utf-8").splitlines():
        minor, only, text = re.fullmatch(r"(?:\[(?:3\.(\d+)|(\w+))\] )?(.*)", line).groups()
        applies = only in (None, engine) and sqlite3.sqlite_version_info >= (3, int(minor or 0))
        if applies and not line.startswith("#"):
            found.append(text.replace("⏎", "\n"))
    return found


def is_query(sql: str) -> bool:
    """Whether SQLite compiles `sql` as one statement, and that statement is a SELECT which writes nothing."""
    actions = []

    def record(action, table, *_):
        if table != "sqlite_master" or action != sqlite3.SQLITE_UPDATE:  # json_each asks this as it connects
            actions.append(action)
        return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_PRAGMA else sqlite3.SQLITE_OK

    _connection.set_authorizer(record)
    try:
        _connection.execute(f"EXPLAIN {sql}").close()
    except sqlite3.Error as error:
        if "binding" not in str(error).lower():
            return False
    reading = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
    return bool(actions) and set(actions) <= reading
