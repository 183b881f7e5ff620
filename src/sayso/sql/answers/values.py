"""The stored values that a question mentions, so that the model can spell them as the database does."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_LONGEST_PHRASE, _MOST_MATCHES, _COLUMNS_PER_PHRASE = 8, 8, 3
CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"[^\W_]+")
_STOP_LIST = """a all an and any are as at be by do each for from has have how i id in is it list me name no not
number of on one or other s show than that the their there to total was were what which who with"""
STOP_WORDS = frozenset(_STOP_LIST.split())


class ValueMatch(NamedTuple):
    table: str
    column: str
    value: str


def words(text: str) -> tuple[str, ...]:
    """Folded, and without a plural's s."""
    found = _WORD.findall(text.casefold())
    return tuple(w.removesuffix("s") if len(w) > 3 and w not in STOP_WORDS else w for w in found)


@functools.lru_cache(4096)
def name_words(name: str) -> tuple[str, ...]:
    return words(CAMEL_CASE.sub(" ", name))


class ValueIndex:
    """Finds stored texts by their words."""

    def __init__(self, texts: Mapping[tuple[str, str], Sequence[str]]) -> None:
        self._index: dict[tuple[str, ...], list[ValueMatch]] = {}
        for (table, column), values in texts.items():
            for value in values:
                phrase = words(value)
                common = all(map(str.isdigit, phrase)) or (len(phrase) == 1 and phrase[0] in STOP_WORDS)
                if value.isprintable() and not common:
                    owners = self._index.setdefault(phrase, [])
                    if len(owners) < _COLUMNS_PER_PHRASE and all(m[:2] != (table, column) for m in owners):
                        owners.append(ValueMatch(table, column, value))

    def find(self, text: str) -> list[ValueMatch]:
        return self._index.get(words(text), [])

    def mentioned(self, question: str) -> list[ValueMatch]:
        """The longest phrases first. A phrase inside a longer one that matched is left out."""
        asked, matches, used = words(question), list[ValueMatch](), set[int]()
        for length in range(_LONGEST_PHRASE, 0, -1):
            for start in range(len(asked) - length + 1):
                span = range(start, start + length)
                if not used.issuperset(span) and (found := self._index.get(asked[start : span.stop])):
                    matches += found
                    used.update(span)
        return list(dict.fromkeys(matches))[:_MOST_MATCHES]
