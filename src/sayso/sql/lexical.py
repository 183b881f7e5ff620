"""Checks that need only the tokens."""

import re
from collections.abc import Collection, Container

from sayso.errors import SaysoError
from sayso.sql.dialect import Dialect
from sayso.sql.lexer import NAMES, Token
from sayso.sql.verdict import Diagnostic, excerpt

MAX_CHARACTERS = 100_000

_UNENCODABLE = re.compile("[\0\ud800-\udfff]")
_WRITES = frozenset(
    {"INSERT", "UPDATE", "DELETE", "INTO"}
)  # reserved where they are kinds, and part of no query
_LITERALS = frozenset({"number", "blob", "NULL"})
_ENDS_A_VALUE = NAMES - {"BY", "LIKE", "GLOB", "OFFSET"} | _LITERALS | {")", "ISNULL", "NOTNULL"}
_CALLS_WITH_FROM = frozenset({"extract", "substring", "trim", "overlay"})
_VALUES_COLUMN = re.compile(r"column\d+")


def invalid_text(text: str) -> Diagnostic | None:
    """What makes a text unfit to show to a database at all."""
    if not isinstance(text, str):
        raise SaysoError(f"A query must be text, not a {type(text).__name__}.", "Give a string.")
    if len(text) > MAX_CHARACTERS:
        return Diagnostic(f"a query may have {MAX_CHARACTERS:,} characters at most", MAX_CHARACTERS)
    if found := _UNENCODABLE.search(text):
        return Diagnostic(f"a query cannot hold the character {excerpt(found[0])}", found.start())
    return None


def invalid_token(tokens: list[Token], *, strict: bool) -> Diagnostic | None:
    for token in tokens:
        if token.kind == "bad":
            return Diagnostic(f"unrecognized token: {excerpt(token.name)}", token.start, syntax=True)
        if strict and token.kind == "parameter":
            return Diagnostic("a parameter has no value: write the value itself", token.start)
    return None


def not_a_query(tokens: list[Token], dialect: Dialect) -> Diagnostic | None:
    """Among statements that SQLite compiles, exactly the read-only queries pass. Other compilers look further."""
    if not tokens:
        return Diagnostic("the query is empty", 0, syntax=True)
    if tokens[0].kind in dialect.openings and tokens[0].kind != "WITH":
        return None
    offender = next((t for t in tokens if t.kind in _WRITES), None) if tokens[0].kind == "WITH" else tokens[0]
    if offender is None:
        return None
    return Diagnostic(
        "only a read-only query (SELECT, WITH or VALUES) is allowed", offender.start, syntax=True
    )


def unknown_table(text: str, tokens: list[Token], known: Collection[str]) -> Diagnostic | None:
    """A name after FROM or JOIN is no alias, and without a WITH before it, no CTE either."""
    in_call = [False]  # as in EXTRACT(year FROM day)
    for index, token in enumerate(tokens):
        if token.kind == "WITH":
            break
        if token.kind == "(":
            in_call.append(tokens[index - 1].name in _CALLS_WITH_FROM)
        elif token.kind == ")" and len(in_call) > 1:
            in_call.pop()
        if index < 2 or in_call[-1] or token.kind not in NAMES or token.name in known:
            continue
        if tokens[index - 1].kind in ("FROM", "JOIN") and tokens[index - 2].kind != "DISTINCT":
            allowed = frozenset(known if token is tokens[-1] else ())
            spelled = excerpt(text[token.start : token.end])
            return Diagnostic(f"no such table: {spelled}", token.start, allowed=allowed)
    return None


def unknown_name(text: str, tokens: list[Token], known: Container[str], *, strict: bool) -> Diagnostic | None:
    """In a finished text, the first name that is not `known` and that the text nowhere introduces."""
    introduced = _introduced(tokens)
    for token in tokens:
        if token.kind not in ("word", "quoted") and not (strict and token.kind == "double"):
            continue
        if (
            token.name not in known
            and token.name not in introduced
            and not _VALUES_COLUMN.fullmatch(token.name)
        ):
            spelled = excerpt(text[token.start : token.end])
            return Diagnostic(f"{spelled} is neither in the database nor an alias", token.start)
    return None


def _introduced(tokens: list[Token]) -> set[str]:
    """Aliases, CTEs and their columns, windows, and the names of types, collations and indexes."""
    names = set()
    for index, token in enumerate(tokens[1:], 1):
        before = tokens[index - 1].kind
        is_index = before == "BY" and tokens[index - 2].kind == "INDEXED"
        if before in ("AS", "COLLATE", "::") or before in _ENDS_A_VALUE or is_index:
            names.add(token.name)
        if before == "AS" and token.kind in ("(", "NOT", "MATERIALIZED") and index > 1:
            start = index - 2
            if tokens[start].kind == ")":
                while start > 0 and tokens[start + 1].kind != "(":
                    start -= 1
            names.update(header.name for header in tokens[start : index - 1])
    return names
