"""Numbers of several parts, in English: minus 5, two and a half, 3 hundred. A part alone would be a wrong value."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction

from sayso.extract.mentions.fractions import Part, find_fractions
from sayso.extract.mentions.mention import Mention
from sayso.extract.results import Span
from sayso.schema.question_dicts import words
from sayso.tables.column_types.readings import plain_text

_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6, "crore": 10**7}
_SCALES |= {"billion": 10**9}
_SCALE = f"(?:{'|'.join(_SCALES)})"
_LAST_SCALE = re.compile(rf" ?({_SCALE})\Z")
_NEXT_SCALE = re.compile(rf"(?P<of>(?: of)?[ -]a)?[ -](?P<scale>{_SCALE})\b(?!-)(?:[ -][a-z]+){{0,9}}")
_NO_NOUN = r"(?![ -](?!(?:and|or|to|of|in|on|at|for|ago|long|later?)\b)[a-z])"  # "a cake and a half pint"
_ONE = re.compile(rf"\ban?(?= (?:dozen|lakh|crore)\b(?!-)| (?!{_SCALE})[a-z]+ and a half\b{_NO_NOUN})")
_VAGUE = re.compile(rf"\b(?:(?:few|several|many|couple(?: of)?) {_SCALE}(?: {_SCALE})?|{_SCALE}s)\b")
_ORDINAL = re.compile(r"(?:first|second|third|th)\Z")
_MINUS = re.compile(r"(?<!plus or )(?<!plus/)(?<![\d%] )(?<!tested )\b(?:minus|negative) \Z")
_BEFORE_A_SIGN = re.compile(
    r"(?:^|[\n:=(.]|\b(?:is|was|are|were|be|to|of|at|about|around|from|hit|\w+'s)) ?\Z"
)
_NO_SIGNED_UNIT = re.compile(
    r" (?:(?:day|week|month|year|time)s?|discount|off)\b"
)  # "was negative 2 days ago"
_AFTER_ANOTHER = re.compile(
    r" (?:of the\w*|is|was|has|will|later|one|on the way)\b"
)  # "2 and a third is coming"
_PRICE = re.compile(r"[$€£]|[.,]\d\d\Z")
_DEGREES = re.compile(r" ?(?:°|degree|celsius|fahrenheit|[cf]\b)")
_BELOW_ZERO = re.compile(r"(?: ?°[cf]?| degrees?(?: celsius| fahrenheit)?)? below zero\b")
_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")  # each stays in its place


def with_phrases(original: str, numbers: Sequence[Mention], wording: str = "") -> list[Mention]:
    """Each phrase in the place of its `numbers`, or beside them where both readings are possible."""
    text = plain_text(original).translate(_LOWER)
    ones = [_number(text, Span(*match.span()), {Fraction(1): 1.0}) for match in _ONE.finditer(text)]
    found, either = [*numbers, *ones], []
    for part in find_fractions(text, words(wording)):
        if (whole := _mixed(text, found, part)) or part.is_sure:
            found.append(whole or _fraction(text, part))
        else:
            either.append(_fraction(text, part))
    found += _vague(text, numbers)
    found += [each for number in (*found, *either) for each in _scaled(text, number)]
    found += [*_sums(text, found), *_below_zero(text, found)]
    phrases = [each.span for each in found[len(numbers) :]]
    kept = [each for each in (*found, *either) if not any(_is_within(each.span, p) for p in phrases)]
    kept = list({each.span: each for each in kept}.values())
    return sorted((each for number in kept for each in _signed(text, number)), key=lambda each: each.span)


def _is_within(inner: Span, outer: Span) -> bool:
    return outer.start <= inner.start < outer.end and (inner.start > outer.start or inner.end < outer.end)


def _number(text: str, span: Span, values: dict[Fraction, float], *spellings: str) -> Mention:
    plain = {int(v) if v.denominator == 1 else float(v): weight for v, weight in values.items()}
    return Mention(span, plain, [text[slice(*span)], *map(str, plain), *spellings])


def _changed(
    text: str, span: Span, number: Mention, change: Callable[[Fraction], Fraction], *more: str
) -> Mention:
    return _number(
        text, span, {change(Fraction(str(v))): weight for v, weight in number.values.items()}, *more
    )


def _fraction(text: str, part: Part) -> Mention:
    top, weight = part.top or (0, 0.0)
    signed = bool(re.search(r"(?<![\w)])-\Z", text[max(part.span.start - 2, 0) : part.span.start]))
    values = {part.value: 1 - weight} | ({Fraction(top): weight} if weight else {})
    span = Span(part.span.start - signed, part.span.end)
    return _number(text, span, {-v if signed else v: own for v, own in values.items()})


def _mixed(text: str, numbers: Sequence[Mention], part: Part) -> Mention | None:
    """1 1/2, 2½, two and a half, an hour and a half, or a million and a half."""
    (start, end), written = part.span, text[slice(*part.span)]
    joint = "[ -]and[ -]| & " + ("" if written[0].isalpha() or not part.is_sure else "|[ -]?")
    if written == "a half" and re.match(_NO_NOUN, text[end : end + 8]):
        joint += "| [a-z]+ and "
    before = [
        n
        for n in numbers
        if start - 20 < n.span.end <= start and re.fullmatch(joint, text[n.span.end : start])
    ]
    if not before or (written != "a half" and _AFTER_ANOTHER.match(text, end) and written[0].isalpha()):
        return None
    whole = min(before, key=lambda number: number.span.start)
    scale = _LAST_SCALE.search(text, *whole.span) or re.compile(f" ({_SCALE}) ").match(text, whole.span.end)
    if not scale and (
        re.search("[.,/]", text[slice(*whole.span)]) or any(v % 1 or v > 999 for v in whole.values)
    ):
        return None
    unit = _SCALES[scale[1]] if scale else 1
    times = unit if scale and scale.start() == whole.span.end else 1
    added = part.value * unit * (-1 if text[whole.span.start] == "-" else 1)
    return _changed(text, Span(whole.span.start, end), whole, lambda value: value * times + added)


def _scaled(text: str, number: Mention) -> Iterator[Mention]:
    """2 dozen, half a million, or 3 hundred and fifty."""
    from text_to_num import text2num  # type: ignore[import-untyped]

    start, end = number.span
    own = None if text[start:end][:3].isalpha() else _LAST_SCALE.search(text, start, end)  # as in 2 thousand
    match = _NEXT_SCALE.match(text, own.start() if own else end)
    if not match or not number.values or _ORDINAL.search(text, start, end):
        return
    if match["of"] and not all(0 < value < 1 for value in number.values):  # "in 2020 a million came"
        return
    if (match["of"] == " a" or match["scale"] == "dozen") and _PRICE.search(
        text, start, end
    ):  # $0.80 a dozen
        return
    last, step, rest = match.end("scale"), _SCALES[match["scale"]], 0
    for word in re.compile(r"\b(?!and\b)[a-z]+").finditer(text, last, match.end()):
        with suppress(ValueError):
            one, two = (
                text2num(f"{n} {text[match.start('scale') : word.end()]}", "en") for n in ("one", "two")
            )
            if not 0 < 100 * (2 * one - two) < two - one:  # "3 million two years ago"
                last, step, rest = word.end(), two - one, 2 * one - two
    if last > end:
        times, rest = Fraction(step, _SCALES[own[1]] if own else 1), -rest if text[start] == "-" else rest
        yield _changed(text, Span(start, last), number, lambda value: value * times + rest)


def _sums(text: str, numbers: Sequence[Mention]) -> Iterator[Mention]:
    """2 million 500 thousand."""
    scaled = {n.span.start: n for n in numbers if n.values and _LAST_SCALE.search(text, *n.span)}
    for first in scaled.values():
        second = scaled.get(first.span.end + 1) if text.startswith(" ", first.span.end) else None
        unit = _LAST_SCALE.search(text, *first.span)
        if second and unit and text[second.span.start].isdigit() and max(second.values) < _SCALES[unit[1]]:
            span = Span(first.span.start, second.span.end)
            yield _changed(text, span, first, Fraction(max(second.values)).__add__)


def _vague(text: str, numbers: Sequence[Mention]) -> Iterator[Mention]:
    """Hundreds or a few thousand, but not 2 millions."""
    for match in _VAGUE.finditer(text):
        if not any(number.span.start < match.start() < number.span.end for number in numbers):
            yield Mention(Span(*match.span()), {}, [match[0]], "exact number")


def _below_zero(text: str, numbers: Sequence[Mention]) -> Iterator[Mention]:
    for number in numbers:
        if number.values and (below := _BELOW_ZERO.match(text, number.span.end)):
            span = Span(number.span.start, below.end())
            yield _changed(text, span, number, lambda value: -abs(value), *number.spellings)


def _signed(text: str, number: Mention) -> list[Mention]:
    """A price minus £5 takes away a positive amount, so there both readings stand."""
    start, end = number.span
    if not (minus := _MINUS.search(text, max(start - 9, 0), start)) or min(number.values, default=0) <= 0:
        return [number]
    span = Span(minus.start(), end)
    begins = _BEFORE_A_SIGN.search(text, max(span.start - 12, 0), span.start) and "positive" not in text
    if (begins and not _NO_SIGNED_UNIT.match(text, end)) or _DEGREES.match(text, end):
        return [_changed(text, span, number, Fraction.__neg__, *number.spellings)]
    return [_changed(text, span, number, Fraction.__neg__), number]
