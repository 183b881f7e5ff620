"""Running one query: read-only, and within limits."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from sayso.errors import SaysoError
from sayso.notebook import Grid, Tabular
from sayso.sql.database import named_database
from sayso.sql.interface import DatabaseSource
from sayso.sql.lexical import invalid_text, not_a_query
from sayso.sql.settings import check_limit
from sayso.sql.verdict import excerpt

Value = int | float | Decimal | str | bytes | None
_MOST_DIGITS = 1000  # of an int: Python refuses to print thousands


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
    database: DatabaseSource,
    sql: str,
    *,
    max_rows: int | None = None,
    max_seconds: float = 10.0,
    max_memory_mb: int = 256,
) -> QueryResult:
    """Run one read-only statement in another process. Bytes that are not UTF-8 become U+FFFD in text.

    Every database gives the same kinds of value. A date, a list or the like comes as the database's own text for it. A
    column of decimals comes as `Decimal`, or as `int` if it has no decimal places.
    """
    check_limits(max_rows, max_seconds, max_memory_mb)
    found = named_database(database)
    tokens = [] if (diagnostic := invalid_text(sql)) else found.dialect.tokenize(sql)
    if diagnostic := diagnostic or not_a_query(tokens, found.dialect):
        raise SaysoError(f"The query was not run: {diagnostic.reason}.", "Give one SELECT statement.")
    if tokens[-1].kind == ";":
        sql = sql[: tokens[-1].start]
    *messages, (ending, detail) = found.request(
        "query", sql=sql, max_rows=max_rows, seconds=max_seconds, memory=max_memory_mb << 20
    )
    if ending == "error":
        raise SaysoError(
            f"The query failed on '{excerpt(found.name)}': {excerpt(detail, 200).rstrip('.')}.",
            f"Give one read-only query that fits this {found.dialect.name} database.",
        )
    rows = [tuple(map(_value, row)) for _, row in messages[1:]]
    rows = _with_decimals_as(int, rows, _has_no_places)
    return QueryResult(messages[0][1] if messages else [], rows, detail)


def _value(sent: Any) -> Value:
    if isinstance(sent, dict):
        return Decimal(sent["decimal"])
    return bytes.fromhex(sent[0]) if isinstance(sent, list) else sent


def _has_no_places(number: Decimal) -> bool:
    return number.as_tuple().exponent == 0 and number.adjusted() < _MOST_DIGITS


def _fits_a_float(number: Decimal) -> bool:
    return not number.is_finite() or Decimal(repr(float(number))) == number


def _with_decimals_as(
    kind: Callable[[Decimal], Value], rows: list[tuple[Value, ...]], fits: Callable[[Decimal], bool]
) -> list[tuple[Value, ...]]:
    """Converts each column whose decimals all fit, so that a column keeps to one type."""
    decimals = [(at, value) for row in rows for at, value in enumerate(row) if isinstance(value, Decimal)]
    if not (fitting := {at for at, _ in decimals} - {at for at, value in decimals if not fits(value)}):
        return rows
    return [
        tuple(kind(v) if at in fitting and isinstance(v, Decimal) else v for at, v in enumerate(row))
        for row in rows
    ]


def json_rows(rows: list[tuple[Value, ...]]) -> list[list[object]]:
    """A column of decimals is text if a float would round any of them."""
    return [[_json_value(value) for value in row] for row in _with_decimals_as(float, rows, _fits_a_float)]


def _json_value(value: Value) -> object:
    """JSON has no bytes, infinity or NaN."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, Decimal):
        return f"{value:f}"
    return {"hex": value.hex()} if isinstance(value, bytes) else value


def check_limits(max_rows: int | None, max_seconds: float, max_memory_mb: int) -> None:
    check_limit("max_rows", 1 if max_rows is None else max_rows, int, 1, 10**9)
    check_limit("max_seconds", max_seconds, float, 0.001, 86_400)
    check_limit("max_memory_mb", max_memory_mb, int, 8, 2**20)
