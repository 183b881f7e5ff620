"""How large a query could grow while SQLite compiles it, which SQLite itself does not bound.

SQLite copies a CTE or view to each place that names it, and an expression to each use of its column or
alias. Each SELECT can so multiply what it draws on, and a few lines can ask for gigabytes.
"""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate

from sayso.sql.lexer import NAMES, Token
from sayso.sql.sqlite.dialect import tokenize

_MAX_NODES = 200_000  # nodes, by an estimate that errs high
_QUERY = ("SELECT", "VALUES", "WITH")
_SELECT = re.compile("select|values", re.IGNORECASE)


def may_exceed_limits(statement: str, definitions: Mapping[str, str]) -> bool:
    """False only if compiling is sure to be cheap. `definitions` has each table and view that computes."""
    if not definitions and len(statement) < 600 and len(_SELECT.findall(statement)) < 2:
        return False
    tokens, seen = tokenize(statement), set[str]()
    depths = accumulate((token.kind == "(") - (token.kind == ")") for token in tokens)
    if not any(d <= 0 and t.kind in ("SELECT", "VALUES") for t, d in zip(tokens, depths, strict=True)):
        return False  # in an unfinished WITH, the parser stops before anything is expanded
    for token in tokens:  # the list grows, so that views on views are followed
        if token.name in definitions and token.name not in seen:
            seen.add(token.name)
            tokens += [Token(";", ";", 0, 0), *tokenize(definitions[token.name])]
        if len(tokens) ** 2 > 4 * _MAX_NODES:  # even one SELECT can copy one half of itself into the other
            return True
    size = len(tokens)
    for uses, aliases in _scopes(tokens):
        size *= (1 + max(uses.values(), default=0)) * max([1, *(uses[alias] for alias in aliases)])
    return size > _MAX_NODES


def _scopes(tokens: list[Token]) -> list[tuple[Counter[str], set[str]]]:
    """For each bracketed query or computed column: how often it uses each name, and what may be its aliases."""
    scopes = [(Counter[str](), set[str]())]
    stack = scopes.copy()
    kinds = ["", *(token.kind for token in tokens), ""]
    for before, token, after in zip(kinds, tokens, kinds[2:], strict=False):
        uses, aliases = stack[-1]
        if token.kind == ";" or (token.kind == "(" and (after in _QUERY or before == "AS")):
            scopes.append((Counter(), set()))
            stack.append(scopes[-1])
        elif token.kind == "(":
            stack.append(stack[-1])
        elif token.kind == ")" and len(stack) > 1:
            stack.pop()
        elif token.kind in ("*", "number") and before in (",", ".", "BY", "SELECT", "DISTINCT", "ALL"):
            uses[token.name] += 1  # every column, or one by its place
        elif token.kind in NAMES and after != ".":
            uses[token.name] += 1
            if before in ("AS", ")", "number", "blob", "NULL", "ISNULL", "NOTNULL") or before in NAMES:
                aliases.add(token.name)
    return scopes
