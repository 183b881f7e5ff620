"""Finds the column names among the first rows of a CSV file or a sheet."""

import re
from collections.abc import Sequence
from statistics import median, median_high

from sayso.messages import Wording, show, show_all
from sayso.tables.cells import cell_text
from sayso.tables.table import Record, TableError, assumed

_MAX_TITLE_ROWS = 20
_NUMERIC = re.compile(r"[-+$€£]?\d[\d.,:/ T-]*%?|true|false", re.IGNORECASE)  # a number, date or boolean
_YEAR_OR_DATE = re.compile(r"(19|20)\d\d([-/].*)?")


def find_header(records: Sequence[Record]) -> int:
    """The index of the first record that is no title. None of the records is blank."""
    rows = _texts(records)
    start = _after_preamble(records, rows)
    while start < min(len(rows) - 1, _MAX_TITLE_ROWS) and _is_title(rows[start:]):
        start += 1
    return start


def _texts(records: Sequence[Record]) -> list[list[str]]:
    return [[cell_text(cell).strip() for cell in cells] for _, cells in records]


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _extent(row: Sequence[str]) -> int:
    return max(i for i, cell in enumerate(row, 1) if cell)


def _after_preamble(records: Sequence[Record], rows: Sequence[Sequence[str]]) -> int:
    """The index after a narrow block, such as "Exported on, 3 May", that an empty row sets apart."""
    for i in range(1, min(len(rows) - 1, _MAX_TITLE_ROWS + 1)):
        (above, above_cells), (number, cells) = records[i - 1], records[i]
        gap = number - above - sum(cell_text(cell).count("\n") for cell in above_cells) > 1
        extent = max(map(_extent, rows[:i]))
        wider = _extent(rows[i]) > extent and _filled(rows[i]) > max(map(_filled, rows[:i]))
        stays_wider = i == extent == 1 or median_high(map(_extent, rows[i + 1 :])) > extent
        # A row split at the comma of a sentence is wider too, but has a space after just that comma.
        evenly_spaced = len({cell_text(cell).startswith(" ") for cell in cells[1:] if cell}) <= 1
        if gap and wider and stays_wider and evenly_spaced and _all_names(rows[i]):
            return i
    return 0


def _is_title(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row is a title, a comment or a row of group names."""
    first, filled = rows[0], [_filled(row) for row in rows]
    most = max(filled[1:])
    if filled[0] >= most:
        return False
    if first[0].startswith("# ") or (filled[1] == most and _heads_numbers(rows[1:])):
        return True
    if filled[0] > 1 or (not first[0] and max(map(_extent, rows)) == 2):  # pandas leaves its index unnamed
        return False
    # One column with a remark beside some rows is no table under a title.
    titles = next(i for i, count in enumerate(filled) if count > 1)
    wide = sum(count > 1 for count in filled)
    table_follows = filled[titles] >= 3 or (wide > titles and wide * 2 > len(rows) - titles)
    return filled[titles] * 2 > most and (table_follows or _heads_numbers(rows[titles:]))


def _all_names(row: Sequence[str]) -> bool:
    names = [cell for cell in row if cell]
    return len(set(names)) == len(names) and not any(_NUMERIC.fullmatch(name) for name in names)


def _heads_numbers(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row is all words, though some column below it holds only numbers."""
    return _all_names(rows[0]) and any(
        len(name) > 1 and name.casefold() not in ("na", "n/a", "nan", "null", "none") and _all_numeric(values)
        for name, values in _by_column(rows)
    )


def _by_column(rows: Sequence[Sequence[str]]) -> list[tuple[str, list[str]]]:
    body = [row for row in rows[1:] if [cell.lstrip("\ufeff") for cell in row] != rows[0]]
    return [(name, [row[i] for row in body if i < len(row) and row[i]]) for i, name in enumerate(rows[0])]


def _all_numeric(values: Sequence[str]) -> bool:
    return bool(values) and all(_NUMERIC.fullmatch(value) for value in values)


def check_header(records: Sequence[Record], name: str, unit: str) -> list[str]:
    """Refuse a first record that is plainly data, and give a note for one that may be."""
    rows = _texts(records)
    if rows[0] == [str(i) for i in range(len(rows[0]))]:  # the names that pandas makes up
        return []
    values_like = prose_like = names_like = 0
    columns = [(heading, values) for heading, values in _by_column(rows) if heading and values]
    for heading, values in columns:
        words, usual = len(heading.split()), median(len(value.split()) for value in values)
        if _all_numeric(values):
            if not _NUMERIC.fullmatch(heading):
                return []
            values_like += not _YEAR_OR_DATE.fullmatch(heading)
        elif heading in values:
            values_like += 1
        elif words >= 3 and usual >= 3 and not heading.istitle():
            prose_like += 1
        elif words == 1 and usual >= 3:
            names_like += 1
    number = records[0][0]
    cause = f"{name}, {unit} {number} looks like data, not column names ({show_all(rows[0], 3)})."
    if values_like and not names_like and values_like + prose_like >= min(2, len(columns)):
        fix = Wording(
            f"Pass header=False, or header_row={number} if these are the names.",
            f"Pass --no-header, or --header-row {number} if these are the names.",
        )
        raise TableError(cause, fix)
    if (values_like or prose_like) and not names_like:
        return [assumed(f"{cause} It was read as the names.", "header=False")]
    return []


def is_units_row(records: Sequence[Record]) -> bool:
    """Whether the first record holds only short words above columns of numbers, as "kg" or "$" would be."""
    rows = _texts(records)
    units = [(unit, values) for unit, values in _by_column(rows) if unit] if rows else []
    return bool(units) and all(
        len(unit) <= 12 and not _NUMERIC.fullmatch(unit) and _all_numeric(values) for unit, values in units
    )


def name_columns(headings: Sequence[str], name: str) -> tuple[tuple[str, ...], list[str]]:
    """Distinct names for these headings, and a note on those that had to be made up."""
    tidy = [" ".join(heading.split()) for heading in headings]
    reserved, used = set(tidy), set[str]()
    copies: dict[str, int] = {}
    columns, changes = [], []
    for position, heading in enumerate(tidy, 1):
        column = stem = heading or f"column_{position}"
        while column in used or (column != heading and column in reserved):
            copies[stem] = copies.get(stem, 1) + 1
            column = f"{stem}_{copies[stem]}"
        if column != heading:
            changes.append(f"column {position} is called {show(column)}")
        used.add(column)
        columns.append(column)
    more = ", and so on" if len(changes) > 5 else ""
    note = f"{name} has blank or repeated column names: {', '.join(changes[:5])}{more}."
    return tuple(columns), [note] if changes else []
