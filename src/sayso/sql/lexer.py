"""Tokens, including the one that a cut text ends in. Every dialect has the same kinds, named after SQLite's."""

import string
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

_RESERVED = """ADD ALL ALTER AND AS AUTOINCREMENT BETWEEN CASE CHECK COLLATE COMMIT CONSTRAINT CREATE DEFAULT
DEFERRABLE DELETE DISTINCT DROP ELSE ESCAPE EXCEPT EXISTS FOREIGN FROM GROUP HAVING IN INDEX INSERT INTERSECT
INTO IS ISNULL JOIN LIMIT NOT NOTHING NOTNULL NULL ON OR ORDER PRIMARY REFERENCES RETURNING SELECT SET TABLE
THEN TO TRANSACTION UNION UNIQUE UPDATE USING VALUES WHEN WHERE"""
_UNRESERVED = """ABORT ACTION AFTER ALWAYS ANALYZE ASC ATTACH BEFORE BEGIN BY CASCADE CAST COLUMN CONFLICT
CROSS CURRENT CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP DATABASE DEFERRED DESC DETACH DO EACH END EXCLUDE
EXCLUSIVE EXPLAIN FAIL FILTER FIRST FOLLOWING FOR FULL GENERATED GLOB GROUPS IF IGNORE IMMEDIATE INDEXED
INITIALLY INNER INSTEAD KEY LAST LEFT LIKE MATCH MATERIALIZED NATURAL NO NULLS OF OFFSET OTHERS OUTER OVER
PARTITION PLAN PRAGMA PRECEDING QUERY RAISE RANGE RECURSIVE REGEXP REINDEX RELEASE RENAME REPLACE RESTRICT
RIGHT ROLLBACK ROW ROWS SAVEPOINT TEMP TEMPORARY TIES TRIGGER UNBOUNDED VACUUM VIEW VIRTUAL WINDOW WITH
WITHOUT"""

KEYWORDS = {word.lower(): word for word in f"{_RESERVED} {_UNRESERVED}".split()}
QUOTED = frozenset({"quoted", "double", "string"})
NAMES = frozenset({"word", *QUOTED, *_UNRESERVED.split()})  # the kinds that can stand for a name
EQUALITY = frozenset({"=", "==", "!=", "<>"})
COMPARISONS = EQUALITY | {"<", "<=", ">", ">="}
ARITHMETIC = frozenset({"+", "-", "*", "/", "%"})


class Token(NamedTuple):
    """`kind` is a keyword in capitals, an operator, or one of: word, quoted, double, string, number, blob,
    parameter, bad, cut. A cut token is one that the text ends inside, such as `'abc` or `1e`."""

    kind: str
    name: str  # unquoted and folded
    start: int
    end: int


_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def fold(name: str) -> str:
    """The form in which names are compared: databases ignore the case of ASCII letters only."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def quote_string(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def unquote(opening: str, inside: str) -> str:
    """The name that `inside` spells after the quote mark `opening`."""
    return inside if opening == "[" else inside.replace(opening * 2, opening)


def to_tokens(
    matches: Iterable[Any], keywords: Mapping[str, str], *, keeps_case: bool = False
) -> list[Token]:
    """From the matches of a dialect's pattern, whose groups are named for the kinds."""
    tokens = []
    for match in matches:
        kind = match.lastgroup
        if kind is None:
            break
        name = match[kind]
        if kind == "word":
            name = fold(name)
            label = keywords.get(name, kind)
        elif kind == "operator":
            label = name
        else:
            label = kind
            if kind in QUOTED:
                name = unquote(name[0], name[1:-1])
                name = name if keeps_case and kind == "double" else fold(name)
        tokens.append(Token(label, name, *match.span(kind)))
    return tokens


class Lexer:
    """A dialect's `tokenize` that reads only the end of a text which begins like the previous one."""

    def __init__(self, tokenize: Callable[..., list[Token]]) -> None:
        self._tokenize = tokenize
        # The cache holds a prefix, the tokens that it fixes, and where to resume. It is replaced as a whole,
        # so threads can share it.
        self._cache: tuple[str, list[Token], int] = ("", [], 0)

    def __call__(self, text: str) -> list[Token]:
        prefix, known, resume = self._cache
        tokens = known + self._tokenize(text, resume) if text.startswith(prefix) else self._tokenize(text)
        if len(tokens) > 3:  # where a token ends can depend on the two after it: 1e+5
            self._cache = (text[: tokens[-2].start + 1], tokens[:-4], tokens[-4].start)
        return tokens
