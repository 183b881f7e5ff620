"""Numbers as people write them: with signs, thousands marks, currencies, percent signs and measures.

Babel supplies the currencies. Its parser needs to be told the locale, and those that guess do so cell by cell,
so the digits are matched here, strictly and under both decimal marks.
"""

import functools
import re
import unicodedata
from dataclasses import replace
from decimal import Decimal
from typing import Any, Self

from sayso.messages import show_all
from sayso.tables.cells import INT64, cell_text, fits_float
from sayso.tables.column_types.dates import is_date_word
from sayso.tables.column_types.readings import (
    DECIMAL_MARKS,
    CellReading,
    ColumnType,
    Operation,
    Tally,
    kept_as_text,
)
from sayso.tables.table import assumed

# 12,- is a round price, and not a negative one.
_PARTS = re.compile(
    r"(\D*?)((?:\d|(?<![^\W\d])[.,](?=\d))(?:[\d.,' ]*\d)?(?:[eE][-+]?\d{1,3})?)(?:[.,]--?)?(\D*)", re.ASCII
)
_DIGITS = {  # with no leading zero, and no bare exponent as in 12E3: those are codes
    style: re.compile(
        rf"(0|[1-9]\d*|[1-9]\d{{0,2}}(?P<group>[{other}' ])\d{{3}}(?:(?P=group)\d{{3}})*"
        rf"|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}|(?=[{mark}]))"  # 12,34,567 is the Indian way
        rf"(?:[{mark}](?P<fraction>\d+))?(?P<exponent>[eE](?(fraction)[-+]?|[-+])\d+)?"
    )
    for style, mark, other in (("point", ".", ","), ("comma", ",", "."))
}
_PLAIN = re.compile(r"-?(?:[1-9]\d+|(?:0|[1-9]\d*)\.(\d\d?|\d{4,}))", re.ASCII)
_SIGNS = {("", ""): 1, ("+", ""): 1, ("-", ""): -1, ("", "-"): -1, ("(", ")"): -1}
_UNGROUPED = str.maketrans("", "", ".,' ")
# $3M is an amount, but 3M is a firm.
_SCALES = {"k": 3, "m": 6, "mn": 6, "million": 6, "b": 9, "bn": 9, "billion": 9}
_MEASURES = "% mg g kg lb lbs oz mm cm m km mi ft ml l m² kWh KB MB GB TB °C °F km/h mph"
_LOCAL_CURRENCIES = "sv_SE da_DK pl_PL cs_CZ hu_HU en_ZA en_PK ms_MY id_ID es_PE bg_BG en_KE"
_POINT_CURRENCIES = {"$", "£", "¥", "₹"}
_FORMAT_UNIT = re.compile(r'\[\$([^-\]]*)[^\]]*\]|\[[^\]]*\]|"([^"]*)"|[_*].|\\?(.)')
_VERSION = re.compile(r"\d{1,2}\.(?!00)\d{1,2}")
_LEDGER_SIDE = re.compile(r"(.*[^A-Za-z])(CR|DR|Cr|Dr|cr|dr)\.?")
_COUNT = re.compile(r"(.*\d) ([a-z]{3,}?)s?")
_MAX_UNITS = 20  # that get a column each


class Measured(float):
    """A workbook's number as its format shows it: 9 with the unit %, where the cell holds 0.09."""

    unit: str

    def __new__(cls, number: float | Decimal, unit: str = "") -> Self:
        measured = super().__new__(cls, number)
        measured.unit = unit
        return measured


def with_unit(number: float, code: str) -> float:
    """A workbook's number, with the unit that its format's code shows."""
    unit, scale = _format_unit(code)
    return Measured(Decimal(repr(number)) * scale, unit) if unit else number


@functools.lru_cache(maxsize=256)
def _format_unit(code: str) -> tuple[str, int]:
    for match in _FORMAT_UNIT.finditer(code.partition(";")[0]):
        text = (match[1] or match[2] or match[3] or "").strip()
        if text and not (match[3] and text.isalnum()) and (unit := _unit(text)):
            return unit, 100 if match[0] == "%" else 1
    return "", 1


