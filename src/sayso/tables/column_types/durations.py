"""Durations, stored as numbers so that they add up, and times of day, which are written much like them."""

import re
from datetime import datetime, time, timedelta
from typing import Any

from sayso.tables.column_types.dates import read_clock
from sayso.tables.column_types.readings import CellReading, ColumnType, Operation, Tally, kept_as_text

_CALENDAR = {"years": 31556952, "months": 2629746}  # on average
_SECONDS: dict[str, float] = {**_CALENDAR, "weeks": 604800, "days": 86400, "hours": 3600, "minutes": 60}
_SECONDS |= {"seconds": 1, "milliseconds": 0.001}
_SHORT = ("y yr yrs", "mo mos mth mths", "w wk wks", "d", "h hr hrs", "m min mins", "s sec secs", "ms")
_UNITS = {
    spelling: unit
    for unit, short in zip(_SECONDS, _SHORT, strict=True)
    for spelling in (unit, unit[:-1], *short.split())
}
_COLONS = re.compile(
    r"(-?)(?:(\d+)(?: days?,? \+?|\.|d ))?(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?(?: ?h)?", re.ASCII
)
_TERM = re.compile(r"(\d+(?:[.,]\d\d?|\.\d+)?) ?([a-z]+)\.?(?:,? and |,? |t)?", re.ASCII)
_DURATION_WORDS = "duration elapsed spent worked hours hrs length runtime total taken wait overtime dauer"
_MINUTE_WORDS = "min mins minutes mm ss lap pace track song"
_CLOCK_WORDS = "start end begin finish at clock open opens close closes arrival departure day uhrzeit"
_CLOCK_NAMES = ({"in"}, {"out"}, {"from"}, {"to"})


def read_duration(cell: Any) -> CellReading | None:
    """The value is in seconds."""
    if isinstance(cell, timedelta):
        return CellReading({"": cell.total_seconds()}, "hours", ("span",))
    if isinstance(cell, time):
        return _time_of_day(cell, "typed")
    if not isinstance(cell, str):
        return None
    if match := _COLONS.fullmatch(cell):
        sign, days, hours, minutes, seconds = match.groups(default="")
        total = int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", ".") or 0)
        # Python writes an hour less than nothing as -1 day, 23:00:00.
        total = int(sign + (days or "0")) * 86400 + (-total if sign and "day" not in cell else total)
        traits = {"span": sign or days or int(hours) > 23, "unpadded": len(hours) < 2, "short": not seconds}
        return CellReading({"": total}, "hours", tuple(name for name, present in traits.items() if present))
    if (clock := read_clock(cell)) and cell[-1] in "mM.":
        return _time_of_day(clock, "clock")
    return _spelled_out(cell)


def _time_of_day(clock: time, trait: str) -> CellReading:
    return CellReading(
        {"": clock.hour * 3600 + clock.minute * 60 + clock.second + clock.microsecond / 1e6},
        "hours",
        (trait,),
    )


def _spelled_out(cell: str) -> CellReading | None:
    """1h 30m, 1h30, 2 days and 3 hours, or ISO 8601's PT1H30M."""
    if re.fullmatch(r"\d+[A-Z]|P[^T]*M.*", cell):  # a seat or a size; a number of months
        return None
    text = re.sub(r"^pt?", "", cell.lower().removeprefix("-"))
    text = re.sub(r"(?<=\dh)\d\d$", r"\g<0>m", text)
    terms = _TERM.findall(text := re.sub(r"(?<=\dd)t", " ", text))
    if not terms or _TERM.sub("", text) or not all(unit in _UNITS for _, unit in terms):
        return None
    total = sum(float(number.replace(",", ".")) * _SECONDS[_UNITS[unit]] for number, unit in terms)
    units = [_UNITS[unit] for _, unit in terms]
    if "years" in units and "minutes" in units:  # the m of 2y 6m is no minute
        return None
    unit = units[0] if len(units) == 1 and cell[0] != "P" else _common_unit(set(units))
    is_decade = re.fullmatch(r"(\d\d)?\d0s", cell)  # the 1990s, or people in their 20s
    traits = ("span",) if is_decade else ("span", "sure", *units)
    return CellReading({"": -total if cell[0] == "-" else total}, unit, traits)


def _common_unit(units: set[str]) -> str:
    return "hours" if units.isdisjoint(_CALENDAR) else "months" if units <= set(_CALENDAR) else "days"


def duration_type(tally: Tally, words: set[str]) -> ColumnType | None:
    """`words` are those of the column's name, which is all that tells 9:30 on a clock from nine and a half hours."""
    in_minutes = not words.isdisjoint(_MINUTE_WORDS.split())
    is_named_span = in_minutes or not words.isdisjoint(_DURATION_WORDS.split())
    if (
        set(tally.units) == {"seconds"}
        and "sure" not in tally.traits
        and not (is_named_span or "time" in words)
    ):
        return None
    # A bare "time" may be either, but a clock's hours are usually padded.
    is_named_clock = not words.isdisjoint(_CLOCK_WORDS.split()) or (
        "unpadded" not in tally.traits if words == {"time"} else words - {"time", "check"} in _CLOCK_NAMES
    )
    if "span" not in tally.traits and (
        "clock" in tally.traits or (not is_named_span and (is_named_clock or "typed" in tally.traits))
    ):
        padded = tally.converter(
            lambda cell: (datetime.min + timedelta(seconds=cell.value("") % 86400)).time().isoformat()
        )
        return ColumnType("TEXT", padded, "like '09:30:00'", "was read as times of day.", literal=padded)
    if "clock" in tally.traits:
        return None
    is_calendar = not tally.traits.isdisjoint(_CALENDAR)
    if is_calendar and "minutes" in tally.traits:
        cause = "mixes months or years with what may be minutes."
        return kept_as_text(Operation.MATCH, cause, "Write them all in one unit.")
    units = set(tally.units) | tally.traits.intersection(_CALENDAR)
    unit = next(iter(tally.units)) if len(tally.units) == 1 else _common_unit(units)
    unit = "minutes" if in_minutes and "short" in tally.traits else unit

    def stored(cell: CellReading) -> float:
        seconds: float = cell.value("") / (60 if in_minutes and "short" in cell.traits else 1)
        return seconds / _SECONDS[unit]

    convert = tally.converter(stored)
    example = " (1:30 is 1.5)" if unit == "hours" or "short" in tally.traits else ""
    example = " (a month is 30.44)" if is_calendar and unit == "days" else example
    return ColumnType(
        "REAL", convert, f"in {unit}", f"was read as durations in {unit}{example}.", literal=convert
    )
