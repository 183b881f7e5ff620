"""Chooses one type, and one reading, for each column of a table."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from sayso.messages import joined, show_all
from sayso.tables.cells import is_blank
from sayso.tables.column_types.amounts import (
    amount_type,
    looks_like_codes,
    plain_kind,
    read_amount,
    read_count,
)
from sayso.tables.column_types.categories import boolean_type, category_type, read_boolean
from sayso.tables.column_types.dates import date_type, period_type, read_date, read_period
from sayso.tables.column_types.durations import duration_type, read_duration
from sayso.tables.column_types.readings import (
    DATE_ORDERS,
    DECIMAL_MARKS,
    ColumnType,
    Conventions,
    Doubt,
    Operation,
    Tally,
    kept_as_text,
    plain,
)
from sayso.tables.table import Table
from sayso.tables.write_text import utf8

_MAX_SPELLINGS, _MAX_CATEGORY_CHARACTERS = 1000, 100
# These go by the last word of a column's name, less a "number" or "code": "phone sales" are no phone numbers.
_CODES = "zip zipcode postcode postal plz phone telephone tel mobile fax ssn isbn ean upc iban sku ip"
_VERSIONS = "version ver release build firmware section chapter clause"
_IDENTIFIERS = "id ids uuid guid key token hash password slug url username handle ref"
_MEASURES = (
    "amount price cost total sum balance revenue sales salary value fee rate score weight count change "
    "rating gpa grade hours height length width distance temperature quantity qty tip tax discount average"
)
_DATES = "date day dob born birthday due created updated datum fecha"


class ColumnProfile:
    """What a column's name and cells say of it."""

    def __init__(self, name: str) -> None:
        words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())
        self.words = set(words)
        noun = next((word for word in reversed(words) if word not in ("number", "no", "nr", "code")), "")
        self.is_code, self.is_identifier = noun in _CODES.split(), noun in _IDENTIFIERS.split()
        self.shortest_code = 7 if noun in ("phone", "mobile") else 4  # either may also count sales or visits
        self.is_version = noun in _VERSIONS.split()
        self.amounts, self.dates = Tally(read_amount, DECIMAL_MARKS), Tally(read_date, DATE_ORDERS)
        self.durations, self.booleans = Tally(read_duration), Tally(read_boolean)
        self.counts, self.periods = Tally(read_count, DECIMAL_MARKS), Tally(read_period)
        self._open = [self.amounts, self.dates, self.durations, self.booleans, self.counts, self.periods]
        self._plain_kinds: set[tuple[type, bool]] = set()  # each with whether it is negative
        self.spellings: Counter[str] = Counter()
        self.few_spellings = True  # else `spellings` holds only some
        self.placeholders: dict[str, None] = {}
        self.types: set[type] = set()

    def add(self, cell: Any, place: str) -> None:
        self.types.add(type(cell))
        if isinstance(cell, str) and self.few_spellings:
            self.spellings[cell] += 1
            self.few_spellings = (
                len(self.spellings) <= _MAX_SPELLINGS and len(cell) <= _MAX_CATEGORY_CHARACTERS
            )
        if not self._open or self._counted_as_plain(cell):
            return
        if (value := plain(cell)) is not None:
            for tally in self._open:
                tally.add(value, place)
                if tally.is_hopeless:
                    self._open = [other for other in self._open if other is not tally]
        elif isinstance(cell, str) and len(self.placeholders) < 3:
            self.placeholders[cell.strip()] = None

    def _counted_as_plain(self, cell: Any) -> bool:
        """The fast path: in a column of numbers, a second plain integer or decimal tells nothing new."""
        if self._open != [self.amounts] or not isinstance(cell, str) or not (kind := plain_kind(cell)):
            return False
        if (signed := (kind, cell.startswith("-"))) in self._plain_kinds:
            self.amounts.count_again("")
            return True
        if float(cell):
            self._plain_kinds.add(signed)
        return False

    def is_named(self, words: str) -> bool:
        return not self.words.isdisjoint(words.split())

    def holds_codes(self) -> bool:
        amounts, spellings = self.amounts, {text for text in map(plain, self.spellings) if text}
        if any(amounts.units) or self.booleans.fits:
            return False
        if self.is_version and (amounts.traits & {"real", "point real"} or "short year" in self.dates.traits):
            return not self.dates.fits or "undotted" not in self.dates.traits
        if (
            self.is_code
            and spellings
            and all(len(t) >= self.shortest_code and "," not in t for t in spellings)
        ):
            return True
        return amounts.fits and looks_like_codes(amounts, spellings, self.is_named(_MEASURES))

    def may_hold_dates(self) -> bool:
        """20240131 may be a number, and 1.2.10 a version."""
        like_versions = "like a version" in self.dates.traits and self.dates.evidence() != {"dmy"}
        return self.is_named(_DATES) or not ("digits" in self.dates.traits or like_versions)


