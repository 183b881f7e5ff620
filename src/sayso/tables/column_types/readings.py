"""The ways to read a cell, their tally over a column, and the type that comes of it."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import combinations
from typing import Any, NamedTuple

from sayso.messages import Wording, joined, show, show_all
from sayso.tables.cells import cell_text, is_blank
from sayso.tables.table import TableError, with_option

DECIMAL_MARKS = ("point", "comma")
DATE_ORDERS = ("dmy", "mdy", "ymd")
MAX_CHARACTERS = 64  # no amount, date or duration is longer
_REMEMBERED = 1024  # texts of a column, so that one which repeats is read once
_PLACEHOLDER = re.compile(
    r"-*|\.+|\?+|n[./]?[ad]\.?|k\.a\.|null|none|nil|na[nt]|<na>|\\n|tb[acd]|unknown|missing|not (available|applicable)"
    r"|\((blank|null|none|empty)\)|#(n/a|(div/0|value|ref|num|null)!|name\?)|0000-00-00( 00:00:00)?",
    re.IGNORECASE,
)
_PLAIN_CHARACTERS = {
    **{wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)},  # full-width ASCII
    **dict.fromkeys(map(ord, "\xa0\u2007\u2009\u202f"), " "),
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), "-"),
    **dict.fromkeys(map(ord, "\u200b\u200e\u200f\u061c"), ""),
    0x2019: "'",
    0xFFE5: "¥",
}
_IDENTIFIER = re.compile(r"\+?[-\w./]*\d[-\w./]*")


@dataclass(frozen=True)
class Conventions:
    """How to read the cells that their column leaves ambiguous."""

    decimal: str | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        if self.decimal in (".", ","):
            object.__setattr__(self, "decimal", "point" if self.decimal == "." else "comma")
        for name, choices in (("decimal", DECIMAL_MARKS), ("date_order", DATE_ORDERS)):
            if (value := getattr(self, name)) not in (None, *choices):
                cause = joined(with_option("{}", f"{name}="), f" cannot be {show(value)}.")
                raise TableError(cause, f"Choose from {show_all(choices)}.")


class Operation(IntEnum):
    """What a query does with a column. Each asks more of its values than the one before."""

    SHOW = 0
    MATCH = 1
    SORT = 2
    SUM = 3


class Doubt(NamedTuple):
    """Why a query that goes beyond an operation would give a wrong answer."""

    allows: Operation
    cause: str
    fix: str


def as_text(cell: Any) -> str | None:
    return cell_text(cell) or None


@dataclass(frozen=True)
class ColumnType:
    declared: str = "TEXT"
    convert: Callable[[Any], Any] = as_text
    meaning: str = ""  # for the model, which sees no rows
    note: str = ""  # for the user; like a doubt's cause, it goes on from the column's name
    doubt: Doubt | None = None
    literal: Callable[[str], Any] = lambda text: None  # the stored value for a query's string, if it has one
    parts: Mapping[str, ColumnType] = field(default_factory=dict)  # columns to add, by their names' endings


def kept_as_text(allows: Operation, cause: str, fix: str) -> ColumnType:
    return ColumnType(note=joined(cause, " It is kept as text."), doubt=Doubt(allows, cause, fix))


class CellReading(NamedTuple):
    """A cell's value in each style that it fits."""

    values: dict[str, Any]
    unit: str = ""
    traits: tuple[str, ...] = ()

    def value(self, style: str) -> Any:
        """A cell that does not fit the column's style keeps the value that it has by itself."""
        return self.values[style] if style in self.values else next(iter(self.values.values()))


def plain_text(text: str) -> str:
    """With ASCII digits, dashes and spaces, and every character in its place."""
    return text.translate({key: value for key, value in _PLAIN_CHARACTERS.items() if value})


def plain(cell: Any) -> Any:
    """A text with ASCII digits, dashes and spaces; None for a cell that stands for no value."""
    if is_blank(cell) or cell != cell:  # NaN
        return None
    if not isinstance(cell, str) or len(cell) > 2 * MAX_CHARACTERS:
        return cell
    text = (cell if cell.isascii() else cell.translate(_PLAIN_CHARACTERS)).strip()
    text = text[1:] if text.startswith(("'-", "'+")) else text  # escaped, so as not to be a formula
    return None if _PLACEHOLDER.fullmatch(text) else text


