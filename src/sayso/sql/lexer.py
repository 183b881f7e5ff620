"""SQLite's tokens, including the one that a cut text ends in."""

import re
import sqlite3
import string
from typing import NamedTuple

from sayso.tables.database import quote_identifier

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


class Token(NamedTuple):
    """`kind` is a keyword in capitals, an operator, or one of: word, quoted, double, string, number, blob,
    parameter, bad, cut. A cut token is one that the text ends inside, such as `'abc` or `1e`."""

    kind: str
    name: str  # unquoted and folded
    start: int
    end: int


_LETTER = r"A-Za-z_\x80-\ud7ff\ue000-\U0010ffff"
_INNER = rf"[{_LETTER}0-9$]"
_GROUPED = "_" if sqlite3.sqlite_version_info >= (3, 46) else ""  # 1_000
_DIGITS = f"[0-9][0-9{_GROUPED}]*+"
_DECIMAL = rf"(?:{_DIGITS}(?:\.(?:{_DIGITS})?+)?+|\.{_DIGITS})"
_PARAMETER = rf"[$@:\#](?:::)*+{_INNER}(?:{_INNER}|::)*+"
_TOKEN = re.compile(
    rf"""(?:[ \t\n\f\r][ \t\n\v\f\r]*+|\ufeff|--[^\n]*+|/\*.*?(?:\*/|\Z))*+
    (?:(?P<word>(?![xX]')[{_LETTER}]{_INNER}*+)
    |(?P<operator>->>|->|<<|>>|<=|>=|<>|==|!=|\|\||[-+*/%&|~<>=(),;]|\.(?![0-9]))
    |(?P<string>'(?:[^']++|'')*+')
    |(?P<double>"(?:[^"]++|"")*+")
    |(?P<quoted>`(?:[^`]++|``)*+`|\[[^\]]*+\])
    |(?P<cut>(?:['"`\[].*|!|0[xX]|{_DECIMAL}[eE][-+]?|[xX]'[0-9a-fA-F]*+
        |[$@:\#]:*+|{_PARAMETER}(?::|\([^\s)]*+))\Z)
    |(?P<number>0[xX][0-9a-fA-F][0-9a-fA-F{_GROUPED}]*+|{_DECIMAL}(?:[eE][-+]?{_DIGITS})?+(?!{_INNER}))
    |(?P<blob>[xX]'(?:[0-9a-fA-F]{{2}})*+')
    |(?P<parameter>\?[0-9]*+|{_PARAMETER}(?:\([^\s)]*+\)|(?!\()))
    |(?P<bad>[xX]'[^']*+'?|{_PARAMETER}\([^\s)]*+|[0-9.]++{_INNER}*+|:++|.)
    |\Z)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def fold(name: str) -> str:
    """The form in which SQLite compares names: it ignores the case of ASCII letters only."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def quote(name: str) -> str:
    """`name` as it must be written in a query: bare where that is safe, else in double quotes."""
    if _PLAIN_NAME.fullmatch(name) and name.lower() not in KEYWORDS:
        return name
    return quote_identifier(name)


def quote_string(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def unquote(opening: str, inside: str) -> str:
    """The name that `inside` spells after the quote mark `opening`."""
    return inside if opening == "[" else inside.replace(opening * 2, opening)


def tokenize(text: str, start: int = 0) -> list[Token]:
    """The tokens from `start` on, without spaces and comments."""
    tokens = []
    for match in _TOKEN.finditer(text, start):
        kind = match.lastgroup
        if kind is None:
            break
        name = match[kind]
        if kind == "word":
            name = fold(name)
            label = KEYWORDS.get(name, kind)
        elif kind == "operator":
            label = name
        else:
            label = kind
            if kind in QUOTED:
                name = fold(unquote(name[0], name[1:-1]))
        tokens.append(Token(label, name, *match.span(kind)))
    return tokens


class Lexer:
    """`tokenize` that reads only the end of a text which begins like the previous one."""

    def __init__(self) -> None:
        # The cache holds a prefix, the tokens that it fixes, and where to resume. It is replaced as a whole,
        # so threads can share it.
        self._cache: tuple[str, list[Token], int] = ("", [], 0)

    def __call__(self, text: str) -> list[Token]:
        prefix, known, resume = self._cache
        tokens = known + tokenize(text, resume) if text.startswith(prefix) else tokenize(text)
        if len(tokens) > 3:  # where a token ends can depend on the two after it: 1e+5
            self._cache = (text[: tokens[-2].start + 1], tokens[:-4], tokens[-4].start)
        return tokens
