"""PostgreSQL's tokens, which DuckDB took over."""

import regex  # type: ignore[import-untyped]

from sayso.sql.lexer import KEYWORDS, NAMES, Token, to_tokens

_STRUCTURAL = """ALL AND AS BETWEEN CASE COLLATE DISTINCT ELSE ESCAPE EXCEPT EXISTS FROM GROUP HAVING IN INTERSECT INTO
IS ISNULL JOIN LIMIT NOT NOTNULL NULL ON OR ORDER TABLE SELECT THEN TO UNION USING VALUES WHEN WHERE"""
# Any other keyword is a `word`, since most of them can be names.
KINDS = {word: kind for word, kind in KEYWORDS.items() if kind in NAMES or kind in _STRUCTURAL.split()}

COMPLETIONS = {
    "-": ("-", "", "->"),
    "/": ("/", ""),
    ".": (".", ".5"),
    "!": ("!", "!="),
    "=": ("=", "=>"),
    ":": ("::", ":", ":="),
    "$": ("$$$$", "$1"),
} | {letter: (f"{letter}''",) for letter in "benx"}

_LETTER = r"A-Za-z_\x80-\ud7ff\ue000-\U0010ffff"
_DIGITS = r"[0-9](?:_?[0-9])*+"
_DECIMAL = rf"(?:{_DIGITS}(?:\.(?:{_DIGITS})?+)?+|\.{_DIGITS})"
_NEXT_LINE = r"'[ \t\f]*+[\n\r]\s*+'"  # strings on successive lines are one
_STRING = rf"'(?:[^']++|''|{_NEXT_LINE})*+'"
_TAG = rf"\$(?:[{_LETTER}][{_LETTER}0-9]*+)?+"
_PLAIN, _RARE = (
    r"(?:(?!--|/\*)[-+*/<>=])",
    r"[~!@\#%^&|?]",
)  # only with a rare one may an operator end in + or -
_TOKEN = regex.compile(
    rf"""(?:\s++|--[^\n\r]*+|(?P<comment>/\*(?:[^*/]++|(?&comment)|\*(?!/)|/)*+(?:\*/|\Z)))*+
    (?:(?P<word>(?![benxBENX]')[{_LETTER}][{_LETTER}0-9$]*+)
    |(?P<operator>{_PLAIN}*+{_RARE}(?:{_PLAIN}|{_RARE})*+|{_PLAIN}*(?!/\*)[*/<>=]|::|:=|[-+(),;:\[\]{{}}]|\.(?![0-9]))
    |(?P<string>{_STRING})
    |(?P<double>"(?:[^"]++|"")*+")
    |(?P<blob>[eE]'(?:[^'\\]++|\\.|''|{_NEXT_LINE})*+'|[bnxBNX]{_STRING}|(?P<tag>{_TAG}\$).*?(?P=tag))
    |(?P<cut>(?:(?:[benxBENX]?'|"|{_TAG}\$).*|{_TAG}|0[xXoObB]|{_DECIMAL}(?:_|[eE][-+]?))\Z)
    |(?P<number>0[xXoObB][0-9a-fA-F_]++|{_DECIMAL}(?:[eE][-+]?{_DIGITS})?+(?![{_LETTER}]))
    |(?P<parameter>\$[{_LETTER}0-9]++)
    |(?P<bad>[0-9.]++[{_LETTER}0-9]*+|.)
    |\Z)""",
    regex.VERBOSE | regex.DOTALL | regex.ASCII,
)


def tokenize(text: str, start: int = 0, *, keeps_case: bool) -> list[Token]:
    """A string with a prefix or in dollar quotes is a `blob`, since it can stand for no name."""
    matches = (match for match in _TOKEN.finditer(text, start) if match.lastgroup != "comment")
    return to_tokens(matches, KINDS, keeps_case=keeps_case)