class Tally:
    """What one reader made of a column's cells."""

    def __init__(self, read: Callable[[Any], CellReading | None], styles: Sequence[str] = ("",)) -> None:
        self.read, self._all_styles = read, styles
        self.styles = set(styles)  # that fit every cell which was read
        self.hits = self.misses = 0
        self.first_miss = ""
        self.misses_are_identifiers = True
        self.units: Counter[str] = Counter()
        self.traits: set[str] = set()
        self._units_of: dict[str, str] = {}
        self.differences: dict[tuple[str, str], tuple[str, CellReading]] = {}  # a cell for each two styles

    @property
    def is_hopeless(self) -> bool:
        return self.misses > self.hits + 50

    def count_again(self, unit: str) -> None:
        """For a cell that was read before, or that would tell nothing new."""
        self.hits += 1
        self.units[unit] += 1

    def add(self, cell: Any, place: str) -> None:
        is_text = isinstance(cell, str)
        if is_text and cell in self._units_of:
            self.count_again(self._units_of[cell])
            return
        too_long = is_text and len(cell) > MAX_CHARACTERS
        if too_long or (reading := self.read(cell)) is None:
            self.misses += 1
            self.first_miss = self.first_miss or f"{show(cell_text(cell))} ({place})"
            self.misses_are_identifiers &= not too_long and bool(_IDENTIFIER.fullmatch(cell_text(cell)))
            return
        self.count_again(reading.unit)
        if is_text and len(self._units_of) < _REMEMBERED:
            self._units_of[cell] = reading.unit
        self.styles.intersection_update(reading.values)
        self.traits.update(reading.traits)
        for first, second in combinations(reading.values, 2):
            if (first, second) not in self.differences and reading.values[first] != reading.values[second]:
                self.differences[first, second] = f"{show(cell_text(cell))} ({place})", reading

    @property
    def fits(self) -> bool:
        return self.hits > 0 and not self.misses

    def candidates(self) -> list[str]:
        """The styles that fit every cell or, if the column mixes them, all. The usual ones come first."""
        return [style for style in self._all_styles if style in self.styles or not self.styles]

    def settle(self, given: str | None, hint: str | None) -> str | None:
        """The column's style, or None if the two usual styles both fit and give different values."""
        candidates = self.candidates()
        if given in candidates:
            return given
        if (
            not set(candidates).issuperset(pair := tuple(self._all_styles[:2]))
            or pair not in self.differences
        ):
            return candidates[0]
        return hint if self.styles else None

    def evidence(self) -> set[str]:
        """The one of the two usual styles that this column is certain to be in, if there is one."""
        left = self.styles.intersection(self._all_styles[:2])
        return left if self.fits and len(left) == 1 else set()

    def ambiguous(self, setting: str, first: str, second: str, describe: Callable[[Any], str]) -> ColumnType:
        cell, reading = self.differences[first, second]
        one, other = describe(reading.values[first]), describe(reading.values[second])
        flag = f"--{setting.replace('_', '-')}"
        fix = Wording(
            f"Pass {setting}={first!r} for the first, or {setting}={second!r} for the second.",
            f"Pass {flag} {first} for the first, or {flag} {second} for the second.",
            "Whoever runs the server can say which.",
        )
        cause = f"is ambiguous: {cell} may be {one} or {other}."
        note = joined(cause, " It can only be shown. ", fix)
        return ColumnType(note=note, doubt=Doubt(Operation.SHOW, cause, fix))

    def converter(self, value: Callable[[CellReading], Any]) -> Callable[[Any], Any]:
        def convert(cell: Any) -> Any:
            cell = plain(cell)
            readable = cell is not None and not (isinstance(cell, str) and len(cell) > MAX_CHARACTERS)
            return value(reading) if readable and (reading := self.read(cell)) else None

        remembered = functools.lru_cache(_REMEMBERED)(convert)
        return lambda cell: remembered(cell) if isinstance(cell, str) else convert(cell)
