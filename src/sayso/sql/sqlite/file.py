"""Opening a user's SQLite file for reading only.

Only SQLite may open the file: on POSIX, closing any other descriptor of it would drop the locks that the
user's own connections hold.
"""

import os
import sqlite3
from pathlib import Path, PurePath
from urllib.parse import quote

from sayso.errors import SaysoError


def require_sqlite() -> None:
    if sqlite3.sqlite_version_info < (3, 36):
        raise SaysoError(
            f"This Python is linked to SQLite {sqlite3.sqlite_version}, and sayso needs 3.36 or newer for SQL.",
            "Use a Python with a newer one, such as python.org's, uv's or conda's.",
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
