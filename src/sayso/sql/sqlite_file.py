"""Finding a user's database file, and opening it for reading only.

Only SQLite may open the file: on POSIX, closing any other descriptor of it would drop the locks that the
user's own connections hold.
"""

import os
import re
import sqlite3
import time
from pathlib import Path, PurePath
from urllib.parse import quote

from sayso.errors import SaysoError
from sayso.sql.verdict import excerpt

_URL = re.compile(r"(?:jdbc:)?([A-Za-z][A-Za-z0-9]+)(?:[+:][\w:+-]*)?://")
_ENGINES = {
    "postgres": "PostgreSQL",
    "postgresql": "PostgreSQL",
    "mysql": "MySQL",
    "mariadb": "MariaDB",
    "mssql": "SQL Server",
    "sqlserver": "SQL Server",
    "oracle": "Oracle",
    "duckdb": "DuckDB",
    "mongodb": "MongoDB",
}
_CLOCK_TICK_NS = 20_000_000


def require_sqlite() -> None:
    if sqlite3.sqlite_version_info < (3, 36):
        raise SaysoError(
            f"This Python is linked to SQLite {sqlite3.sqlite_version}, and sayso needs 3.36 or newer for SQL.",
            "Use a Python with a newer one, such as python.org's, uv's or conda's.",
        )


def database_path(database: str | os.PathLike[str]) -> Path:
    """The absolute path of an existing file, given as a path or as `sqlite:///path`."""
    if not isinstance(database, str | os.PathLike):
        raise SaysoError(f"A {type(database).__name__} is not a database.", "Give the path of a SQLite file.")
    given = os.fspath(database)
    if given.startswith("sqlite:///"):
        given = given.removeprefix("sqlite:///")
    elif url := _URL.match(given):  # the rest of a URL may hold a password, so it is never shown
        scheme = url[1].lower()
        engine = f" ({_ENGINES[scheme]})" if scheme in _ENGINES else ""
        raise SaysoError(
            f"sayso reads SQLite files only, and this is a {scheme} URL{engine}.",
            "Copy the tables to a SQLite file and give its path.",
        )
    try:
        path = Path(given).expanduser().resolve()
        if path.is_file():
            return path
    except (OSError, ValueError, RuntimeError):
        pass
    raise SaysoError(
        f"There is no database file at '{excerpt(given, 200)}'.", "Give the path of a SQLite file."
    )


def file_uri(path: PurePath) -> str:
    """SQLite refuses a URI with a host, so a Windows share's server stays in the path: file:////server/share."""
    name = path.as_posix()
    return f"file://{'' if name.startswith('/') else '/'}{quote(os.fsencode(name), safe='/:')}"


def read_only_uri(path: Path) -> str:
    """The URI that opens `path` without ever writing or creating it."""
    uri = f"{file_uri(path)}?mode=ro"
    if os.access(path.parent, os.W_OK) or Path(f"{path}-wal").exists():
        return uri
    # A WAL database needs side files even to be read, and they cannot be made in this folder. With no log
    # beside it, the file alone is the whole database.
    connection = sqlite3.connect(":memory:", uri=True)
    try:
        connection.execute("ATTACH ? AS probe", (uri,))
    except sqlite3.Error as error:
        if error.sqlite_errorname in ("SQLITE_CANTOPEN", "SQLITE_READONLY_DIRECTORY"):
            return f"{uri}&immutable=1"
    finally:
        connection.close()
    return uri


def file_version(path: Path) -> tuple[int, ...] | None:
    """A value that differs after any write. None while a write is too recent for the clock to tell."""
    marks: tuple[int, ...] = ()
    for name in (str(path), f"{path}-wal"):
        try:
            status = os.stat(name)  # noqa: PTH116 (runs on every check)
        except OSError:
            continue
        if status.st_size:  # readers make and touch empty logs
            tick = _CLOCK_TICK_NS if status.st_mtime_ns % 10**9 else 2 * 10**9  # some disks keep only seconds
            if abs(time.time_ns() - status.st_mtime_ns) < tick:
                return None
            marks += (status.st_ino, status.st_size, status.st_mtime_ns)
    return marks
