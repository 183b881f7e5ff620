"""A SQLite file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sayso.sql.catalog import Catalog
from sayso.sql.files import DatabaseFile
from sayso.sql.sqlite.catalog import catalog_from_file
from sayso.sql.sqlite.dialect import SQLITE
from sayso.sql.sqlite.file import read_only_uri, require_sqlite
from sayso.sql.sqlite.typed_columns import fit_query
from sayso.tables.database import LoadedColumn


@dataclass(frozen=True)
class SqliteFile(DatabaseFile):
    dialect, worker, log_suffix = SQLITE, "sayso.sql.sqlite.worker", "-wal"

    columns: Sequence[LoadedColumn] = field(default=(), compare=False, repr=False)  # of the copy of a table

    def address(self) -> dict[str, Any]:
        require_sqlite()
        return {"uri": read_only_uri(self.path)}

    def catalog(self) -> Catalog:
        return catalog_from_file(self.path)

    def fit(self, sql: str) -> str:
        return fit_query(sql, self.columns) if self.columns else sql