@functools.cache
def _currencies() -> dict[str, str]:
    """Each way to write a currency, with its usual sign, so that USD and $ are one."""
    from babel import Locale
    from babel.numbers import get_currency_symbol, get_territory_currencies, list_currencies

    signs = {code: get_currency_symbol(code, "en") for code in list_currencies()}
    for locale in map(Locale.parse, _LOCAL_CURRENCIES.split()):
        for code in get_territory_currencies(locale.territory or ""):
            local = get_currency_symbol(code, locale).rstrip(".")
            signs.setdefault(local, local if local == "kr" else signs[code])  # several countries have a kr
    return signs | {"US$": "$", "Fr": "CHF", "lei": "RON", "TL": "TRY", "руб": "RUB", "円": "¥", "元": "CN¥"}


def _unit(text: str) -> str | None:
    if text in _MEASURES.split():
        return text
    if len(text) > 4 or not (text := text.rstrip(".")):
        return None
    if re.fullmatch(r"[$£¥] ?[A-Z]{2}", text):  # French has $US for US$
        text = text[-2:] + text[0]
    is_sign = unicodedata.category(text[-1]) == "Sc" and (len(text) == 1 or text[:-1].isupper())
    if is_sign and text != "US$":
        return text
    return _currencies().get(text) or (
        _currencies().get(text.upper()) if text in ("usd", "eur", "gbp") else None
    )


@functools.lru_cache(maxsize=1024)
def _affixes(before: str, after: str, is_integer: bool) -> tuple[int, str] | None:
    """The factor and the unit that the text around the digits gives."""
    signs = ["".join(re.findall("[-+()]", side)) for side in (before, after)]
    left, right = (re.sub("[-+()]", "", side).strip() for side in (before, after))
    if (factor := _SIGNS.get((signs[0], signs[1]))) is None:
        return None
    if right.lower() in _SCALES and (left or right == "k" or (right in ("K", "M", "B") and not is_integer)):
        factor, right = factor * 10 ** _SCALES[right.lower()], ""
    glued = (left[-1:].isalpha() and " " not in before) or (right == "R" and not left)
    if (glued and is_integer and left not in ("USD", "EUR", "GBP")) or (
        left != "%" and left in _MEASURES.split()
    ):
        return None  # R100, PEN-12 and 12R are codes
    units = [_unit(side) for side in (left, right) if side]  # of $5 CAD, the second says more
    return None if None in units else (factor, (units[-1] or "") if units else "")


def read_amount(cell: Any) -> CellReading | None:
    if isinstance(cell, int | float | Decimal):
        number = Decimal(int(cell) if isinstance(cell, int) else cell_text(cell))
        unit = getattr(cell, "unit", "")
        number = Decimal(int(number)) if unit and number.is_finite() and number == int(number) else number
        return _reading(dict.fromkeys(DECIMAL_MARKS, number), unit, ["typed"])
    if not isinstance(cell, str):
        return None
    return _read_plain(cell) or _read_formatted(cell) or _read_ledger(cell)


def _read_ledger(cell: str) -> CellReading | None:
    """Whether a credit is positive depends on whose account it is, so each side counts as a unit."""
    if not (match := _LEDGER_SIDE.fullmatch(cell)) or not (amount := _read_formatted(match[1].strip())):
        return None
    traits = ("ledger", *(trait for trait in amount.traits if trait != "no unit"))
    return CellReading(amount.values, f"{amount.unit} {match[2].upper()}".strip(), traits)


def read_count(cell: Any) -> CellReading | None:
    """A number of anything, such as 5 stars."""
    match = _COUNT.fullmatch(cell) if isinstance(cell, str) else None
    if not match or not (amount := read_amount(match[1])) or amount.unit or is_date_word(match[2]):
        return None
    return amount._replace(unit=f"{match[2]}(s)")


def plain_kind(cell: str) -> type | None:
    """The type of a number as programs write it, if a float holds it and no convention reads it another way."""
    if not (match := _PLAIN.fullmatch(cell)) or (len(cell) > 15 and repr(float(cell)) != cell):
        return None
    return float if match[1] else int


def _read_plain(cell: str) -> CellReading | None:
    """The fast path, for the unsigned numbers that programs write."""
    if cell.startswith("-") or not (kind := plain_kind(cell)) or not (number := Decimal(cell)):
        return None
    if kind is float:
        return CellReading({"point": number}, "", ("no list", "no code", "real", "no unit"))
    return CellReading({"point": number, "comma": number}, "", ("bare", "no list", "no code", "no unit"))


