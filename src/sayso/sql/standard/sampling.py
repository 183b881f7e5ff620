"""Reading the short texts of each table. It runs in a worker, and the database does the work."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from sayso.sql.child import SAMPLE_CHARACTERS, SAMPLE_ROWS, SAMPLE_VALUES, Ending, send, with_shares

_TEXT = re.compile(r"(VARCHAR|CHAR|BPCHAR|TEXT|CITEXT|ENUM)(\(.*\))?", re.DOTALL)


def sample(
    tables: list[Any], seconds: float, first_row: Callable[[str, float], Sequence[Any] | None]
) -> Ending:
    """`first_row` runs a query within so many seconds, and gives None if it fails."""
    budget = SAMPLE_VALUES
    for (table, columns), allowed, left in with_shares(tables, seconds):
        texts = [name for name, kind in columns if _TEXT.fullmatch(kind)]
        share = max(budget // left // max(len(texts), 1), 1)
        row = first_row(_query(table, texts, share), allowed) if texts else [0]
        found = dict(zip(texts, row[1:], strict=True)) if row else {}
        values = [found.get(name) or [] for name, _ in columns]
        budget -= sum(map(len, values))
        send("values", [values, bool(row and row[0] < SAMPLE_ROWS and max(map(len, values)) < share)])
    return "done", None


def _query(table: str, columns: list[str], share: int) -> str:
    cells = ", ".join(f'CAST({name} AS TEXT) COLLATE "C" AS c{n}' for n, name in enumerate(columns))
    short = f"FILTER (WHERE length(c{{0}}) BETWEEN 1 AND {SAMPLE_CHARACTERS})"
    distinct = f"(array_agg(DISTINCT c{{0}} ORDER BY c{{0}}) {short})[1:{share}]"
    lists = ", ".join(map(distinct.format, range(len(columns))))
    return f"SELECT count(*), {lists} FROM (SELECT {cells} FROM {table} LIMIT {SAMPLE_ROWS}) AS head"
