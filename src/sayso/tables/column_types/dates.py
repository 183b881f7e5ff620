"""Dates, with or without a time, stored as ISO text so that they sort and SQLite's date functions take them.

Babel supplies the names of months, and dateutil reads the clock. Day and month are placed here, since
dateutil swaps them, cell by cell, whenever its first order does not fit.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Any

from sayso.tables.column_types.readings import DATE_ORDERS, CellReading, ColumnType, Tally
from sayso.tables.table import assumed

_LANGUAGES = "en de fr es it pt nl sv da nb pl ru tr"
_FILLERS = "t at of the st nd rd th er de del um à г 年 月 日 년 월 일"
_ZONE_HOURS: dict[str, float] = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6}
_ZONE_HOURS |= {"PST": -8, "PDT": -7}
_ZONE_HOURS |= {"BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11}
_ZONE_HOURS |= {"MSK": 3, "IST": 5.5, "SGT": 8, "HKT": 8, "KST": 9, "NZST": 12, "NZDT": 13}
CLOCK = re.compile(
    r"(?<!\d)(?P<clock>\d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?)? ?(?i:[ap]\.?m\b\.?)|\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    rf"(?: ?(?:(?:UTC|GMT)?(?P<offset>[-+]\d\d?(?::?\d\d)?)|(?P<zone>Z|UTC|GMT|{'|'.join(_ZONE_HOURS)})\b))?",
    re.ASCII,
)
_DOTTED_CLOCK = re.compile(r"(\d{4},? |[-/.]\d\d,? )(?:klo? |kl\. )?(\d\d?\.\d\d(?:\.\d\d)?)$", re.ASCII)
_PERIOD = r"(?:(?P<mark>[QH])(?P<part>[1-4])|(?P<before>[1-4])(?P<after>[QH]))"
_YEAR = r"(?P<fiscal>FY)? ?'?(?P<year>(?:19|20)?\d\d)"
_PERIODS = [re.compile(f"{a}[-/ ]?{b}", re.ASCII) for a, b in ((_PERIOD, _YEAR), (_YEAR, _PERIOD))]
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?|(19|20)\d{6}", re.ASCII)
_NUMERIC = re.compile(r"[0-9]+([-./]) ?[0-9]+\1 ?[0-9]+\.?|[0-9]{1,2}/[0-9]{4}|.*[年년].*")
_YEARS_AHEAD = 20  # a two-digit year that would lie further ahead is in the last century


@functools.cache
def _words() -> dict[str, int]:
    """Each month's names, with its number. Weekdays and other words that a date may hold have 0."""
    from babel.dates import get_day_names, get_month_names

    words, months = dict.fromkeys(_FILLERS.split(), 0), {"sept": 9}
    for language in _LANGUAGES.split():
        for width in ("wide", "abbreviated"):
            for name in get_day_names(width, locale=language).values():
                words |= dict.fromkeys(re.findall(r"\w+", name.casefold()), 0)
            for context in ("format", "stand-alone"):
                for number, name in get_month_names(width, context, language).items():
                    months.setdefault(name.casefold().rstrip("."), number)
    return words | months


@functools.lru_cache(maxsize=4096)
def _clock(text: str) -> time | None:
    from dateutil import parser

    try:
        return parser.parse(
            text, tzinfos={name: int(hours * 3600) for name, hours in _ZONE_HOURS.items()}
        ).timetz()
    except (ValueError, OverflowError):
        return None


def _matched_clock(match: re.Match[str]) -> time | None:
    """GMT+1 is left to its offset, since dateutil takes it for an hour behind, as POSIX does."""
    found = _clock(f"{match['clock']} {match['offset'] or match['zone'] or ''}")
    try:
        return found if found is None or found.isoformat() else None
    except ValueError:  # an offset of a day or more
        return None


def read_clock(text: str) -> time | None:
    match = CLOCK.fullmatch(text)
    return _matched_clock(match) if match else None


