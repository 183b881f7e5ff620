"""A labelling run's input and output, checked before any model is loaded."""

import hashlib
import os
import select
import stat
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from sayso.label.batches import state_key
from sayso.label.step import Layout
from sayso.messages import show
from sayso.tables.columns import StateColumns, state_columns
from sayso.tables.folders import Parts, check_folder, check_outside, open_folder, write_folder
from sayso.tables.reader import open_table
from sayso.tables.table import FORMATS, ReadOptions, Row, Table, TableError
from sayso.tables.writer import Destination, check_names, check_output, write_table

_LOOK_AHEAD = 200  # rows of a pipe from which to find the text's column


@dataclass(frozen=True)
class Input:
    table: Table
    parts: Parts  # empty unless it is a folder


def open_input(
    source: object, options: ReadOptions | None = None, limit: int | None = None, *, live: bool = False
) -> Input:
    """A file, a folder of files, "-" or a table in memory. `live` reads a pipe's rows as they arrive."""
    if limit is not None and type(limit) is not int:
        raise TableError(f"The limit must be a whole number, not {show(limit)}.")
    if not isinstance(options, ReadOptions | None):
        raise TableError(f"The options must be a sayso.tables.ReadOptions, not {show(options)}.")
    if isinstance(source, str | os.PathLike) and source != "-" and os.path.isdir(source):  # noqa: PTH112
        return Input(*open_folder(Path(source), options or ReadOptions(), limit))
    return Input(open_table(source, options, limit=limit, live=live and source == "-" and _is_pipe()), {})


def column_names(columns: str | Sequence[str]) -> list[str]:
    names = [columns] if isinstance(columns, str) else columns
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise TableError("Name columns as text, such as column='message' or column=['subject', 'body'].")
    return list(names)


@dataclass(frozen=True)
class Work:
    table: Table
    state: StateColumns
    layout: Layout
    output: Destination | None  # None: the caller keeps the cells
    parts: Parts  # empty unless the output is a folder
    overwrite: bool
    safe: bool
    notes: Sequence[str]  # beyond the table's own

    @property
    def path(self) -> Path | None:
        """The output, if it is one that a run can resume."""
        return None if self.output is None or self.output == "-" else Path(self.output)

    def idle(self) -> bool:
        """Whether the next row may be long in coming, so that those before it should not wait."""
        return self.table.count is None and _pipe_is_empty()

    def input_digest(self) -> str:
        """Of the states alone. The other cells are copied afresh by every run."""
        digest = hashlib.sha256()
        for row in self.table.rows():
            digest.update(state_key(self.state.state(row)))
        return digest.hexdigest()[:32]

    def write(self, rows: Iterable[tuple[Row, Sequence[Any]]]) -> None:
        added = self.layout.columns
        if self.parts and self.path is not None:
            write_folder(self.path, self.parts, added, rows, self.overwrite, self.safe)
        elif self.output is not None:
            write_table(self.output, self.table, added, rows, overwrite=self.overwrite, safe=self.safe)


def plan_work(
    source: Input,
    columns: str | Sequence[str],
    layout: Layout,
    output: Destination | None,
    *,
    overwrite: bool = False,
    safe: bool = False,
) -> Work:
    table, names, parts = source.table, column_names(columns), {}
    if not isinstance(output, str | os.PathLike | None):
        raise TableError(f"The output must be a path, not {show(output)}.")
    if source.parts and table.path is not None and output is not None and output != "-":
        check_outside(Path(output), table.path)
        parts = {} if Path(output).suffix.lower() in FORMATS else source.parts
    if output is None:
        check_names(table.columns, layout.columns, table.name)
    elif parts:
        check_folder(Path(output), parts, layout.columns, overwrite, safe)
    else:
        check_output(output, table, layout.columns, overwrite=overwrite, safe=safe)
    sample = table
    if table.count is None and not names:
        sample, table = _look_ahead(table)
    state = state_columns(sample, names)
    chosen = not names and len(table.columns) > 1
    notes = [f"Reading the text from the column {show(state.names[0])}."] * chosen
    return Work(table, state, layout, output, parts, overwrite, safe, notes)


def _look_ahead(table: Table) -> tuple[Table, Table]:
    """The rows of a live table that have arrived, and the table with them put back."""
    rows, first = table.rows(), []
    for row in rows:
        first.append(row)
        if len(first) == _LOOK_AHEAD or _pipe_is_empty():
            break
    arrived = replace(table, rows=lambda: iter(first), count=len(first))
    return arrived, replace(table, rows=lambda: chain(first, rows))


def _is_pipe() -> bool:
    try:
        return not stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
    except (OSError, ValueError):
        return False


def _pipe_is_empty() -> bool:
    try:
        return not select.select([sys.stdin], [], [], 0)[0]
    except (OSError, ValueError):  # Windows cannot tell
        return True