def _read_formatted(cell: str) -> CellReading | None:
    if not (parts := _PARTS.fullmatch(cell)):
        sign = cell.replace("-", "", 1).strip()  # accountants write zero as $ -
        unit = _unit(sign) if "-" in cell and not sign.isalpha() else None
        return _reading(dict.fromkeys(DECIMAL_MARKS, Decimal(0)), unit, []) if unit else None
    before, digits, after = parts.groups()
    matches = {style: match for style, pattern in _DIGITS.items() if (match := pattern.fullmatch(digits))}
    if not matches or not (affixes := _affixes(before, after, digits.isdigit())):
        return None
    factor, unit = affixes
    if before == "+" and not unit and digits.replace(" ", "").isdigit() and len(digits) > 3:
        traits = ["dialled"]
    else:
        traits = _traits(cell, digits, matches)
    values = {}
    for style, match in matches.items():
        whole, fraction = match[1].translate(_UNGROUPED) or "0", match["fraction"]
        number = Decimal(f"{whole}.{fraction or ''}{match['exponent'] or ''}")
        values[style] = number if factor == 1 else number.copy_negate() if factor == -1 else number * factor
    return _reading(values, unit, [*traits, "negative"] if factor < 0 else traits)


def _traits(cell: str, digits: str, matches: dict[str, re.Match[str]]) -> list[str]:
    """What tells one style from the other, and amounts from codes."""
    traits = [f"{style} grouped" for style, match in matches.items() if not match[1].isdigit() and match[1]]
    if "point grouped" in traits and "," in digits:
        traits.append("point grouped by ,")
    if "comma" in matches and matches["comma"]["fraction"]:
        traits.append("decimal comma")
    if "(" in cell or (cell.endswith("-") and cell[-2] not in ".,-"):
        traits.append("accounting")
    if digits.isdigit():
        traits.append("bare")
    elif len(matches) == 2 and len(digits) > 4 and digits[-4] in ".,":
        traits += [f"open {digits[-4]}", *(["open zero"] if digits.endswith("0") else [])]
    if len(cell) > 3 or not re.fullmatch(r"\d(,\d)?", cell):
        traits.append("no list")
    if len(cell) < 11 or not re.fullmatch(r"\d{3}([ .]\d{3}){2,}", cell):
        traits.append("no code")
    return traits


def _reading(values: dict[str, Decimal], unit: str, traits: list[str]) -> CellReading:
    for own, number in values.items():
        # A cell that fits one style has that value in any column.
        style = f"{own} " if len(values) > 1 else ""
        _, digits, exponent = number.as_tuple()
        if exponent != 0:
            traits.append(f"{style}real")
            if number.is_finite() and len(digits) > 15 and not fits_float(str(number)):
                traits.append(f"{style}rounded")
            if number.is_finite() and number.adjusted() >= 308:
                traits.append(f"{style}overflow")
        elif number.copy_abs() > 2**53:
            traits.append(f"{style}{'long' if int(number) in INT64 else 'overflow'}")
    if not unit and any(values.values()):
        traits.append("no unit")
    return CellReading(values, unit, tuple(traits))


def looks_like_codes(tally: Tally, spellings: set[str], is_measure: bool) -> bool:
    """Phone numbers such as +4420 or 555 123 456, and versions, among which 1.10 is not 1.1."""
    if is_measure or "typed" in tally.traits or any(tally.units):
        return False
    if "dialled" in tally.traits:
        return "negative" not in tally.traits
    if "no code" not in tally.traits:
        return len(set(map(len, spellings))) == 1
    is_version = spellings and all(map(_VERSION.fullmatch, spellings))
    return bool(is_version and len(set(map(Decimal, spellings))) < len(spellings))


def _likely_mark(tally: Tally, delimiter: str | None) -> str | None:
    """The decimal mark of a column whose every mark has three digits after it, if its setting tells."""
    marks = {mark for mark in ".," if f"open {mark}" in tally.traits}
    if len(marks) != 1:
        return None
    # A program that writes three decimals as in 1.200 would not write 950 beside it.
    padded = tally.traits >= {"open zero", "bare"}
    currencies = set(tally.units) - {"", *_MEASURES.split()}
    if marks == {","} and currencies and currencies <= _POINT_CURRENCIES:
        return "point"
    if currencies and padded:
        return "comma" if marks == {"."} else "point"
    return "point" if delimiter in (",", None) and not (padded and marks == {"."}) else None


