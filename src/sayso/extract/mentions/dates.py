"""The dates in a text. The reader of tables converts them. No part that the text lacks is made up."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import product

from sayso.extract.mentions.languages import guess_language
from sayso.extract.mentions.mention import Mention
from sayso.extract.mentions.years import in_years
from sayso.extract.results import Span
from sayso.tables.column_types.dates import is_date_word, read_date, weekdays
from sayso.tables.column_types.readings import plain_text

_DAY = r"(?<![\w:])(?<!\d[.,])(?P<day>[0-3]?\d)(?!\d)(?:st|nd|rd|th|er|\.?[º°]|\.)?"
_MONTH = r"(?P<month>[^\W\d]{3,12})"
_LONG_YEAR = r"(?:\.?,?\s{0,2}(?:del? |of )?|[-/])(?P<year>[12]\d{3})"
_SHORT_YEAR = (
    r"(?:\.? '?|[-/]|)(?P<short>\d\d)(?! ?[ap]m\b|h| Uhr|(?-i: (?!at )[a-z]))"  # not "3 May 12 people"
)
_YEAR = f"(?:{_LONG_YEAR}|{_SHORT_YEAR})"
_END = r"(?!\d|[:.]\d)"
_RANGE = r" ?(?:-|to|and|bis|au|al|tot) ?(?P<until>[0-3]?\d)(?:st|nd|rd|th|\.)?"
_NAMED = [
    re.compile(f"(?=(?P<all>{pattern}))", re.IGNORECASE)  # they may overlap
    for pattern in (
        rf"{_DAY}(?:{_RANGE})?(?:[-/]|\s{{0,2}})(?:day )?(?:of |de )?{_MONTH}(?:{_YEAR}{_END}|\b)",
        rf"\b{_MONTH}\.?[-/ ](?:the )?{_DAY}(?:{_RANGE})?(?:{_YEAR}|\b){_END}",
        rf"\b(?P<year>[12]\d{{3}})[-/ ]{_MONTH}[-/ ]{_DAY}{_END}",
        rf"\b{_MONTH}\.?,? (?:de )?(?P<year>[12]\d{{3}})\b",
    )
]
_NUMERIC = re.compile(
    r"(?<!\d)(?<!\d[.,])(?:\d{4}([-./]) ?\d\d?\1 ?\d\d?(?!\d)|\d\d?([-./]) ?\d\d?\2 ?(?:(?:19|20)\d\d|\d\d(?!\d))"
    r"|\b(?:19|20)\d{6}\b|\d{4} ?[年년] ?\d\d? ?[月월] ?\d\d? ?[日일])"
)
_YEARLESS = re.compile(r"(?<![\w./-])(\d\d?)(?:/(\d\d?)|\.(\d\d?)\.)(?![\w/-]|\.\d)")
_SAID_ORDERS = {
    "dmy": r"day[- ]first|day before (the )?month|\bdd?[-./]mm?[-./]y|\bdd/mm\b|\bdmy\b|day[-/]month|tt\.mm|jj/mm",
    "mdy": r"month[- ]first|month before (the )?day|\bmm?[-./]dd?[-./]y|(?<![y/])mm/dd\b|\bmdy\b|(?<![-/])month[-/]day",
    "ymd": r"year[- ]first|\byy[-./]mm[-./]dd",
}
_STYLES = {
    "dmy": r"\b(european|british|uk) (date|format|style)",
    "mdy": r"\b(american|us) (date|format|style)",
}
_LEAP_YEAR = 2000


@dataclass(frozen=True)
class _Day:
    span: Span
    orders: dict[str, date]  # by the order of its fields
    lacks: str = ""


def find_dates(original: str, descriptions: Sequence[str]) -> list[Mention]:
    """The first of `descriptions` that does so says whether the day or the month comes first."""
    text = plain_text(original)
    days = _days(text)
    weights = _order_weights(days, text, descriptions)
    readings = {day.span: _weighted(day, weights) for day in days if not day.lacks}
    whole = {span: max(values, key=values.__getitem__) for span, values in readings.items()}
    mentions = []
    for day in days:
        values = {} if day.lacks == "day" else _weighted(day, weights)
        written = original[slice(*day.span)]
        spellings = [written, *(f"{d.day} {d:%B}" for d in values), *(f"{d:%B} {d.day}" for d in values)]
        weekday = re.search(
            r"([^\W\d]{3,}),? (?:the |den |le )?\Z", text[max(day.span.start - 20, 0) : day.span.start]
        )
        named = weekdays(weekday[1].casefold()) if weekday else frozenset()
        if weekday and named:
            spellings.append(weekday[0] + written)
        if day.lacks == "year":
            values = {
                dated: round(weight * share, 3)
                for value, weight in values.items()
                for dated, share in in_years(text, day.span, value, named, whole).items()
                if share > 1e-2
            }
        else:
            spellings += [f"{d.day} {d:%B} {d.year}" for d in values]
            spellings += [f"{d:%B} {d.day}, {d.year}" for d in values]
        spelled = {value.isoformat(): weight for value, weight in values.items()}
        mentions.append(Mention(day.span, spelled, [*spellings, *spelled], "" if values else day.lacks))
    return mentions


def is_month(word: str) -> bool:
    return is_date_word(word.casefold()) and "dmy" in _read(f"1 {word} {_LEAP_YEAR}")


def _days(text: str) -> list[_Day]:
    """Where two overlap, the one with more parts stands. Only a range's two days share text."""
    found = [_Day(Span(*m.span()), _read(m[0])) for m in _NUMERIC.finditer(text)]
    found += _named_days(text)
    for match in _YEARLESS.finditer(text):
        orders = _read(f"{match[1]}/{match[2] or match[3]}/{_LEAP_YEAR}")
        found.append(_Day(Span(*match.span()), orders, "year"))
    kept: list[_Day] = []
    taken: dict[int, tuple[int, str]] = {}  # by character: the end of its day, and what that lacks
    for day in sorted(found, key=lambda day: (("", "year", "day").index(day.lacks), day.span)):
        own = day.span.end, day.lacks
        if day.orders and all(taken.get(at, own) == own for at in range(*day.span)):
            kept.append(day)
            taken |= dict.fromkeys(range(*day.span), own)
    return sorted(kept, key=lambda day: day.span)


