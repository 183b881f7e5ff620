"""Finds and opens what a question is asked of: a file, a server, or a temporary SQLite copy of a table."""

import importlib.util
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from sayso.errors import SaysoError, SchemaError, missing_extra
from sayso.messages import quantity, show_all
from sayso.sql.catalog import Catalog
from sayso.sql.duckdb.database import DuckDbFile, is_duckdb
from sayso.sql.duckdb.parquet import ParquetFiles, is_parquet
from sayso.sql.interface import CatalogSource, Database, DatabaseSource
from sayso.sql.postgres.database import PostgresServer
from sayso.sql.postgres.url import read_url
from sayso.sql.sqlite.catalog import catalog_from_entry, catalog_from_sql
from sayso.sql.sqlite.database import SqliteFile
from sayso.sql.sqlite.file import require_sqlite
from sayso.sql.verdict import excerpt
from sayso.storage import scratch_folder, writing
from sayso.tables.column_types.readings import Conventions
from sayso.tables.database import copy_tables
from sayso.tables.documents.document import is_document
from sayso.tables.table import FORMATS, ReadOptions, TableError, table_errors

_SCRIPT = re.compile(r"[\s\ufeff]*(--|/\*|(CREATE|DROP|PRAGMA|BEGIN|ATTACH)[\s;])", re.IGNORECASE)
_URL = re.compile(r"\s*(?:jdbc:)?([A-Za-z][A-Za-z0-9]+)(?:[+:][\w:+-]*)?://")
# A mistyped URL, one that pathlib has rewritten, or libpq's `host=... password=...`.
_MAY_HOLD_PASSWORD = re.compile(r":.*@|password\s*=|pwd\s*=", re.IGNORECASE | re.DOTALL)
_ENGINES = {
    "mysql": "MySQL",
    "mariadb": "MariaDB",
    "mssql": "SQL Server",
    "sqlserver": "SQL Server",
    "oracle": "Oracle",
    "mongodb": "MongoDB",
}
_GIVE = "Give the path of a SQLite, DuckDB or Parquet file, or a postgresql:// URL."


def load_catalog(source: CatalogSource) -> Catalog:
    """The current schema of a database, of SQLite's CREATE statements, or of one entry of a tables.json.

    A string may be a path or a URL. For text from a stranger, call `catalog_from_sql`, which opens neither.
    """
    if isinstance(source, Catalog):
        return source
    if isinstance(source, Mapping):
        return catalog_from_entry(source)
    database = find_database(source)
    return database.catalog() if database else catalog_from_sql(str(source))


def find_database(source: CatalogSource) -> Database | None:
    """The database that `source` names, or None if it holds the schema itself."""
    if isinstance(source, Catalog | Mapping):
        return None
    if not isinstance(source, Database | str | os.PathLike):
        raise SchemaError(
            f"A {type(source).__name__} is not a database.",
            "Give a database's path or URL, CREATE statements, or one entry of a tables.json.",
        )
    # Unlike Path.is_file, this takes text of any length.
    if isinstance(source, str) and _SCRIPT.match(source) and not os.path.isfile(source):  # noqa: PTH113
        return None
    return named_database(source)


