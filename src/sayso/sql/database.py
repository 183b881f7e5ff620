"""Opens what a question is asked of: a SQLite file, or a temporary SQLite copy of a table."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TypeGuard

from sayso.sql.catalog import CatalogSource, load_catalog
from sayso.sql.sqlite_file import database_path
from sayso.storage import scratch_folder, user_path
from sayso.tables.database import load_sqlite
from sayso.tables.table import FORMATS, ReadOptions, TableError


@dataclass(frozen=True)
class Database(os.PathLike[str]):
    """A readable SQLite file, which serves wherever its path does. `notices` say how a table was read into it."""

    path: Path
    notices: tuple[str, ...] = ()

    def __fspath__(self) -> str:
        return str(self.path)


@contextmanager
def open_database(source: str | os.PathLike[str], options: ReadOptions | None = None) -> Iterator[Database]:
    """A table's copy lasts as long as the block."""
    if _is_table(source):
        with scratch_folder() as folder:
            copy = folder / f"{Path(source).stem[:40]}.sqlite"
            yield Database(copy, load_sqlite(user_path(source), copy, options))
    elif options not in (None, ReadOptions()):
        raise TableError("The options for reading a table do not apply to a database.", "Leave them out.")
    else:
        load_catalog(path := database_path(source))  # a bad file is refused before any model loads
        yield Database(path)


def open_catalog_source(source: CatalogSource) -> AbstractContextManager[CatalogSource]:
    """Opens a table as a database. Any other source is one that `load_catalog` takes as it is."""
    return open_database(source) if _is_table(source) else nullcontext(source)


def _is_table(source: object) -> TypeGuard[str | os.PathLike[str]]:
    """The name decides, since opening a SQLite file here would drop the locks of the user's own connections."""
    name = os.fsdecode(source) if isinstance(source, str | os.PathLike) else ""
    return "://" not in name and Path(name).suffix.lower() in {*FORMATS, ".xls", ".txt"}
