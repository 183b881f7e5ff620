"""The year of a day that is written without one. Only a whole date that it is tied to can give it.

Any other may be a birthday or the year that a firm was founded.
"""

import re
from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import date

from sayso.extract.results import Span

# A letter's or a message's own date is alone on its line, or follows a label that says no more than that.
_OWN_DATE = re.compile(
    r"[>\s]*(?:(?:date|dated|sent|datum|gesendet|envoyé|fecha|enviado|data|inviato|verzonden|dato) ?:\s*"
    r"|today is )?(?:[^\W\d]{3,12}\.?, )?",
    re.IGNORECASE,
)
# As in "3 March to 5 April 2025", or "2025, due on 2 May".
_JOINT = re.compile(r"[ ,/\u2013-]*(?:[^\W\d]+,? ){0,2}")
_MOST_DAYS_APART = 275


def in_years(
    text: str, span: Span, day: date, weekdays: Set[int], whole: Mapping[Span, date]
) -> dict[date, float]:
    """What `day` may be, each with its probability. A weekday that agrees ties it to any of the `whole` dates."""
    odds: dict[date, float] = {}
    for place, other in whole.items():
        for year in (other.year - 1, other.year, other.year + 1):
            with suppress(ValueError):  # 29 February
                dated = day.replace(year=year)
                apart = abs((dated - other).days)
                tied = dated.weekday() in weekdays if weekdays else _is_tied(text, span, place)
                if tied and apart <= _MOST_DAYS_APART:
                    odds[dated] = max(odds.get(dated, 0.0), (apart + 1.0) ** -2)
    return {dated: own / sum(odds.values()) for dated, own in odds.items()}


def _is_tied(text: str, span: Span, whole: Span) -> bool:
    if _JOINT.fullmatch(text, min(span.end, whole.end), max(span.start, whole.start)):
        return True
    before = text[text.rfind("\n", 0, whole.start) + 1 : whole.start]
    alone = not text[whole.end : whole.end + 2].partition("\n")[0].strip(" .\r")
    return bool(_OWN_DATE.fullmatch(before)) and (alone or ":" in before or before.endswith("is "))
