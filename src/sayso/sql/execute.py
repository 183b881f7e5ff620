"""Running one query against a file: read-only, and within limits."""

import math
import os
from dataclasses import dataclass
from typing import Literal

from sayso.errors import SaysoError
from sayso.notebook import Grid, Tabular
from sayso.sql.lexer import tokenize
from sayso.sql.lexical import invalid_text, not_a_query
from sayso.sql.sandbox import run_worker
from sayso.sql.settings import check_limit
from sayso.sql.sqlite_file import database_path, read_only_uri, require_sqlite
from sayso.sql.verdict import excerpt

Value = int | float | str | bytes | None


@dataclass(frozen=True)
class QueryResult(Tabular):
    """`cut` names the limit that ended the query early, and is None when `rows` is the whole answer.

    A query that is cut before its first row has no columns either.
    """

    columns: list[str]
    rows: list[tuple[Value, ...]]
    cut: Literal["rows", "time", "memory"] | None = None

    def _grid(self) -> Grid:
        return Grid(
            self.columns, self.rows, [f"The query reached its limit of {self.cut}."] if self.cut else []
        )


def run_query(
    database: str | os.PathLike[str],
    sql: str,
    *,
    max_rows: int | None = None,
    max_seconds: float = 10.0,
    max_memory_mb: int = 256,
) -> QueryResult:
    """Run one read-only statement in a process of its own. Bytes that are not UTF-8 become U+FFFD in text."""
    check_limits(max_rows, max_seconds, max_memory_mb)
    require_sqlite()
    path = database_path(database)
    if diagnostic := invalid_text(sql) or not_a_query(tokenize(sql)):
        raise SaysoError(f"The query was not run: {diagnostic.reason}.", "Give one SELECT statement.")
    *messages, (ending, detail) = run_worker(
        uri=read_only_uri(path), sql=sql, max_rows=max_rows, seconds=max_seconds, memory=max_memory_mb << 20
    )
    if ending == "error":
        raise SaysoError(
            f"The query failed on '{excerpt(path.name)}': {excerpt(detail, 200).rstrip('.')}.",
            "Give one read-only query that fits this SQLite database.",
        )
    rows = [
        tuple(bytes.fromhex(value[0]) if isinstance(value, list) else value for value in row)
        for _, row in messages[1:]
    ]
    return QueryResult(messages[0][1] if messages else [], rows, detail)


def json_rows(rows: list[tuple[Value, ...]]) -> list[list[object]]:
    """JSON has neither bytes nor infinity."""
    infinities: dict[Value, str] = {math.inf: "Infinity", -math.inf: "-Infinity"}
    return [[{"hex": v.hex()} if isinstance(v, bytes) else infinities.get(v, v) for v in row] for row in rows]


def check_limits(max_rows: int | None, max_seconds: float, max_memory_mb: int) -> None:
    check_limit("max_rows", 1 if max_rows is None else max_rows, int, 1, 10**9)
    check_limit("max_seconds", max_seconds, float, 0.001, 86_400)
    check_limit("max_memory_mb", max_memory_mb, int, 8, 2**20)
