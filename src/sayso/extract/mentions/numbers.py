"""The numbers in a text, in digits or in words. The reader of tables converts the digits, and text2num the words."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

from sayso.extract.mentions.languages import guess_language
from sayso.extract.mentions.mention import Mention
from sayso.extract.results import Span
from sayso.tables.column_types.amounts import read_amount
from sayso.tables.column_types.readings import MAX_CHARACTERS, plain_text

_RUN = re.compile(r"(?:(?<![\w.])\.)?\d+(?:[.,']\d+)*(?:(?<=\d)[eE][-+]\d{1,2}\b)?", re.ASCII)
_SPACED = re.compile(r"(?<![\w.,:/])\d{1,3}(?: \d{3})+(?:[.,]\d+)?(?!\d|[.,]\d)", re.ASCII)
_BEFORE = re.compile(
    r"(?P<open>(?<![\w)%])(?<!\d[€$£])(?<!\d [€$£])-|\()?(?P<unit>(?:[A-Z]{0,3}[^\w\s()-]|\b[A-Za-z]{1,3}\.?) ?)?\Z"
)
_AFTER = re.compile(r"(?P<scale> ?[^\W\d]+\b)?\.?(?P<unit> ?(?:[^\w\s()-]|[A-Za-z]{1,3}\b))?")
_SHORT_SCALES = {"k": 3, "bn": 9, "mio": 6, "mln": 6, "mrd": 9, "mld": 9, "tsd": 3}
_MONEY_SCALES = {"m": 6, "mm": 6, "mn": 6, "b": 9}  # without a currency: metres, minutes and bytes
_IN_A_COLUMN = re.compile(r"(?:^|\n|  |\t|[:|] ?)\Z")
_LIKELY, _LEANING = 0.97, 0.7


@dataclass(frozen=True)
class _Word:
    """A token, as text2num wants it."""

    match: re.Match[str]

    def text(self) -> str:
        return self.match[0]

    def nt_separated(self, previous: object) -> bool:
        return False

    def not_a_number_part(self) -> bool:
        return False


def find_numbers(original: str) -> list[Mention]:
    text, language = plain_text(original), guess_language(original)
    runs = list(_runs(text))
    # A short number such as 3.2 may be a version or a section, so only what looks like an amount has a vote.
    votes = Counter(
        next(iter(values)) for span, values in runs if len(values) == 1 and span.end - span.start > 3
    )
    mentions = [_mention(original, text, span, values, votes, language) for span, values in runs]
    return sorted([*mentions, *_in_words(text, language or "en")], key=lambda mention: mention.span)


def _runs(text: str) -> Iterator[tuple[Span, dict[str, Decimal]]]:
    """Each run of digits, with its value under each decimal mark that it fits."""
    for match in (*_RUN.finditer(text), *_SPACED.finditer(text)):
        for pattern in (r".+", r"[^,]+", r"[0-9]+"):  # failing that, it is a list or a date
            parts = list(re.compile(pattern).finditer(text, *match.span()))
            read = [read_amount(re.sub(r"^0+(?=\d)", "", part[0][:MAX_CHARACTERS])) for part in parts]
            if all(read) and all(len(part[0]) <= MAX_CHARACTERS for part in parts):
                yield from ((Span(*p.span()), r.values) for p, r in zip(parts, read, strict=True) if r)
                break


def _mention(
    original: str,
    text: str,
    span: Span,
    values: dict[str, Decimal],
    votes: Counter[str],
    language: str | None,
) -> Mention:
    start, end = span
    digits, left = text[start:end], text[max(start - 12, 0) : start]
    before, after = _BEFORE.search(left), _AFTER.match(text, end)
    assert before is not None and after is not None
    prefix = before["unit"] or ""
    if not (currency := _currency(prefix)):
        prefix = ""
        before = _BEFORE.search(left if left.endswith(("-", "(")) else "") or before
    scale = _scale(after["scale"] or "", language, bool(currency or _currency(after["unit"] or "")))
    end += len(after["scale"]) if scale else 0
    currency = currency or _currency(re.split(r"(?<=\S)[\s.,;)]", text[end : end + 5])[0])
    start -= len(prefix)
    # Accountants put a negative amount in brackets. In a sentence, brackets are only brackets.
    bracketed = before["open"] == "(" and text[end : end + 1] == ")" and not digits.isdigit()
    bracketed = bracketed and bool(_IN_A_COLUMN.search(text[max(start - 4, 0) : start - 1]))
    trailing = bool(re.match(r"[.,]\d\d-(?!\S)", text[max(end - 3, 0) : end + 2]))
    leading = before["open"] == "-"
    start, end = start - (leading or bracketed), end + (trailing or bracketed)
    sign = -1 if leading or bracketed or trailing else 1
    weights: dict[int | float, float] = defaultdict(float)
    for mark, weight in _marks(values, digits, currency, votes, language).items():
        number = values[mark] * sign * 10**scale if scale or sign < 0 else values[mark]
        weights[_json_number(number)] += weight
    bare = text[span.start : end].rstrip(")-")
    spellings = [original[start:end], bare, prefix + bare, "-" + bare if sign < 0 else bare]
    for value in weights:
        spellings += [str(value), str(abs(value)), *([] if digits.isdigit() else [f"{value:.2f}"])]
    return Mention(Span(start, end), dict(weights), list(dict.fromkeys(spellings)))


def _currency(text: str) -> str:
    reading = read_amount(f"{text.strip()} 1.00") if text.strip() else None
    return reading.unit if reading and reading.unit != "%" else ""


def _scale(word: str, language: str | None, is_money: bool) -> int:
    """The power of ten that a word after a number stands for."""
    from text_to_num import text2num  # type: ignore[import-untyped]

    word = word.strip().lower()
    if short := _SHORT_SCALES.get(word) or (is_money and _MONEY_SCALES.get(word)):
        return short
    for spoken in [language, "en"] if language else ["en", "de", "fr", "es", "it"]:
        with suppress(ValueError):
            if len(word) > 2 and re.fullmatch("1(000)+", number := str(text2num(word, spoken))):
                return len(number) - 1
    return 0


def _marks(
    values: dict[str, Decimal], digits: str, currency: str, votes: Counter[str], language: str | None
) -> dict[str, float]:
    """How likely each decimal mark is. Only a number such as 1.234 or 1,234 fits both in different ways."""
    if len(set(values.values())) == 1:
        return {next(iter(values)): 1.0}
    if len(votes) == 1:
        return {next(iter(votes)): 1.0}
    grouping = "point" if "," in digits else "comma"
    if votes["point"] != votes["comma"]:
        mark, weight = votes.most_common(1)[0][0], _LEANING
    elif language == "en" or currency in ("$", "£"):
        mark, weight = "point", _LIKELY if grouping == "point" or not currency else _LEANING
    elif currency or language:  # few prices have three decimals
        mark, weight = grouping if currency else "comma", _LIKELY
    else:
        mark, weight = "point", _LIKELY if grouping == "point" else _LEANING
    return {other: weight if other == mark else 1 - weight for other in values}


def _json_number(number: Decimal) -> int | float:
    return int(number) if number == number.to_integral_value() else float(number)


def _in_words(text: str, language: str) -> Iterator[Mention]:
    import text_to_num

    words = list(re.finditer(r"[^\W\d]+(?:-(?!and-a-)[^\W\d]+)*|\d+|\S", text))
    for found in text_to_num.find_numbers(list(map(_Word, words)), language, 0):
        span = Span(words[found.start].start(), words[found.end - 1].end())
        scales_digits = found.start and words[found.start - 1][0].isdigit() and found.value >= 1000
        if not scales_digits:
            value = _json_number(Decimal(repr(found.value)))
            yield Mention(span, {value: 1.0}, [text[slice(*span)], str(value)])