def column_types(table: Table, conventions: Conventions) -> list[ColumnType]:
    """Reads the table through once. A column that is ambiguous by itself follows the others, if they agree."""
    profiles = [ColumnProfile(name) for name in table.columns]
    for row in table.rows():
        place = f"{table.unit} {row.number}"
        for profile, cell in zip(profiles, row.cells, strict=True):
            if not is_blank(cell):
                if isinstance(cell, str | dict | list) and not (text := str(cell)).isascii():
                    utf8(text, table.where(row))
                profile.add(cell, place)
    witnesses = [profile for profile in profiles if not profile.holds_codes()]
    marks = {mark for p in witnesses if "no list" in p.amounts.traits for mark in p.amounts.evidence()}
    orders = {order for p in witnesses if p.may_hold_dates() for order in p.dates.evidence()}
    hints = Conventions(*(found.pop() if len(found) == 1 else None for found in (marks, orders)))
    return [column_type(profile, conventions, hints, table.delimiter) for profile in profiles]


def column_type(
    profile: ColumnProfile, given: Conventions, hints: Conventions, delimiter: str | None
) -> ColumnType:
    if profile.types == {bytes}:
        return ColumnType("BLOB", lambda cell: cell if isinstance(cell, bytes) else None)
    found = None
    if profile.holds_codes():
        found = ColumnType(
            note="is kept as text, since it holds codes or versions." if profile.amounts.fits else ""
        )
    elif profile.dates.fits and profile.may_hold_dates():
        found = date_type(profile.dates, given.date_order, hints.date_order)
    elif profile.booleans.fits:
        found = boolean_type(profile.booleans)
    elif profile.periods.fits and not profile.is_identifier:
        found = period_type(profile.periods)
    if found is None and profile.amounts.fits:
        found = amount_type(profile.amounts, given.decimal, hints.decimal, delimiter)
    if found is None and profile.durations.fits:
        found = duration_type(profile.durations, profile.words)
    if found is None and profile.counts.fits and len(profile.counts.units) == 1:
        found = amount_type(profile.counts, given.decimal, hints.decimal, delimiter)
    if found is None:
        found = _text_type(profile)
    elif profile.placeholders and found.convert("-") is None:
        missing = f"has {show_all(list(profile.placeholders))} for missing values, which became NULL."
        found = replace(found, note=joined(found.note, " It ", missing) if found.note else missing)
    if found.doubt or not found.declared.startswith("TEXT") or not profile.types:
        return found
    if found.meaning:
        doubt = Doubt(
            Operation.SORT, "holds dates or times, which SQL cannot add or subtract.", "Use julianday()."
        )
    else:
        stray = f", such as {profile.amounts.first_miss}" if profile.amounts.first_miss else ""
        doubt = Doubt(
            Operation.SORT, f"holds text{stray}, which cannot be added up.", "Ask about another column."
        )
    return replace(found, doubt=doubt)


def _text_type(profile: ColumnProfile) -> ColumnType:
    """SQLite would sort a column of numbers with one stray word as text, and add up only their first digits."""
    kinds = {"a number": profile.amounts, "a duration": profile.durations}
    for kind, tally in (kinds | {"a date": profile.dates} if profile.may_hold_dates() else kinds).items():
        is_plain = (
            tally is profile.amounts
            and not any(tally.units)
            and not tally.traits & {"real", "point real", "comma real"}
        )
        may_be_codes = tally.misses_are_identifiers and (
            is_plain or not profile.is_named(f"{_MEASURES} {_DATES}")
        )
        if tally.hits - is_plain >= tally.misses > 0 and not may_be_codes and not profile.is_identifier:
            return kept_as_text(
                Operation.MATCH,
                f"has {tally.first_miss}, which is not {kind}.",
                "Correct that cell, or empty it.",
            )
    is_category = profile.types == {str} and profile.few_spellings and not profile.is_identifier
    return (category_type(profile.spellings) if is_category else None) or ColumnType()
