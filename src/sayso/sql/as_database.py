"""Lets a file of rows stand wherever a SQLite file is wanted."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from sayso.tables.database import load_sqlite
from sayso.tables.table import FORMATS, ReadOptions, TableError

Source = TypeVar("Source")


@contextmanager
def as_database(
    source: Source, options: ReadOptions | None = None
) -> Iterator[tuple[Source | Path, tuple[str, ...]]]:
    """A temporary SQLite copy of a table, and the notes on reading it. Anything else is passed through.

    It goes by the name, since opening a SQLite file here would drop the locks of the user's own connections.
    """
    name = os.fsdecode(source) if isinstance(source, str | os.PathLike) else ""
    if "://" in name or Path(name).suffix.lower() not in {*FORMATS, ".xls", ".txt"}:
        if options not in (None, ReadOptions()):
            raise TableError("The options for reading a table do not apply to a database.", "Leave them out.")
        yield source, ()
        return
    with tempfile.TemporaryDirectory(prefix="sayso-") as folder:
        copy = Path(folder, f"{Path(name).stem[:40]}.sqlite")
        yield copy, load_sqlite(Path(name).expanduser(), copy, options)
