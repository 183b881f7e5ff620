"""What differs between databases in how a query is written."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sayso.sql.definitions import Table
from sayso.sql.lexer import Token, fold
from sayso.sql.syntax_tree import Select
from sayso.tables.database import quote_identifier

_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True, eq=False, kw_only=True)
class Dialect:
    """The database judges syntax and finished queries. This is what it takes to find the names in a prefix."""

    name: str
    hint: str = ""  # for a prompt, on its functions for dates

    tokenize: Callable[..., list[Token]]  # of a text, from an optional start
    quotes: str  # the marks that open a name or a string
    string_prefixes: str  # the letters that can open a literal, as in x'ff'
    completions: Mapping[str, tuple[str, ...]]  # what a token that starts so may become; "" is a comment
    keywords: frozenset[str]
    reserved: frozenset[str]  # the keywords that are quoted to be names
    keeps_case: bool = False  # a quoted name does, and any other is in lower case

    openings: frozenset[str]  # the kinds of token that can begin a query
    outline: Callable[[list[Token]], Select]
    is_standard: bool = False  # in its rules of scope, which SQLite relaxes
    alias_clauses: frozenset[str]  # those of SELECT and WHERE (with HAVING) that see a result column's alias
    has_fields: bool = False  # a dot may follow a column

    functions: Mapping[str, Mapping[int, bool]]  # name -> number of arguments (-1: any) -> is it an aggregate
    forbidden: frozenset[str]  # functions that exist, and that no query may call
    table_functions: frozenset[str] = frozenset()
    tables: tuple[Table, ...] = ()  # those that every database has
    row_ids: frozenset[str]  # columns that every table may have
    schemas: frozenset[str] = frozenset()  # besides those that the tables name
    databases: frozenset[str] = frozenset()  # what may stand before a schema

    def fold(self, name: str) -> str:
        """A stored name, in the form that a token which names it has."""
        return name if self.keeps_case else fold(name)

    def quote(self, name: str) -> str:
        """`name` as it must be written in a query: bare where that is safe, else in double quotes."""
        is_plain = _PLAIN_NAME.fullmatch(name) and self.fold(name) == name.lower()
        return name if is_plain and name.lower() not in self.reserved else quote_identifier(name)

    @functools.cached_property
    def keywords_from(self) -> dict[str, list[str]]:
        """The keywords that begin with each text."""
        found: dict[str, list[str]] = {}
        for keyword in sorted(self.keywords):
            for length in range(1, len(keyword) + 1):
                found.setdefault(keyword[:length], []).append(keyword.upper())
        return found

    def __repr__(self) -> str:
        return f"<Dialect of {self.name}>"
