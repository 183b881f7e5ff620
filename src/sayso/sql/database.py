"""Opens what a question is asked of: a SQLite file, or a temporary SQLite copy of a table."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sayso.messages import show
from sayso.sql.catalog import load_catalog
from sayso.sql.sqlite_file import database_path, require_sqlite
from sayso.sql.typed_columns import fit_query
from sayso.storage import scratch_folder, writing
from sayso.tables.column_types.readings import Conventions
from sayso.tables.database import LoadedColumn, copy_tables
from sayso.tables.documents.document import is_document
from sayso.tables.table import FORMATS, ReadOptions, TableError, table_errors


@dataclass(frozen=True)
class Database(os.PathLike[str]):
    """A readable SQLite file, which serves wherever its path does. `notices` say what was assumed in reading it."""

    path: Path
    notices: tuple[str, ...] = ()
    columns: Sequence[LoadedColumn] = field(default=(), compare=False)  # if it is the copy of a table

    def __fspath__(self) -> str:
        return str(self.path)

    def fit(self, sql: str) -> str:
        """The query with its literals as they are stored. Raises if a column would give it a wrong answer."""
        return fit_query(sql, self.columns)


@contextmanager
def open_database(
    source: Any, options: ReadOptions | None = None, conventions: Conventions | None = None
) -> Iterator[Database]:
    """A table's copy lasts as long as the block."""
    require_sqlite()
    if _is_table(source):
        with scratch_folder() as folder:
            copy = (
                folder
                / f"{Path(source).stem[:40] if isinstance(source, str | os.PathLike) else 'data'}.sqlite"
            )
            with table_errors(), writing("a copy of the table in the temporary folder"):
                notices, columns = copy_tables(source, copy, options, conventions or Conventions())
            yield Database(copy, notices, columns)
    elif options not in (None, ReadOptions()):
        raise TableError("The options for reading a table do not apply to a database.", "Leave them out.")
    elif isinstance(source, Database):
        yield source
    else:
        catalog = load_catalog(path := database_path(source))  # a bad file is refused before any model loads
        notice = (
            "Only the application that wrote this database has the collation {}. Texts under it were "
            "sorted by their letters, ignoring capitals and accents, and match only if they are the same."
        )
        yield Database(path, tuple(notice.format(show(name)) for name in catalog.collations))


def open_catalog_source(
    source: Any, options: ReadOptions | None = None, conventions: Conventions | None = None
) -> AbstractContextManager[Any]:
    """Opens a table as a database. Any other source is one that `load_catalog` takes as it is."""
    return open_database(source, options, conventions) if _is_table(source) else nullcontext(source)


def _is_table(source: object) -> bool:
    """The name decides, since opening a SQLite file here would drop the locks of the user's own connections."""
    if not isinstance(source, str | os.PathLike):
        libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
        return not libraries.isdisjoint(("pandas", "polars", "pyarrow"))
    name = os.fsdecode(source)
    named = Path(name).suffix.lower() in {*FORMATS, ".xls"} or is_document(name)
    return "://" not in name and (named or os.path.isdir(name))  # noqa: PTH112 - Path's raises on a long name