def _placings(numbers: list[str], month: str | None) -> Iterator[tuple[str, str, str, str]]:
    """Each order that the fields allow, with the year, month and day that it gives."""
    if month is not None:  # a named month leaves nothing open
        numbers = [*numbers[:1], month, *numbers[1:]] if len(numbers) == 2 else [month, *numbers]
    if len(numbers) == 2:
        yield from ((order, numbers[1], numbers[0], "1") for order in DATE_ORDERS)
    if len(numbers) != 3:
        return
    first, second, third = numbers
    if len(first) == 4:
        yield from ((order, first, second, third) for order in DATE_ORDERS)
    else:
        yield "dmy", third, second, first
        yield ("mdy", third, first, second) if month is None else ("mdy", third, second, first)
        yield "ymd", first, second, third


def _full_year(year: str) -> int:
    latest = date.today().year + _YEARS_AHEAD
    return latest - (latest - int(year)) % 100 if len(year) == 2 else int(year)


@functools.cache
def weekdays(word: str) -> frozenset[int]:
    """The days of the week, from Monday's 0, that a word names in some language."""
    from babel.dates import get_day_names

    names = (get_day_names(w, locale=each) for each in _LANGUAGES.split() for w in ("wide", "abbreviated"))
    return frozenset(day for own in names for day, name in own.items() if name.casefold().rstrip(".") == word)


def is_date_word(word: str) -> bool:
    return word in _words()


def read_period(cell: Any) -> CellReading | None:
    """A quarter or a half of a year. It stays a label, since a fiscal year may begin on any day.

    Its unit is an example of its form.
    """
    match = isinstance(cell, str) and (_PERIODS[0].fullmatch(cell) or _PERIODS[1].fullmatch(cell))
    if not match or re.fullmatch(r"[QH]\d+|\d\d[QH]\d|\dH\d+", cell):  # Q123 is a code, and 1H30 a duration
        return None
    period = f"{match['mark'] or match['after']}{match['part'] or match['before']}"
    fiscal = match["fiscal"] or ""
    return CellReading({"": f"{fiscal}{_full_year(match['year'])}-{period}"}, f"{fiscal}2024-{period[0]}1")


def period_type(tally: Tally) -> ColumnType:
    convert = tally.converter(lambda cell: cell.value(""))
    example = f"like '{next(iter(tally.units))}'"
    return ColumnType("TEXT", convert, example, f"was read as parts of years, {example}.", literal=convert)


@functools.lru_cache(maxsize=4096)
def _days(text: str) -> CellReading | None:
    numbers, words = re.findall("[0-9]+", text), re.findall(r"[^\W\d]+", text.casefold())
    if not 0 < len(numbers) < 4 or max(map(len, numbers)) < 2 or re.search(r"[^-\w ,./:']", text):
        return None
    if not all(word in _words() for word in words):
        return None
    months = [str(_words()[word]) for word in words if _words()[word]]
    bare = re.sub(r"^\D+|\D+$", "", text)
    if len(months) > 1 or not (months or _NUMERIC.fullmatch(bare)) or (months and len(numbers) > 2):
        return None
    if len(numbers) + len(months) == 2 and len(numbers[-1]) < 4 and not re.fullmatch(r"\w+(-| ')\d\d", text):
        return None  # Jan-24 is how Excel writes a month, but Jan 24 is a day with no year
    values = {}
    for order, year, month, day in _placings(numbers, months[0] if months else None):
        number = _full_year(year)
        if (
            len(year) in (2, 4)
            and len(month) < 3
            and len(day) < 3
            and (1000 <= number < 3000 or number == 9999)
        ):
            with suppress(ValueError):
                values[order] = date(number, int(month), int(day))
    short = all(len(number) < 4 for number in numbers)
    dotted = not months and "." in bare
    traits = {
        "respelled": True,
        "short year": short,
        "month": len(numbers) + len(months) == 2,
        "numeric": not months and len(numbers) == 3 and len(numbers[0]) < 4,
        "undotted": not dotted,
        **{f"{order}{day.year}": short and not months and "-" in bare for order, day in values.items()},
        "like a version": dotted and short and len(bare) < 8,
    }
    return (
        CellReading(values, "", tuple(name for name, present in traits.items() if present))
        if values
        else None
    )