def named_database(source: DatabaseSource) -> Database:
    """From a path or a URL. Nothing is opened yet."""
    if isinstance(source, Database):
        return source
    if not isinstance(source, str | os.PathLike):
        raise SaysoError(f"A {type(source).__name__} is not a database.", _GIVE)
    given = os.fspath(source)
    if given.startswith(("sqlite:///", "duckdb:///")):
        given = given.partition(":///")[2]
    elif url := _URL.match(given):  # the rest of a URL may hold a password, so it is never shown
        scheme = url[1].lower()
        if scheme in ("postgres", "postgresql"):
            _require("pg8000", "postgres", "PostgreSQL")
            return PostgresServer(read_url(given[url.end() :].strip()))
        engine = f" ({_ENGINES[scheme]})" if scheme in _ENGINES else ""
        raise SaysoError(f"sayso cannot read a {scheme} URL{engine}.", _GIVE)
    path = _existing(given)
    if path and is_parquet(path):
        _require("duckdb", "duckdb", "Querying Parquet in place")
        return ParquetFiles(path)
    if path and path.is_file():
        if not is_duckdb(path):
            return SqliteFile(path)
        _require("duckdb", "duckdb", "A DuckDB file")
        return DuckDbFile(path)
    if _MAY_HOLD_PASSWORD.search(given):
        raise SaysoError("The database is neither a file nor a URL, and may hold a password.", _GIVE)
    raise SaysoError(f"There is no database file at '{excerpt(given, 200)}'.", _GIVE)


def _existing(given: str | os.PathLike[str]) -> Path | None:
    try:
        return Path(given).expanduser().resolve(strict=True)
    except (OSError, ValueError, RuntimeError):
        return None


def _require(module: str, extra: str, purpose: str) -> None:
    if not importlib.util.find_spec(module):
        raise missing_extra(extra, purpose)


@contextmanager
def open_database(
    source: Any, options: ReadOptions | None = None, conventions: Conventions | None = None
) -> Iterator[Database]:
    """A table's copy lasts as long as the block. A bad database is refused here, before any model loads."""
    if _needs_copy(source, options, conventions):
        require_sqlite()
        with scratch_folder() as folder:
            copy = (
                folder
                / f"{Path(source).stem[:40] if isinstance(source, str | os.PathLike) else 'data'}.sqlite"
            )
            with table_errors(), writing("a copy of the table in the temporary folder"):
                notices, columns = copy_tables(source, copy, options, conventions or Conventions())
            yield SqliteFile(copy, notices=notices, columns=columns)
    elif options not in (None, ReadOptions()):
        raise TableError("The options for reading a table do not apply to a database.", "Leave them out.")
    elif isinstance(source, Database):
        yield source
    else:
        database = named_database(source)
        yield replace(database, notices=tuple(_notices(database.catalog())))


def _notices(catalog: Catalog) -> Iterator[str]:
    yield from catalog.notices
    if names := catalog.unreadable:
        yield (
            f"Left out {quantity(len(names), 'table or view', 'tables and views')}: {show_all(names, 5)}. "
            "Each is broken, or needs an extension, another file or another server."
        )


def open_catalog_source(
    source: Any, options: ReadOptions | None = None, conventions: Conventions | None = None
) -> AbstractContextManager[Any]:
    """Opens a table as a database. Any other source is one that `load_catalog` takes as it is."""
    return open_database(source, options, conventions) if _is_table(source) else nullcontext(source)


def _needs_copy(source: Any, options: ReadOptions | None, conventions: Conventions | None) -> bool:
    """Parquet is queried in place, unless the caller says how to read its texts. Without DuckDB a file is copied."""
    if not _is_table(source):
        return False
    as_stored = options in (None, ReadOptions()) and conventions in (None, Conventions())
    path = _existing(source) if as_stored and isinstance(source, str | os.PathLike) else None
    return not (path and (path.is_dir() or importlib.util.find_spec("duckdb")) and is_parquet(path))


def _is_table(source: object) -> bool:
    """The name decides, since opening a SQLite file here would drop the locks of the user's own connections."""
    if isinstance(source, Database):
        return False
    if not isinstance(source, str | os.PathLike):
        libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
        return not libraries.isdisjoint(("pandas", "polars", "pyarrow"))
    name = os.fsdecode(source)
    if "://" in name or (_MAY_HOLD_PASSWORD.search(name) and not _existing(name)):
        return False
    named = Path(name).suffix.lower() in {*FORMATS, ".xls"} or is_document(name)
    return named or os.path.isdir(name)  # noqa: PTH112 - Path's raises on a long name
