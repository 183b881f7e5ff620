"""A DuckDB file. It is open only while a request runs, so its writer is kept out no longer than that."""

import functools
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sayso.sql.catalog import Catalog
from sayso.sql.files import DatabaseFile, files_version
from sayso.sql.lexer import Token
from sayso.sql.sandbox import Message, run_worker
from sayso.sql.standard.database import WorkerCompiler, read_catalog, standard_dialect

DUCKDB = standard_dialect(
    name="DuckDB",
    hint="For dates, use year(d), month(d), date_trunc('month', d) and date_diff('day', a, b).",
    keeps_case=False,
    openings=frozenset({"SELECT", "VALUES", "WITH", "FROM", "("}),
    alias_clauses=frozenset({"SELECT", "WHERE"}),
    has_fields=True,
    row_ids=frozenset({"rowid"}),
)
_READ_MAGIC = "import sys; sys.stdout.buffer.write(open(sys.argv[1], 'rb').read(12)[8:])"


@dataclass(frozen=True)
class DuckDbFile(DatabaseFile):
    dialect, worker, log_suffix = DUCKDB, "sayso.sql.duckdb.worker", ".wal"

    def address(self) -> dict[str, Any]:
        return {"path": str(self.path)}

    def catalog(self) -> Catalog:
        return _catalog(self, self.data_version() or object())


@functools.lru_cache(maxsize=8)
def _catalog(database: DuckDbFile, version: object) -> Catalog:
    """`version` only keys the cache."""
    return read_catalog(database, DuckDbCompiler)


def is_duckdb(path: Path) -> bool:
    """By its name if that tells, or else by its header: both databases' files are often called `.db`."""
    if (suffix := path.suffix.lower()) in (".duckdb", ".ddb", ".sqlite", ".sqlite3"):
        return suffix in (".duckdb", ".ddb")
    return _has_magic(path, files_version([str(path)]) or object())


@functools.lru_cache(maxsize=64)
def _has_magic(path: Path, version: object) -> bool:
    """Another process reads it, for the reason that `files.py` gives."""
    command = [sys.executable, "-I", "-S", "-c", _READ_MAGIC, str(path)]
    return subprocess.run(command, capture_output=True).stdout == b"DUCK"


class DuckDbCompiler(WorkerCompiler):
    """The worker binds a query on an empty copy of the schema, and never opens the file for that."""

    def fault(self, text: str, tokens: list[Token]) -> Any:
        return self.ask("compile", text)

    def prefix_error(self, text: str, tokens: list[Token]) -> Any:
        return self.ask("prefix", text[: tokens[-1].end])

    def send(self, task: str, **details: Any) -> list[Message]:
        request = functools.partial(
            run_worker, self.database.worker, task=task, digest=self.digest, **details
        )
        messages = request()
        return request(schema=self.schema) if messages[0][0] == "unknown" else messages