def _named_days(text: str) -> Iterator[_Day]:
    for match in (match for pattern in _NAMED for match in pattern.finditer(text)):
        parts = match.groupdict()
        if not is_date_word(parts["month"].casefold()):
            continue
        year, (start, end) = parts["year"] or parts.get("short"), match.span("all")
        days = {start: parts.get("day")}
        # The last day of "3-5 March" is a match of its own, but not that of "March 3-5".
        if parts.get("until") and match.start("month") == start and int(parts["until"]) > int(parts["day"]):
            after = re.compile(r" ?%| ([^\W\d]+)").match(text, end)
            if not after or (after[1] and not is_month(after[1])):  # not "March 3 - 15 April"
                days[match.start("until")] = parts["until"]
        for at, day in days.items():
            orders = _read(f"{day or 1} {parts['month']} {year or _LEAP_YEAR}")
            orders = {"named": orders["dmy"]} if "dmy" in orders else {}
            yield _Day(Span(at, end), orders, "" if day and year else "year" if day else "day")


def _read(text: str) -> dict[str, date]:
    reading = read_date(text)
    moments: dict[str, datetime] = reading.values if reading else {}
    return {order: moment.date() for order, moment in moments.items()}


def _order_weights(days: list[_Day], text: str, descriptions: Sequence[str]) -> dict[str, float]:
    """By the description, then by the rest of the text. A year of two digits comes first only if it must."""
    rare = {"dmy": 1e-6, "mdy": 1e-6, "ymd": 1e-9, "named": 1.0}
    for source, patterns in (*product(descriptions, (_SAID_ORDERS, _STYLES)), (text, _SAID_ORDERS)):
        said = [order for order, pattern in patterns.items() if re.search(pattern, source, re.IGNORECASE)]
        if len(said) == 1:
            return rare | {said[0]: 1.0}
    numeric = [day for day in days if not day.lacks and "named" not in day.orders]
    votes = Counter(
        order for day in numeric for order in ("dmy", "mdy") if day.orders.keys() - {"ymd"} == {order}
    )
    named = {day.orders["named"] for day in days if "named" in day.orders}
    votes.update(
        o
        for day in numeric
        for o in ("dmy", "mdy")
        if named & set(day.orders.values()) == {day.orders.get(o)}
    )
    if votes:
        return rare | votes
    dotted = numeric and all("." in text[slice(*day.span)] for day in numeric)  # no locale has m.d.y
    if dotted or guess_language(text) not in (None, "en"):
        return rare | {"dmy": 1.0}
    return rare | ({"dmy": 0.45, "mdy": 0.55} if "$" in text else {"dmy": 0.55, "mdy": 0.45})


def _weighted(day: _Day, weights: dict[str, float]) -> dict[date, float]:
    total, values = sum(weights[order] for order in day.orders), dict.fromkeys(day.orders.values(), 0.0)
    for order, value in day.orders.items():
        values[value] += weights[order] / total
    return {value: round(weight, 3) for value, weight in values.items() if weight > 1e-2}
