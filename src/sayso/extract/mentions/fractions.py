"""The fractions in a text: 1/2, ½ or two thirds. A score or a date may be written in the same way."""

import re
import unicodedata
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from sayso.extract.results import Span

_TOPS = {"a": 1, "an": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "seven": 7, "nine": 9}
_BOTTOMS = {
    "half": 2,
    "third": 3,
    "quarter": 4,
    "fourth": 4,
    "fifth": 5,
    "sixth": 6,
    "eighth": 8,
    "tenth": 10,
}
_SIGNS = re.compile("[¼-¾⅐-⅞]")
_SLASHED = re.compile(r"(?<![\w/.,#])([1-9]\d?)[/\u2044]([1-9]\d?|100)(?![\d/]|[.,:]\d)")
_WORDED = re.compile(
    rf"(?<!\w)(?<!ty-)(?:({'|'.join(_TOPS)})([ -])({'|'.join(_BOTTOMS)})(s?)"
    r"|(?<!first )(?<!second )(?<!the )half)\b(?! past|[ -]time)",
    re.IGNORECASE,
)
_OF_A_WHOLE = re.compile(
    r'"|[ -]?(?:of|cup|tsp|tbsp|(?:tea|table)spoon|inch|mile|acre|pound|lb|oz|ounce|kg|kilo|lit(?:re|er))e?s?\b',
    re.IGNORECASE,
)
_SCORE = re.compile(r"\b(?:rated|rating|scored?|star|point|grade|page|step|g[ia]ve it)s?\b", re.IGNORECASE)
_BEFORE_A_DATE = re.compile(r"\b(?:on|by|due|until|from|since|dated?): \Z", re.IGNORECASE)
# After any other word it may be a flat, a day or a count: Unit 1/8, Monday 3/4, won 2/3.
_AFTER_A_NAME = re.compile(
    r"\b(?!(?:a|add|use|about|around|only|just|is|was|between|and|or|to|of|with|minus)[ -])[^\W\d]\w*[ -]\Z",
    re.IGNORECASE,
)
_NEXT_WORD = re.compile(r"[ -][a-z]")
_MEASURES, _SCALES = (2, 3, 4, 8, 16, 32), (5, 10, 20, 100)  # the usual denominators of each
_LEANING = 0.7


class Part(NamedTuple):
    span: Span
    value: Fraction
    is_sure: bool = True  # or else the numbers in it may stand by themselves
    top: tuple[int, float] | None = None  # the 4 of 4/5, and the probability that the whole means that


def find_fractions(text: str, wording: str) -> Iterator[Part]:
    """`wording` is the field's, which may say that it is a score."""
    for match in _SIGNS.finditer(text):
        yield Part(Span(*match.span()), Fraction(unicodedata.numeric(match[0])).limit_denominator(10))
    for match in _WORDED.finditer(text):
        top, joint, bottom, plural = (group.lower() for group in match.groups(""))
        value = Fraction(_TOPS.get(top, 1), _BOTTOMS.get(bottom, 2))
        if value < 1 and (bool(plural) == (_TOPS.get(top, 1) > 1) or joint == "-"):  # not "two fifth graders"
            counts = top in ("a", "an") or bottom == "quarter"  # "a third attempt", "three quarters in a row"
            counts |= (top, joint) == ("one", " ") and bool(
                _NEXT_WORD.match(text, match.end())
            )  # "one half-day"
            yield Part(Span(*match.span()), value, not counts or bool(_OF_A_WHOLE.match(text, match.end())))
    for match in _SLASHED.finditer(text):
        span, over, under = Span(*match.span()), int(match[1]), int(match[2])
        before, after = text[max(span.start - 16, 0) : span.start], text[span.end : span.end + 8]
        measures = _OF_A_WHOLE.match(text, span.end) or (
            under in _MEASURES and re.search(r"\b\d+[ -]\Z", before)
        )
        if over >= under or (not measures and _SCORE.search(f"{before} {after} {wording}")):
            continue
        is_named = _BEFORE_A_DATE.search(before) or _AFTER_A_NAME.search(before)
        if measures or (under in _MEASURES and under <= 8 and not is_named):
            yield Part(span, Fraction(over, under))
        else:
            yield Part(
                span, Fraction(over, under), False, (over, _LEANING if under in _SCALES else 1 - _LEANING)
            )
