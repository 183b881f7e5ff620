"""Writes a workbook in which text is only ever text, and nothing is cut to fit."""

import math
import re
import traceback
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.utility import xl_range_abs

from sayso.tables.cells import Number, cell_text, fits_float
from sayso.tables.table import GUIDE_COLUMNS, GUIDE_SHEET, Column, Row, Rows, Table, TableError
from sayso.tables.write_text import utf8

MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_TEXT = 32_767  # in UTF-16 units
_MAX_HINT = 127  # characters, each of up to two such units
_SEVERAL = "List all that apply, with commas, or write none."
_FIX = "Write CSV, JSONL or Parquet instead."
_FORMATS = {
    date: "yyyy-mm-dd",
    datetime: "yyyy-mm-dd hh:mm:ss",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
    int: "0",  # "General" would show twelve digits as 1.2E+11
    str: "@",  # stays text when it is edited, too
}
# XlsxWriter protects text that looks like one of the format's escapes, but not when another follows at once.
_CHAINED_ESCAPE = re.compile(r"_x[0-9A-Fa-f]{4}(_x[0-9A-Fa-f]{4}_|[\x00-\x08\x0b-\x1f\ufffe\uffff])")


class _LongText:
    """Names the style of a text that is too long for the text format."""


class _ExactFloat(float):
    def __format__(self, _: str) -> str:
        """XlsxWriter asks for 16 digits, and a float can need 17."""
        return repr(float(self))


def check_fits(table: Table, added: Sequence[Column]) -> None:
    _header(table, added)
    _check_count(table, table.count or 0)
    for row in table.rows():
        for cell in _own_cells(table, row):
            _cell_value(cell, table.where(row))


def is_too_long(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell.encode("utf-16-le", "surrogatepass")) > 2 * _MAX_TEXT


def _own_cells(table: Table, row: Row) -> Sequence[Any]:
    """A document's text is still in its file, so one that fits no cell is left out."""
    return [None if is_too_long(cell) else cell for cell in row.cells] if table.of_documents else row.cells


def _check_count(table: Table, count: int) -> None:
    if count >= MAX_ROWS:
        raise TableError(f"{table.name} has more than the {MAX_ROWS - 1:,} rows that fit a sheet.", _FIX)


def _header(table: Table, added: Sequence[Column]) -> list[str]:
    names = [*(table.headings or table.columns), *(column.name for column in added)]
    if len(names) > _MAX_COLUMNS:
        raise TableError(f"{len(names):,} columns are more than the {_MAX_COLUMNS:,} that fit a sheet.", _FIX)
    return [_cell_value(name, f"The column names of {table.name}") for name in names]


def write_xlsx(path: Path, table: Table, added: Sequence[Column], rows: Rows) -> None:
    """The folder of `path` also takes the temporary files."""
    header = _header(table, added)
    with path.open("wb") as stream:
        book = xlsxwriter.Workbook(
            stream, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}
        )
        try:
            _write_sheet(book, table, added, header, rows)
            book.close()
        except FileCreateError as error:
            _close_archive(error.args[0])
            raise error.args[0] from None
        finally:
            for sheet in book.worksheets():
                with suppress(OSError):
                    sheet.row_data_fh.close()


