"""The stored values that a question mentions, so that the model can spell them as the database does."""

import functools
import re
from typing import NamedTuple

from sayso.sql.interface import Database, StoredTexts

_LONGEST_PHRASE, _MOST_MATCHES, _COLUMNS_PER_PHRASE = 8, 8, 3
_WORD = re.compile(r"[^\W_]+")
_STOP_LIST = """a all an and any are as at be by do each for from has have how i id in is it list me name no not
number of on one or other s show than that the their there to total was were what which who with"""
_STOP_WORDS = frozenset(_STOP_LIST.split())


class ValueMatch(NamedTuple):
    table: str
    column: str
    value: str


def words(text: str) -> tuple[str, ...]:
    """Folded, and without a plural's s."""
    found = _WORD.findall(text.casefold())
    return tuple(w.removesuffix("s") if len(w) > 3 and w not in _STOP_WORDS else w for w in found)


def matching_values(database: Database, question: str) -> list[ValueMatch]:
    """The longest phrases first. A phrase inside a longer one that matched is left out."""
    index = _index(database.stored_texts())
    asked, matches, used = words(question), list[ValueMatch](), set[int]()
    for length in range(_LONGEST_PHRASE, 0, -1):
        for start in range(len(asked) - length + 1):
            span = range(start, start + length)
            if not used.issuperset(span) and (found := index.get(" ".join(asked[start : span.stop]))):
                matches += found
                used.update(span)
    return list(dict.fromkeys(matches))[:_MOST_MATCHES]


@functools.lru_cache(maxsize=8)
def _index(stored: StoredTexts) -> dict[str, list[ValueMatch]]:
    index: dict[str, list[ValueMatch]] = {}
    for (table, column), values in stored.values.items():
        for value in values:
            phrase = words(value)
            if value.isprintable() and not all(word in _STOP_WORDS or word.isdigit() for word in phrase):
                owners = index.setdefault(" ".join(phrase), [])
                if len(owners) < _COLUMNS_PER_PHRASE:
                    owners.append(ValueMatch(table, column, value))
    return index