def amount_type(tally: Tally, given: str | None, hint: str | None, delimiter: str | None) -> ColumnType:
    """`hint` is the decimal mark of the table's other columns."""
    style = tally.settle(given, hint or _likely_mark(tally, delimiter))
    if style is None:
        return tally.ambiguous("decimal", "point", "comma", lambda number: format(number.normalize(), "f"))
    units = [unit for unit in tally.units if unit]
    found = {trait.removeprefix(f"{style} ") for trait in tally.traits}
    if "overflow" in found or found >= {"long", "real"}:
        fix = "Shorten the numbers, or treat them as text."
        return kept_as_text(Operation.SORT, "has more digits than SQLite's numbers hold.", fix)
    may_list = delimiter == "," and "decimal comma" in found and "no list" not in found
    if may_list and "comma" not in (given, hint):
        fix = assumed("They are taken for lists.", "decimal=")
        return kept_as_text(Operation.MATCH, "may hold lists such as 1,2, or decimal commas.", fix)
    if "%" in units and "no unit" in found:
        fix = "Write every one with a percent sign."
        return kept_as_text(Operation.MATCH, "mixes percentages with plain numbers.", fix)
    declared, cast = ("REAL", float) if "real" in found else ("INTEGER", int)

    def in_unit(*wanted: str) -> ColumnType:
        general = tally.converter(lambda cell: cast(cell.value(style)) if cell.unit in wanted else None)

        def convert(cell: Any) -> Any:
            kind = plain_kind(cell) if isinstance(cell, str) and "" in wanted else None
            return cast(cell) if kind is int or kind is cast else general(cell)

        spelled = tally.converter(lambda cell: float(cell.value(style)) if cell.unit in wanted else None)
        meaning = "in percent: 9 is 9%" if wanted[0] == "%" else wanted[0] and f"in {wanted[0]}"
        # SQLite reads a plain number in a query's string by itself.
        return ColumnType(
            declared, convert, meaning, literal=lambda s: None if re.fullmatch(r"[-\d.]+", s) else spelled(s)
        )

    if len(units) > 1 or found >= {"ledger", "no unit"}:
        parts = {_unit_name(unit): in_unit(unit) for unit in tally.units} if len(units) <= _MAX_UNITS else {}
        fix = f"Ask for the columns added for each, which end in {show_all([f'_{name}' for name in parts])}."
        kinds = show_all(units) if len(units) > 1 else f"{show_all(units)} with plain numbers"
        cause = f"mixes {kinds}, which cannot be added or compared."
        mixed = kept_as_text(Operation.MATCH, cause, fix if parts else "Give the unit a column of its own.")
        return replace(mixed, parts=parts, note=f"{mixed.note} {fix}" if parts else mixed.note)
    return replace(in_unit(*units, ""), note=_note(tally, style, units, found, chosen=given != style))


def _unit_name(unit: str) -> str:
    if " " in unit:
        return "_".join(map(_unit_name, unit.split()))
    codes = (
        code for code, sign in _currencies().items() if sign == unit and code.isascii() and code.isalpha()
    )
    return min(codes, key=lambda code: len(code) != 3, default=unit or "other")


def _note(tally: Tally, style: str, units: list[str], found: set[str], chosen: bool) -> str:
    features = {
        "decimal commas": "decimal comma" in found and (style == "comma" or not tally.styles),
        "thousands commas" if "grouped by ," in found else "thousands marks": "grouped" in found,
        "(5) or 5- for -5": "accounting" in found,
        "their last digits rounded": "rounded" in found,
    }
    said = " and ".join(feature for feature, present in features.items() if present)
    guessed = chosen and len(tally.styles) == 2 and bool(tally.differences)
    said = said or ("decimal points" if guessed and "open zero" in found else "")
    if not said and not units:
        return ""
    kind = "percentages (9% is 9)" if units == ["%"] else f"numbers in {units[0]}" if units else "numbers"
    note = f"was read as {kind}{f' with {said}' if said else ''}."
    return assumed(note, "decimal=") if guessed else note
