"""The times of day in a text, alone or with their dates."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import time

from sayso.extract.mentions.dates import find_dates, is_month
from sayso.extract.mentions.mention import Mention
from sayso.extract.results import Span
from sayso.tables.column_types.dates import CLOCK, read_clock
from sayso.tables.column_types.readings import plain_text

_LOCAL_CLOCK = re.compile(
    r"(?<![\w:.])(\d\d?)(?: ?h ?(\d\d)?\b|(?:\.(\d\d))? ?(?:Uhr|uur|o'clock)\b"
    r"|\.(\d\d) ?([ap]\.?m)\b)|\b(noon|midnight)\b",
    re.IGNORECASE,
)
# The dash of 9:00-17:00 or 9am-5pm begins no offset from UTC. That of T09:00-05:00, 09:00 -0500, 09:00-05
# or 9:00 AM -05:00 does.
_OFFSET = r"(?i:-0\d(?![\w:.]| ?[ap]\.?m)|(?<=m )-0\d:\d\d(?! ?[ap]\.?m))"
_RANGE_DASH = re.compile(
    rf"(?<![T\d:])(\d\d?(?::\d\d)? ?(?i:[ap]\.?m\.? ?)?)(?!{_OFFSET})-(?=\d\d?(?!\d))|-(?=\d\d:\d\d:\d\d)"
)
_RANGE_START = re.compile(
    r"(?<![\w:./-])(?P<hour>1[0-2]|0?[1-9])(?::(?P<minute>[0-5]\d))?"
    r"(?=(?:-|(?<=:\d\d) - | (?:to|until|till|and) )(?P<end>\d\d?(?::\d\d)? ?[ap]\.?m)\b)",
    re.IGNORECASE,
)
_WORD_BEFORE = re.compile(r"(?<!\w)(?<!\d )([^\W\d]+)\.? \Z")
_AFTER_NOON = re.compile(r"(?<![m.]) (?:(?:in the|this) (?:afternoon|evening)|(tonight))\b", re.IGNORECASE)
_NEAR = 60  # characters between a date and its time


def find_times(original: str) -> list[Mention]:
    text = plain_text(original)
    clocks = {Span(*m.span()): read_clock(m[0]) for m in CLOCK.finditer(_RANGE_DASH.sub(r"\1~", text))}
    for match in _LOCAL_CLOCK.finditer(text):
        hour = match[1] or ("12" if match[6].lower() == "noon" else "0")
        spelled = f"{hour}:{match[2] or match[3] or match[4] or '00'}{match[5] or ''}"
        if not any(span.start <= match.start() < span.end for span in clocks):
            clocks = {span: c for span, c in clocks.items() if not match.start() < span.start < match.end()}
            clocks[Span(*match.span())] = read_clock(spelled)
    clocks |= {Span(*m.span()): _range_start(m) for m in _RANGE_START.finditer(text) if _is_hour(text, m)}
    mentions = []
    for span, clock in sorted(clocks.items()):
        if clock is not None:
            later = _AFTER_NOON.match(text, span.end)
            if later and (5 if later[1] else 1) <= clock.hour < 12:  # 2:00 tonight is after midnight
                clock = clock.replace(hour=clock.hour + 12)
            spellings = [original[slice(*span)], clock.isoformat(), f"{clock:%H:%M}"]
            mentions.append(Mention(span, {clock.isoformat(): 1.0}, spellings))
    return mentions


def _is_hour(text: str, start: re.Match[str]) -> bool:
    """The first number of "May 3 to 4pm" is a day, and that of "a table for 2 and 7pm" is a count."""
    if start["minute"]:
        return True
    if text.startswith(" and ", start.end()):
        return text[max(start.start() - 8, 0) : start.start()].lower() == "between "
    before = _WORD_BEFORE.search(text, max(start.start() - 12, 0), start.start())
    return not (before and is_month(before[1]))


def _range_start(match: re.Match[str]) -> time | None:
    """Where only the end says am or pm, the range is the shorter one: 2-4pm begins at 14:00, and 11-1pm at 11:00."""
    if (end := read_clock(match["end"])) is None:
        return None
    hour, minute = int(match["hour"]), int(match["minute"] or 0)
    hours = (end.hour - hour) % 12 or (0 if minute < end.minute else 12)
    return time((end.hour - hours) % 24, minute)


def find_moments(text: str, descriptions: Sequence[str]) -> list[Mention]:
    """Each time with the date that is nearest to it. A time has a zone only if the text gives it one."""
    days, moments = find_dates(text, descriptions), []
    alone = {day.span: day for day in days}
    for clock in find_times(text):
        day = min(days, key=lambda day: _gap(day.span, clock.span), default=None)
        if day is None or (_gap(day.span, clock.span) > _NEAR and len(days) > 1):
            moments.append(replace(clock, values={}, lacks="date"))
            continue
        alone.pop(day.span, None)
        whole = Span(min(day.span.start, clock.span.start), max(day.span.end, clock.span.end))
        span = whole if _gap(day.span, clock.span) <= _NEAR else clock.span
        values = {f"{d}T{t}": weight for d, weight in day.values.items() for t in clock.values}
        spellings = [
            f"{d}{joint}{clock.spellings[0]}" for d in day.spellings for joint in (" ", " at ", ", ")
        ]
        spellings = [text[slice(*span)], *values, *(v.replace("T", " ") for v in values), *spellings]
        moments.append(Mention(span, values, [*spellings, clock.spellings[0]], day.lacks))
    return [*moments, *(replace(day, values={}, lacks="time of day") for day in alone.values())]


def _gap(one: Span, other: Span) -> int:
    return max(one.start - other.end, other.start - one.end)