def read_date(cell: Any) -> CellReading | None:
    traits: tuple[str, ...] = ()
    if isinstance(cell, int) and 19000000 < cell < 21000000:
        cell = str(cell)
    if isinstance(cell, str) and _ISO.fullmatch(cell):
        traits = ("digits", "respelled") if cell.isdigit() else ()
        try:
            cell = datetime.fromisoformat(cell)
        except ValueError:
            return None
    if isinstance(cell, date):
        moment = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
        values = dict.fromkeys(DATE_ORDERS, moment)
    elif isinstance(cell, str):
        cell = _DOTTED_CLOCK.sub(lambda found: found[1] + found[2].replace(".", ":"), cell)
        match = CLOCK.search(cell)
        days = _days((cell.replace(match[0], " ") if match else cell).strip(" ,"))
        if days is None or (clock := _matched_clock(match) if match else time()) is None:
            return None
        values, traits = (
            {order: datetime.combine(day, clock) for order, day in days.values.items()},
            days.traits,
        )
    else:
        return None
    moment = next(iter(values.values()))
    offset = moment.utcoffset()
    if offset is not None and not 1 < moment.year < 9999:  # it could overflow on its way to UTC
        values = {order: value.replace(tzinfo=None) for order, value in values.items()}
    return CellReading(
        values,
        "" if offset is None else f"{moment:%z}",
        (*traits, "timed") if moment.time() != time() else traits,
    )


def date_type(tally: Tally, given: str | None, hint: str | None) -> ColumnType:
    """`hint` is the order of the table's other columns."""
    # No locale has m.d.y.
    order = tally.settle(given, hint or (None if "undotted" in tally.traits else "dmy"))
    years = Counter(trait[:3] for trait in tally.traits if trait[3:].isdigit())
    # Year first is rare with two digits, so it is a rival only if it puts the dates in fewer years.
    if order and order != given and "ymd" in tally.styles and years["ymd"] < years[order]:
        return tally.ambiguous("date_order", order, "ymd", lambda moment: moment.date().isoformat())
    if order is None:
        return tally.ambiguous("date_order", "dmy", "mdy", lambda moment: moment.date().isoformat())
    offsets = [offset for offset in tally.units if offset]
    timed = "timed" in tally.traits or len(offsets) > 1

    def stored(cell: CellReading, keep_time: bool = timed) -> str:
        moment: datetime = cell.value(order)
        moment = moment.astimezone(UTC) if len(offsets) > 1 and moment.tzinfo else moment
        return moment.replace(tzinfo=None).isoformat(" ") if keep_time else moment.date().isoformat()

    said = {
        {"dmy": "day first", "mdy": "month first", "ymd": "year first"}[order]: "numeric" in tally.traits
        and bool(tally.styles),
        f"with two-digit years up to {date.today().year + _YEARS_AHEAD}": "short year" in tally.traits,
        "with a month as its first day": "month" in tally.traits,
        "in UTC" if len(offsets) > 1 else f"in their own time zone ({''.join(offsets)})": bool(offsets),
    }
    note = ", ".join(["was read as dates", *(text for text, present in said.items() if present)]) + "."
    guessed = given != order and any(tally.styles.issuperset(pair) for pair in tally.differences)
    return ColumnType(
        "TEXT",
        tally.converter(stored),
        "like '2024-01-31 09:30:00'" if timed else "like '2024-01-31'",
        assumed(note, "date_order=") if guessed else note if offsets or "respelled" in tally.traits else "",
        literal=tally.converter(lambda cell: stored(cell, "timed" in cell.traits)),
    )
