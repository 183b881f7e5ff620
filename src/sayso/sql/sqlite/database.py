"""A SQLite file."""

from dataclasses import dataclass
from typing import Any

from sayso.sql.catalog import Catalog
from sayso.sql.files import DatabaseFile
from sayso.sql.sqlite.catalog import catalog_from_file
from sayso.sql.sqlite.dialect import SQLITE
from sayso.sql.sqlite.file import read_only_uri, require_sqlite


@dataclass(frozen=True)
class SqliteFile(DatabaseFile):
    dialect, worker, log_suffix = SQLITE, "sayso.sql.sqlite.worker", "-wal"

    def address(self) -> dict[str, Any]:
        require_sqlite()
        return {"uri": read_only_uri(self.path)}

    def catalog(self) -> Catalog:
        return catalog_from_file(self.path)
