"""SQLite's tokens, and what the build that Python is linked to offers in every database."""

import contextlib
import re
import sqlite3

from sayso.sql.definitions import Table
from sayso.sql.dialect import Dialect
from sayso.sql.lexer import KEYWORDS, Token, fold, to_tokens
from sayso.sql.parser import Parser
from sayso.sql.scope import ROWIDS
from sayso.sql.sqlite.tables import read_columns
from sayso.sql.sqlite.worker import UNSAFE_FUNCTIONS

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


def tokenize(text: str, start: int = 0) -> list[Token]:
    """The tokens from `start` on, without spaces and comments."""
    return to_tokens(_TOKEN.finditer(text, start), KEYWORDS)


def _dialect() -> Dialect:
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        functions: dict[str, dict[int, bool]] = {}
        for name, _, kind, _, count, *_ in connection.execute("PRAGMA function_list"):
            functions.setdefault(fold(name), {})[max(count, -1)] = kind != "s"
        names = ["sqlite_master", "sqlite_schema", "sqlite_temp_master", "sqlite_temp_schema"]
        names += ["json_each", "json_tree", "jsonb_each", "jsonb_tree", "carray"]  # registered on first use
        names += [name for (name,) in connection.execute("PRAGMA module_list")]
        names += [f"pragma_{name}" for (name,) in connection.execute("PRAGMA pragma_list")]
        tables = [Table(name, read_columns(connection, name)[0], internal=True) for name in names]
    return Dialect(
        name="SQLite",
        tokenize=tokenize,
        quotes="'\"`[",
        string_prefixes="x",
        completions={"-": ("-", "", "->"), "/": ("/", ""), ".": (".", ".5"), "!": ("!=",), "x": ("x''",)}
        | {mark: (f"{mark}a",) for mark in "$@:#"},
        keywords=frozenset(KEYWORDS),
        reserved=frozenset(KEYWORDS),
        openings=frozenset({"SELECT", "VALUES", "WITH"}),
        outline=lambda tokens: Parser(tokens).outline(),
        alias_clauses=frozenset({"WHERE"}),
        functions=functions,
        forbidden=frozenset(UNSAFE_FUNCTIONS),
        tables=tuple(table for table in tables if table.columns),
        row_ids=ROWIDS,
        schemas=frozenset({"main", "temp"}),
    )


SQLITE = _dialect()
