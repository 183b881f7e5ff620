"""The stored values that a question mentions, so that the model can spell them as the database does."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from sayso.sql import sqlite_file
from sayso.sql.catalog import Catalog
from sayso.sql.lexer import quote
from sayso.sql.sandbox import run_worker

_SECONDS, _MEMORY = 1.5, 64 << 20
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


def matching_values(path: Path, catalog: Catalog, question: str) -> list[ValueMatch]:
    """The longest phrases first. A phrase inside a longer one that matched is left out."""
    index = _index(path, catalog, sqlite_file.file_version(path) or object())
    asked, matches, used = words(question), list[ValueMatch](), set[int]()
    for length in range(_LONGEST_PHRASE, 0, -1):
        for start in range(len(asked) - length + 1):
            span = range(start, start + length)
            if not used.issuperset(span) and (found := index.get(" ".join(asked[start : span.stop]))):
                matches += found
                used.update(span)
    return list(dict.fromkeys(matches))[:_MOST_MATCHES]


@functools.lru_cache(maxsize=8)
def _index(path: Path, catalog: Catalog, file_version: object) -> dict[str, list[ValueMatch]]:
    """`file_version` only keys the cache. A file that has none yet gets a key that equals no other."""
    tables = [table for table in catalog.tables if table.kind != "view" and not table.internal]
    columns = [[column.name for column in table.columns if not column.hidden] for table in tables]
    wanted = {quote(table.name): list(map(quote, own)) for table, own in zip(tables, columns, strict=True)}
    *messages, _ = run_worker(
        uri=sqlite_file.read_only_uri(path), tables=wanted, seconds=_SECONDS, memory=_MEMORY
    )
    index: dict[str, list[ValueMatch]] = {}
    for table, names, (_, found) in zip(tables, columns, messages, strict=False):  # time may have run out
        for name, values in zip(names, found, strict=True):
            for value in values:
                phrase = words(value)
                if value.isprintable() and not all(word in _STOP_WORDS or word.isdigit() for word in phrase):
                    owners = index.setdefault(" ".join(phrase), [])
                    if len(owners) < _COLUMNS_PER_PHRASE:
                        owners.append(ValueMatch(table.name, name, value))
    return index