def _close_archive(error: OSError) -> None:
    """XlsxWriter leaves its archive open after an error, and Python would print a traceback for it later."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in frame.f_locals.values():
            if isinstance(value, zipfile.ZipFile):
                with suppress(OSError, ValueError):
                    value.close()


def _write_sheet(book: Any, table: Table, added: Sequence[Column], header: list[str], rows: Rows) -> None:
    book.set_properties({"created": datetime(2000, 1, 1)})  # so that the same rows give the same bytes
    styles = {kind: book.add_format({"num_format": code}) for kind, code in _FORMATS.items()}
    bold = book.add_format({"bold": True, "num_format": "@"})
    sheet = book.add_worksheet("Rows")
    sheet.freeze_panes(1, 0)
    if asked := [column for column in added if column.question is not None]:
        _add_guide(book, asked, bold)
        for kind in (str, _LongText):  # a person has to read each text whole
            styles[kind] = book.add_format({"num_format": _FORMATS.get(kind, "General"), "text_wrap": True})
    first_added = len(table.columns)
    # An empty cell takes its column's format, so an option such as 007 stays text once it is picked.
    column_styles = {first_added + i: styles[str] for i, column in enumerate(added) if column.kind == "text"}
    widths = [len(name) for name in header]
    for i, name in enumerate(header):
        sheet.set_column(i, i, None, column_styles.get(i))
        sheet.write_string(0, i, name, bold)
    count = 0
    for count, (row, values) in enumerate(rows, 1):
        _check_count(table, count)
        place = table.where(row)
        if row.hidden:
            sheet.set_row(count, None, None, {"hidden": True})
        for i, cell in enumerate([*_own_cells(table, row), *values]):
            _write_cell(sheet, count, i, _cell_value(cell, place), styles)
            if count <= 100:
                widths[i] = max(widths[i], len(cell_text(cell)))
    for i, column in enumerate(added, first_added):
        widths[i] = max([widths[i], *(len(cell_text(option)) for option in column.options)])
    for i, width in enumerate(widths):
        sheet.set_column(
            i, i, min(max(width + 2, 10), 80), column_styles.get(i), {"hidden": i in table.hidden}
        )
    _add_drop_downs(
        book, sheet, {first_added + i: c for i, c in enumerate(added) if c.options}, count, styles
    )


def _add_guide(book: Any, columns: Sequence[Column], bold: Any) -> None:
    lines: list[Sequence[Any]] = [GUIDE_COLUMNS]
    for column in columns:
        lines.append((column.name, _hint(column)))
        lines += [(None, None, *pair) for pair in zip(column.options, column.meanings, strict=True)]
    guide, wrapped = book.add_worksheet(GUIDE_SHEET), book.add_format({"text_wrap": True, "valign": "top"})
    for position, width in enumerate((20, 50, 25, 60)):
        guide.set_column(position, position, width)
    for number, cells in enumerate(lines):
        for position, cell in enumerate(cells):
            if text := _cell_value(cell_text(cell), "The schema"):
                guide.write_string(number, position, text, wrapped if number else bold)


def _hint(column: Column) -> str:
    return f"{column.question or ''} {_SEVERAL if column.several else ''}".strip()


def _add_drop_downs(
    book: Any, sheet: Any, columns: dict[int, Column], count: int, styles: dict[type, Any]
) -> None:
    """Options sit on a hidden sheet: a list in the rule itself allows no comma and 255 characters."""
    if not columns:
        return
    longest = max(len(column.options) for column in columns.values())
    if longest > MAX_ROWS:
        raise TableError(f"A drop-down holds at most {MAX_ROWS:,} options.", "Write CSV instead.")
    lists = book.add_worksheet("Options")
    lists.hide()
    for index in range(longest):  # a streamed sheet is written row by row
        for i, column in enumerate(columns.values()):
            if index < len(column.options):
                option = cell_text(column.options[index]) if column.kind == "text" else column.options[index]
                _write_cell(lists, index, i, _cell_value(option, f"The options of {column.name}"), styles)
    for i, (position, column) in enumerate(columns.items()):
        source = f"=Options!{xl_range_abs(0, i, len(column.options) - 1, i)}"
        rule = {"validate": "list", "source": source, "show_error": not column.several}
        if (hint := _hint(column)) and len(hint) <= _MAX_HINT and hint.isprintable():
            rule["input_message"] = hint
        sheet.data_validation(1, position, max(count, 1), position, rule)


def _write_cell(sheet: Any, row: int, column: int, value: Any, styles: dict[type, Any]) -> None:
    if isinstance(value, str):
        if value:
            # A cell in the text format shows as ### in some versions of Excel when it is longer than this.
            sheet.write_string(
                row, column, value, styles[str] if len(value) <= 255 else styles.get(_LongText)
            )
    elif isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif isinstance(value, int):
        sheet.write_number(row, column, value, styles[int])
    elif isinstance(value, float):
        sheet.write_number(row, column, _ExactFloat(value))
    else:
        sheet.write_datetime(row, column, value, styles[type(value)])


def _cell_value(cell: Any, place: str) -> Any:
    """The cell in a type that a workbook holds exactly, or else as text."""
    if isinstance(cell, bool) or (isinstance(cell, int) and abs(cell) < 10**15):
        return cell
    if isinstance(cell, float | Decimal):
        exact = fits_float(cell_text(cell)) if isinstance(cell, Number | Decimal) else math.isfinite(cell)
        if exact and not (isinstance(cell, Decimal) and len(cell.normalize().as_tuple().digits) > 15):
            return float(cell)
    elif type(cell) in (date, datetime, time, timedelta) and _fits_excel_time(cell):
        return cell
    text = cell_text(cell)
    utf8(text, place)
    if len(text) > _MAX_TEXT // 2 and (length := len(text.encode("utf-16-le")) // 2) > _MAX_TEXT:
        raise TableError(
            f"{place}: a cell has {length:,} characters, and a workbook allows {_MAX_TEXT:,}.", _FIX
        )
    if "_x" in text and _CHAINED_ESCAPE.search(text):
        raise TableError(f"{place}: a workbook would take part of the text for an escape like _x000D_.", _FIX)
    return text


def _fits_excel_time(cell: Any) -> bool:
    """A workbook has no time zones, nothing finer than a millisecond, and no sound date before March 1900."""
    if isinstance(cell, timedelta):
        return 0 <= cell.days < 100_000 and cell.microseconds % 1000 == 0
    if getattr(cell, "tzinfo", None) is not None or getattr(cell, "microsecond", 0) % 1000:
        return False
    if isinstance(cell, datetime) and cell.microsecond and cell.year > 2150:  # too many digits for a float
        return False
    return isinstance(cell, time) or (cell.year, cell.month) >= (1900, 3)
