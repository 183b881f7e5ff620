"""Plain type mistakes, judged from a column's declared type and the tokens on each side of it."""

import re

from sayso.sql.lexer import ARITHMETIC, COMPARISONS, Token
from sayso.sql.scope import Affinity
from sayso.sql.syntax_tree import ColumnRef

_NUMERIC_FUNCTIONS = frozenset({"sum", "avg", "total", "abs", "round"})
_TIGHTER = frozenset({"||", "->", "->>", "COLLATE", "."})  # these take their operand before arithmetic does
_OPERATORS = (
    _TIGHTER | ARITHMETIC | COMPARISONS | {"&", "|", "<<", ">>", "~", "LIKE", "GLOB", "IS", "BETWEEN"}
)
_NUMBER = re.compile(r"([-+]?(\d++\.?\d*+|\.\d+)(e[-+]?\d+)?)?")  # imports often store '' for no number
_NO_TOKEN = Token("", "", 0, 0)


def type_mistake(reference: ColumnRef, kind: Affinity, tokens: list[Token]) -> str | None:
    """The reason, with a placeholder for the column's name."""
    after = reference.index + 2 * len(reference.parts) - 1
    left = [*reversed(tokens[max(reference.index - 3, 0) : reference.index]), *[_NO_TOKEN] * 3]
    right = [*tokens[after : after + 3], *[_NO_TOKEN] * 3]
    if kind == "text":
        return _text_as_number(left, right)
    if kind == "number" and (_compared_to_word(right, left[0]) or _compared_to_word(left, right[0])):
        return "{} holds numbers, and is compared with text that is no number"
    return None


def _text_as_number(left: list[Token], right: list[Token]) -> str | None:
    bracket, function = left[1:3] if left[0].kind in ("DISTINCT", "ALL") else left[:2]
    if bracket.kind == "(" and function.name in _NUMERIC_FUNCTIONS and right[0].kind in (")", ","):
        return f"{function.name}() needs numbers, and {{}} holds text"
    if left[0].kind in _TIGHTER or right[0].kind in _TIGHTER:
        return None
    # A plus sign on its own does nothing, and is the usual way to avoid an index.
    adds = left[0].kind == "+" and left[1].kind in ("word", "quoted", "double", "number", ")")
    if adds or left[0].kind in ARITHMETIC - {"+"} or right[0].kind in ARITHMETIC:
        return "arithmetic needs numbers, and {} holds text"
    return None


def _compared_to_word(side: list[Token], other_side: Token) -> bool:
    operator, value, beyond = side[:3]
    return (
        operator.kind in COMPARISONS
        and value.kind == "string"
        and not _NUMBER.fullmatch(value.name.strip())
        and beyond is not _NO_TOKEN
        and not {beyond.kind, other_side.kind} & _OPERATORS
    )
