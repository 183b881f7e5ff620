"""A cell's value as text, as JSON and as a number, with nothing lost."""

import base64
import json
import math
import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any, Self

INT64 = range(-(2**63), 2**63)
_FORMULA = re.compile(r"[\s\0]*[-=+@\uff1d\uff0b\uff0d\uff20]")
_INERT = re.compile(r"-[$€£]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?\s?[%€]?|-")  # a negative number, or a dash
_encode = json.JSONEncoder(ensure_ascii=False).encode


class Number(float):
    """A JSON number that remembers its spelling, such as 1.10 or more digits than a float holds."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and (not cell or cell.isspace()))


def cell_text(cell: Any) -> str:
    """The cell as a CSV file would hold it. An empty cell is ""."""
    if isinstance(cell, str):
        return cell
    if cell is None:
        return ""
    if isinstance(cell, Number):
        return cell.text
    if isinstance(cell, bool | float):
        return _encode(cell)
    if isinstance(cell, Decimal):
        return format(cell, "f")
    if isinstance(cell, datetime):
        return cell.isoformat(sep=" ")
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' if cell.days < 0 else ''}{hours}{str(rest)[1:]}"
    if isinstance(cell, bytes):
        return base64.b64encode(cell).decode()
    if isinstance(cell, dict | list | tuple):
        return cell_json(cell)
    return str(cell)


def cell_json(cell: Any) -> str:
    """The cell as JSON. What JSON has no type for, such as a date or NaN, becomes a string."""
    if cell is None or isinstance(cell, str | int):
        return _encode(cell)
    if isinstance(cell, dict):
        return "{" + ", ".join(f"{_encode(cell_text(k))}: {cell_json(v)}" for k, v in cell.items()) + "}"
    if isinstance(cell, list | tuple):
        return "[" + ", ".join(map(cell_json, cell)) + "]"
    text = cell_text(cell)
    return text if isinstance(cell, float | Decimal) and text[-1].isdigit() else _encode(text)


def guarded(text: str) -> str:
    """The text, behind an apostrophe if a spreadsheet would run it as a formula."""
    return "'" + text if _FORMULA.match(text) and not _INERT.fullmatch(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def fits_float(number: str) -> bool:
    """Whether the number with this spelling is the same after a trip through a float."""
    value = float(number)
    try:
        return math.isfinite(value) and Decimal(repr(value)) == Decimal(number)
    except InvalidOperation:
        return False
