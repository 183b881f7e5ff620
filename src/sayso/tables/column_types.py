"""Infers a column's SQLite type from its cells, and reads the numbers in them."""

import re
from dataclasses import dataclass, field
from typing import Any

from sayso.messages import show
from sayso.tables.cells import INT64, cell_text, fits_float, is_blank
from sayso.tables.table import Row, Table
from sayso.tables.write_text import utf8

# No leading zero or plus, and no bare exponent as in 12E3: those are codes and telephone numbers.
_PLAIN = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)?|\.[0-9]+)")
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_CONTINENTAL = re.compile(r"-?(0|[1-9][0-9]*|[1-9][0-9]{0,2}([. \xa0\u202f][0-9]{3})+)(,[0-9]+)?")
_STYLE_NOTES = {"grouped": "thousands commas", "continental": "decimal commas"}


@dataclass
class ColumnStats:
    """What a column's cells allow."""

    # The ways of writing numbers that fit every cell so far, each with the kinds of number it found.
    styles: dict[str, set[str]]
    numbers: int = 0
    others: int = 0
    first_other: str = ""
    ambiguous: str = ""
    types: set[type] = field(default_factory=set)


def _parse_number(cell: Any, style: str) -> str | None:
    """The number that the cell writes in this style, respelled for Python."""
    text = str(int(cell)) if isinstance(cell, bool) else cell_text(cell).strip()
    if style == "continental":
        return re.sub(r"[. \xa0\u202f]", "", text).replace(",", ".") if _CONTINENTAL.fullmatch(text) else None
    if style == "grouped" and _GROUPED.fullmatch(text):
        return text.replace(",", "")
    return text if _PLAIN.fullmatch(text) else None


def _number_kind(number: str) -> str:
    if number.lstrip("-").isdigit():
        if len(number) > 20 or int(number) not in INT64:
            return "inexact"
        return "integer" if abs(int(number)) <= 2**53 else "long"
    return "real" if fits_float(number) else "inexact"


def observe(column: ColumnStats, cell: Any, table: Table, row: Row) -> None:
    if is_blank(cell):
        return
    column.types.add(type(cell))
    if not (text := cell_text(cell)).isascii():
        utf8(text, table.where(row))
    readings = {style: _parse_number(cell, style) for style in column.styles}
    for style, number in readings.items():
        if number is None:
            del column.styles[style]
        else:
            column.styles[style].add(_number_kind(number))
    if not column.ambiguous and len(set(readings.values()) - {None}) > 1:
        column.ambiguous = f"{show(text)} ({table.unit} {row.number})"
    if column.styles or _PLAIN.fullmatch(text.strip()):
        column.numbers += 1
    else:
        column.others += 1
        column.first_other = column.first_other or f"{show(text)} ({table.unit} {row.number})"


def infer_type(column: ColumnStats, subject: str, notes: list[str]) -> tuple[str, str]:
    """The column's SQLite type, and the style in which its numbers are written."""
    if column.types == {bytes}:
        return "BLOB", ""
    if not column.styles or not column.numbers:
        if column.numbers > column.others:
            notes.append(f"{subject} is kept as text, since {column.first_other} is not a plain number.")
        return "TEXT", ""
    if len(column.styles) > 1 and column.ambiguous:
        notes.append(f"{subject} is kept as text, since {column.ambiguous} may be a decimal or thousands.")
        return "TEXT", ""
    style, kinds = next(iter(column.styles.items()))
    if "inexact" in kinds or kinds >= {"long", "real"}:
        notes.append(f"{subject} is kept as text, since it has more digits than SQLite's numbers hold.")
        return "TEXT", ""
    if style in _STYLE_NOTES:
        notes.append(f"{subject} was read as numbers with {_STYLE_NOTES[style]}.")
    return "REAL" if "real" in kinds else "INTEGER", style


def sqlite_value(cell: Any, kind: str, style: str) -> Any:
    if kind == "TEXT":
        return cell_text(cell) or None
    if is_blank(cell) or kind == "BLOB":
        return cell if isinstance(cell, bytes) else None
    number = _parse_number(cell, style) or ""
    return int(number) if kind == "INTEGER" else float(number)
