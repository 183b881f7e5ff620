"""A database as the model is shown it: plain names, the links between its tables, and its stored texts."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

from sayso.sql.answers.keys import KEY_WORDS, with_inferred_keys
from sayso.sql.answers.names import PlainNames
from sayso.sql.answers.spellings import are_words, spelling
from sayso.sql.answers.values import ValueIndex, ValueMatch, name_words
from sayso.sql.catalog import Catalog
from sayso.sql.interface import StoredTexts

_MOST_JOINS = 3  # to reach one table
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d.*)?")

Column = tuple[str, str]  # a table and its column


class Link(NamedTuple):
    """A way from one table to another, by a foreign key in either direction."""

    start: str
    end: str
    pairs: tuple[tuple[str, str], ...]  # a column of each
    repeats: bool  # a row of `start` may meet several


class Contents:
    """Every name here is a plain one. `whole` names the tables of which `texts` has every short text."""

    def __init__(self, catalog: Catalog, stored: StoredTexts | None) -> None:
        texts, whole = (stored.values, stored.whole) if stored else ({}, frozenset())
        self.catalog = catalog
        self.names = names = PlainNames(catalog)
        self.texts = {(names[table], names[column]): own for (table, column), own in texts.items() if own}
        self.whole = {names[table] for table in whole}
        self.tables = {
            table.name: table for table in with_inferred_keys(names.tables, self.texts, names.wanted)
        }
        self.columns = {(t.name, column.name): column for t in self.tables.values() for column in t.columns}
        self.owners: dict[str, list[str]] = {}
        for table, column in self.columns:
            self.owners.setdefault(column, []).append(table)
        self.links: dict[str, list[Link]] = {name: [] for name in self.tables}
        self.targets: dict[Column, Column] = {}  # what each foreign key's column refers to
        for own in self.tables.values():
            for key in own.foreign_keys:
                if key.table in self.tables and len(key.columns) == len(key.references):
                    pairs = tuple(zip(key.columns, key.references, strict=True))
                    back = tuple((b, a) for a, b in pairs)
                    self.links[own.name].append(Link(own.name, key.table, pairs, False))
                    self.links[key.table].append(
                        Link(key.table, own.name, back, key.columns != own.primary_key)
                    )
                    self.targets |= {(own.name, a): (key.table, b) for a, b in pairs}
        self._spellings: dict[Column, dict[str, list[str]]] = {}

    @cached_property
    def values(self) -> ValueIndex:
        return ValueIndex(self.texts)

    def spellings(self, column: Column) -> dict[str, list[str]]:
        """A column's texts, gathered under their `spelling`."""
        if column not in self._spellings:
            groups: dict[str, list[str]] = {}
            for text in self.texts.get(column, ()):
                groups.setdefault(spelling(text), []).append(text)
            self._spellings[column] = groups
        return self._spellings[column]

    def are_one(self, column: Column, texts: list[str]) -> bool:
        """Whether a column's texts of one `spelling` mean the same."""
        return len({text.strip() for text in texts}) == 1 or (not self.is_key(column) and are_words(texts))

    def mentioned(self, question: str) -> list[ValueMatch]:
        """The stored values that a question mentions. Of two that differ on purpose, the one that it spells."""
        found = []
        for match in self.values.mentioned(question):
            own = self.spellings(match[:2])[spelling(match.value)]
            rivals = [] if self.are_one(match[:2], own) else own
            spelled = [text for text in rivals if re.search(rf"(?<!\w){re.escape(text)}(?!\w)", question)]
            found += [match._replace(value=text) for text in spelled] or [match]
        return found

    def holds_dates(self, column: Column) -> bool:
        if texts := self.texts.get(column):
            return all(map(_ISO_DATE.fullmatch, texts))
        return self.columns[column].type.startswith(("DATE", "TIME"))

    def is_key(self, column: Column) -> bool:
        return (
            column in self.targets
            or column[1] in self.tables[column[0]].primary_key
            or not KEY_WORDS.isdisjoint(name_words(column[1])[-1:])
        )

    def origin(self, column: Column) -> Column:
        """The column that this one refers to, through any number of keys; or itself."""
        for _ in range(_MOST_JOINS):
            column = self.targets.get(column, column)
        return column

    def paths(self, starts: Iterable[str], ends: Collection[str]) -> list[list[Link]]:
        """The shortest ways from any of `starts` to any of `ends`."""
        reached = dict.fromkeys(starts)
        paths = [[link] for start in reached for link in self.links[start]]
        for _ in range(_MOST_JOINS):
            paths = [path for path in paths if path[-1].end not in reached]
            if found := [path for path in paths if path[-1].end in ends]:
                return found
            reached |= dict.fromkeys(path[-1].end for path in paths)
            paths = [[*path, link] for path in paths for link in self.links[path[-1].end]]
        return []


contents_of = lru_cache(maxsize=8)(Contents)
