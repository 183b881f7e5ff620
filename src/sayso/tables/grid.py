"""Makes a table of the records of a CSV file or a sheet."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from sayso.messages import quantity, show
from sayso.tables.cells import cell_text, is_blank
from sayso.tables.header import check_header, find_header, is_units_row, name_columns
from sayso.tables.table import ReadOptions, Record, Row, Table, TableError, assumed, with_option

_TOTAL = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt):?\s*", re.IGNORECASE)


class NoRowsError(TableError):
    """A file or sheet holds nothing at all."""


@dataclass(frozen=True)
class Grid:
    name: str
    records: Callable[[], Iterator[Record]]
    # In a sheet ("row") each cell has a sure place. In a line, one delimiter too many shifts the rest.
    unit: Literal["line", "row"]
    hidden_columns: Container[int] = ()  # by position from 0; both fill as the records are read
    hidden_rows: Container[int] = ()  # by number


@dataclass
class _RowStats:
    used: set[int]  # positions of the columns that have a name or a value
    count: int = 0
    blank: int = 0
    short: int = 0
    first_short: int = 0
    repeats: int = 0  # of the header, as where files were joined
    last: Record = (0, ())


def grid_table(grid: Grid, options: ReadOptions, limit: int | None) -> Table:
    """Find the header, then check every row, so that a fault shows before any work is spent."""
    name, unit = grid.name, grid.unit
    top, notes = _leading_records(grid, options)
    first = top[0][0] + options.header
    width = len(top[0][1])
    headings = [cell_text(cell) for cell in top[0][1]] if options.header else []
    stats = _scan_rows(grid, first, width, headings, limit)
    header = headings
    keep = sorted(stats.used) if options.header else list(range(max(stats.used, default=0) + 1))
    if options.header:
        headings = [headings[i] if i < width else "" for i in keep]
        columns, renamed = name_columns(headings, name)
        notes += renamed
    else:
        columns = tuple(headings := [f"column_{i + 1}" for i in keep])

    if stats.blank:
        notes.append(f"Skipped {quantity(stats.blank, f'empty {unit}')} in {name}.")
    if stats.short:
        notes.append(
            f"{name} has {quantity(stats.short, 'line')} with too few cells, first at line "
            f"{stats.first_short}. The missing cells were read as empty."
        )
    if stats.repeats:
        notes.append(
            f"Skipped {quantity(stats.repeats, unit)} in {name} that only repeated the column names."
        )
    kinds = {top[1][0]: "units"} if options.header and is_units_row(top[1:]) else {}
    number, cells = stats.last
    if len(keep) > 1 and any(isinstance(cell, str) and _TOTAL.fullmatch(cell) for cell in cells[:2]):
        kinds[number] = "a total"
    asides = {
        number: f"{name}, {unit} {number} looks like {kind}, and was read as a row. If so, delete it."
        for number, kind in kinds.items()
    }

    def rows() -> Iterator[Row]:
        size = keep[-1] + 1
        padding = ["" if unit == "line" else None] * size
        body = (
            r
            for r in grid.records()
            if r[0] >= first and not _is_empty(r[1], width) and not _repeats(r[1], header)
        )
        for number, cells in islice(body, limit):
            if len(cells) != size:
                cells = [*cells[:size], *padding[len(cells) :]]
            kept = tuple(cells) if len(keep) == size else tuple(cells[i] for i in keep)
            yield Row(number, kept, hidden=number in grid.hidden_rows)

    hidden = frozenset(i for i, position in enumerate(keep) if position in grid.hidden_columns)
    return Table(
        name,
        columns,
        rows,
        stats.count,
        (*notes, *asides.values()),
        unit,
        headings=tuple(headings),
        hidden=hidden,
        asides=asides,
    )


def _is_empty(cells: Sequence[Any], width: int) -> bool:
    # In a file of one column, a line of just "" is how an empty cell is written.
    return all(map(is_blank, cells)) and not (width == 1 and cells == [""])


def _repeats(cells: Sequence[Any], header: list[str]) -> bool:
    """Whether a row is the header again, as in joined files. In a single column it may well be data."""
    if len(header) < 2 or len(cells) != len(header) or cells[-1] != header[-1]:
        return False
    return [cell_text(cell).lstrip("\ufeff") for cell in cells] == header


def _leading_records(grid: Grid, options: ReadOptions) -> tuple[list[Record], list[str]]:
    """The first records that are not blank, from the header on."""
    start = options.header_row or 0
    top = list(islice((r for r in grid.records() if r[0] >= start and not all(map(is_blank, r[1]))), 60))
    if options.header_row is not None:
        if not top or top[0][0] != start:
            raise TableError(
                f"{grid.name}, {grid.unit} {start} holds no column names.",
                with_option("Correct {}.", "header_row="),
            )
        return top, []
    if not top:
        raise NoRowsError(f"{grid.name} is empty.", "Give a table with at least its column names.")
    if not options.header:
        return top, []
    skip = find_header(top)
    notes = check_header(top[skip:], grid.name, grid.unit)
    if skip:
        title = next(cell for cell in top[0][1] if not is_blank(cell))
        note = (
            f"Took {grid.unit} {top[skip][0]} of {grid.name} as the column names, and skipped "
            f"{quantity(skip, grid.unit)} above it ({show(title)})."
        )
        notes.append(assumed(note, "header_row="))
    return top[skip:], notes


def _scan_rows(grid: Grid, first: int, width: int, headings: list[str], limit: int | None) -> _RowStats:
    stats = _RowStats({i for i, heading in enumerate(headings) if heading.strip()})
    named = max(stats.used, default=width - 1) + 1
    if not headings and grid.unit == "line":
        stats.used.update(range(width))
    lines, blank = grid.unit == "line", 0
    for record in grid.records():
        number, cells = record
        if number < first:
            continue
        if _is_empty(cells, width):
            blank += 1
            continue
        if _repeats(cells, headings):
            stats.repeats += 1
            continue
        if lines and len(cells) > width and not all(map(is_blank, cells[width:])):
            raise TableError(
                f"{grid.name}, line {number}: {len(cells)} cells, but the table has "
                f"{quantity(width, 'column')}.",
                with_option(
                    "Put double quotes around text that holds the delimiter, or pass {} or {}.",
                    "delimiter=",
                    "header_row=",
                ),
            )
        if lines and len(cells) < named:
            stats.short += 1
            stats.first_short = stats.first_short or number
        if len(stats.used) < width or len(cells) > width:
            stats.used.update(i for i, cell in enumerate(cells) if not is_blank(cell))
        stats.count += 1
        stats.blank, stats.last = blank, record  # blank lines after the last row are not worth a note
        if stats.count == limit:
            break
    return stats
