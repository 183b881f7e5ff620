"""The stored values that a question mentions, so that the model can spell them as the database does."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from sayso.sql import files
from sayso.sql.catalog import Catalog
from sayso.sql.sandbox import run_worker
from sayso.sql.tokens import quote

_SECONDS, _MEMORY = 1.5, 64 << 20
_LONGEST_PHRASE, _MOST_MATCHES, _COLUMNS_A_PHRASE = 8, 8, 3
_WORD = re.compile(r"[^\W_]+")
_FILLERS = """a all an and any are as at be by do each for from has have how i id in is it list me name no not
number of on one or other s show than that the their there to total was were what which who with"""
_COMMON = frozenset(_FILLERS.split())


class Match(NamedTuple):
    table: str
    column: str
    value: str


def words(text: str) -> tuple[str, ...]:
    """Folded, and without a plural's s."""
    found = _WORD.findall(text.casefold())
    return tuple(w.removesuffix("s") if len(w) > 3 and w not in _COMMON else w for w in found)


def matching_values(path: Path, catalog: Catalog, question: str) -> list[Match]:
    """The longest phrases first. A phrase inside a longer one that matched is left out."""
    stamp = files.stamp(path)
    index = _read(path, catalog) if stamp is None else _remembered(path, catalog, stamp)
    asked, matches, used = words(question), list[Match](), set[int]()
    for length in range(_LONGEST_PHRASE, 0, -1):
        for start in range(len(asked) - length + 1):
            span = range(start, start + length)
            if not used.issuperset(span) and (found := index.get(" ".join(asked[start : span.stop]))):
                matches += found
                used.update(span)
    return list(dict.fromkeys(matches))[:_MOST_MATCHES]


@functools.lru_cache(maxsize=8)
def _remembered(path: Path, catalog: Catalog, stamp: tuple[int, ...]) -> dict[str, list[Match]]:
    return _read(path, catalog)


def _read(path: Path, catalog: Catalog) -> dict[str, list[Match]]:
    tables = [table for table in catalog.tables if table.kind != "view" and not table.internal]
    columns = [[column.name for column in table.columns if not column.hidden] for table in tables]
    wanted = {quote(table.name): list(map(quote, own)) for table, own in zip(tables, columns, strict=True)}
    *messages, _ = run_worker(uri=files.read_only_uri(path), tables=wanted, seconds=_SECONDS, memory=_MEMORY)
    index: dict[str, list[Match]] = {}
    for table, names, (_, found) in zip(tables, columns, messages, strict=False):  # time may have run out
        for name, values in zip(names, found, strict=True):
            for value in values:
                phrase = words(value)
                if value.isprintable() and not all(word in _COMMON or word.isdigit() for word in phrase):
                    owners = index.setdefault(" ".join(phrase), [])
                    if len(owners) < _COLUMNS_A_PHRASE:
                        owners.append(Match(table.name, name, value))
    return index
