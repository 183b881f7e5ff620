"""Opens the rows to label: a file, a folder of files, standard input or a table in memory."""

import os
import select
import stat
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from sayso.messages import show
from sayso.tables.columns import StateColumns, state_columns
from sayso.tables.folders import Parts, open_folder
from sayso.tables.reader import open_table
from sayso.tables.table import ReadOptions, Table, TableError

_LOOK_AHEAD = 200  # rows of a pipe from which to find the text's column


def open_input(
    source: object, options: ReadOptions | None = None, limit: int | None = None, *, live: bool = False
) -> tuple[Table, Parts]:
    """The table and, for a folder, each of its files. `live` reads a pipe's rows as they arrive."""
    if isinstance(source, Table):  # such as standard input, which can be opened only once
        return source, {}
    if limit is not None and type(limit) is not int:
        raise TableError(f"The limit is {show(limit)}.", "Give a whole number.")
    if not isinstance(options, ReadOptions | None):
        raise TableError(f"The options are {show(options)}.", "Give a sayso.tables.ReadOptions.")
    if isinstance(source, str | os.PathLike) and source != "-" and os.path.isdir(source):  # noqa: PTH112
        return open_folder(Path(source), options or ReadOptions(), limit)
    return open_table(source, options, limit=limit, live=live and source == "-" and _is_pipe()), {}


def column_names(column: str | Sequence[str]) -> list[str]:
    names = [column] if isinstance(column, str) else column
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        fix = "Name columns as text, such as column='message' or column=['subject', 'body']."
        raise TableError(f"The column is {show(column)}.", fix)
    return list(names)


def find_state(table: Table, names: Sequence[str], usual: Sequence[str] = ()) -> tuple[Table, StateColumns]:
    """The state's columns, and the table with any rows of a pipe that were read to find them put back."""
    if names or table.count is not None:
        return table, state_columns(table, names, usual=usual)
    rows, first = table.rows(), []
    for row in rows:
        first.append(row)
        if len(first) == _LOOK_AHEAD or is_waiting(table):
            break
    arrived = replace(table, rows=lambda: iter(first), count=len(first))
    return replace(table, rows=lambda: chain(first, rows)), state_columns(arrived, usual=usual)


def is_waiting(table: Table) -> bool:
    """Whether the table is a pipe whose next row has not arrived."""
    try:
        return table.count is None and not select.select([sys.stdin], [], [], 0)[0]
    except (OSError, ValueError):  # Windows cannot tell
        return True


def _is_pipe() -> bool:
    try:
        return not stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
    except (OSError, ValueError):
        return False
