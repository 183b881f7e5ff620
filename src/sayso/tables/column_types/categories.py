"""Yes-or-no columns, and categories that were typed with different capitals or spaces."""

import re
from collections import Counter
from typing import Any

from sayso.messages import show_all
from sayso.tables.cells import cell_text
from sayso.tables.column_types.readings import CellReading, ColumnType, Tally

_TRUE = "true yes y t ja oui sí sim wahr vrai"
_FALSE = "false no n f nein non não falsch faux"
_BOOLEANS = dict.fromkeys(_TRUE.split(), 1) | dict.fromkeys(_FALSE.split(), 0)
_REPEATS = 1.5  # cells for each category, below which the values may well be names
_FEW = 12  # categories, among which words need no repeats
_CODE_REPEATS = 3  # the same for each spelling, where they hold digits as P1 does


def read_boolean(cell: Any) -> CellReading | None:
    if isinstance(cell, bool):
        return CellReading({"": int(cell)}, "", ("sure",))
    word = cell.casefold() if isinstance(cell, str) else ""
    if word in ("0", "1") or (isinstance(cell, int) and cell in (0, 1)):
        return CellReading({"": int(cell)})
    if word not in _BOOLEANS:
        return None
    return CellReading(
        {"": _BOOLEANS[word]}, str(_BOOLEANS[word]), ("sure",) if word in ("true", "false") else ()
    )


def boolean_type(tally: Tally) -> ColumnType | None:
    """A lone N or NO may be a direction or a country, so the column needs both answers, or the word true or false."""
    if "sure" not in tally.traits and not tally.units.keys() >= {"0", "1"}:
        return None
    convert = tally.converter(lambda cell: cell.value(""))
    note = "was read as 1 for yes and 0 for no." if any(tally.units) else ""
    return ColumnType("INTEGER", convert, "1 or 0", note, literal=convert)


def _key(text: str) -> str:
    return " ".join(text.casefold().split())


def category_type(spellings: Counter[str]) -> ColumnType | None:
    """Stores each category in its commonest spelling. None if there is nothing to merge, or these are ids."""
    groups: dict[str, Counter[str]] = {}
    for spelling, count in spellings.items():
        groups.setdefault(_key(spelling), Counter())[" ".join(spelling.split())] += count
    recased = [spelling for group in groups.values() if len(group) > 1 for spelling in group]
    has_codes = any(" " not in text and re.search(r"\d", text) for text in recased)
    few_words = len(groups) <= _FEW and not has_codes and all(len(text) > 3 for text in recased)
    least = _CODE_REPEATS * len(spellings) if has_codes else _REPEATS * len(groups)
    if spellings.total() < least and not few_words:
        return None
    for group in groups.values():  # aB3x and Ab3X differ on purpose, but iPhone and iphone do not
        if (
            sum(text not in (text.lower(), text.upper(), text.title(), text.capitalize()) for text in group)
            > 1
        ):
            return None
    usual = {key: group.most_common(1)[0][0] for key, group in groups.items()}
    if not (changed := [spelling for spelling in spellings if usual[_key(spelling)] != spelling]):
        return None

    def convert(cell: Any) -> str | None:
        return usual.get(_key(cell_text(cell)))

    note = f"has values that differ only in capitals or spaces, such as {show_all(changed[:2])}. They count as one."
    return ColumnType("TEXT COLLATE NOCASE", convert, note=note, literal=convert)
