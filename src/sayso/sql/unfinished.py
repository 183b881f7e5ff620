"""Judging a text whose last token may still grow. It is viable if any token that it can become is."""

from dataclasses import replace

from sayso.sql.judge import Judge
from sayso.sql.tokens import KEYWORDS, QUOTED, Token, fold, unquote
from sayso.sql.verdict import Problem, excerpt

_ANY_NAME = "zq_unused_name_qz"  # stands for every name that the text has not yet mentioned
_CLOSING = {"'": "'", '"': '"', "`": "`", "[": "]"}
_GROWTH = {  # "" is a comment
    "-": ("-", "", "->"),
    "/": ("/", ""),
    ".": (".", ".5"),
    "!": ("!=",),
}
_KEYWORDS_FROM: dict[str, list[str]] = {}
for _folded, _keyword in KEYWORDS.items():
    for _length in range(1, len(_folded) + 1):
        _KEYWORDS_FROM.setdefault(_folded[:_length], []).append(_keyword)


def judge_prefix(judge: Judge, text: str, tokens: list[Token]) -> Problem | None:
    """Why no query starts with these characters."""
    if not tokens:
        return None
    last = tokens[-1]
    if last.end < len(text):
        return judge.beginning(text[: last.end])
    head, typed = text[: last.start], text[last.start :]
    if last.kind == "word" or last.kind.isupper():
        return _word(judge, head, typed, tokens)
    if typed[0] in _CLOSING:
        return _quoted(judge, head, typed, last)
    problems = []
    for ending in _endings(typed, last):
        if (problem := judge.beginning(head + ending)) is None:
            return None
        problems.append(problem)
    return _reported(problems, len(head), typed)


def _endings(typed: str, last: Token) -> tuple[str, ...]:
    if typed in _GROWTH:
        return _GROWTH[typed]
    if last.kind not in ("cut", "number"):
        return (typed,)  # a longer operator or parameter stands in the same places
    if typed[0] in "xX":
        return ("x''",)
    if typed[0] in "$@:#":
        return (typed[0] + "a",)
    return (".5" if typed[0] == "." else "1",)


def _word(judge: Judge, head: str, typed: str, tokens: list[Token]) -> Problem | None:
    if _is_where(head, typed, tokens) and (problem := judge.beginning(head + typed)) and not problem.syntax:
        return problem
    start = tokens[-1].name
    if (problem := _name(judge, head, _ANY_NAME, start)) is None:
        return None
    problems = [problem]
    for keyword in _KEYWORDS_FROM.get(start, ()):
        if (problem := judge.beginning(head + keyword)) is None:
            return None
        if problem.position < len(head):
            problems.append(problem)
    if start == "x" and judge.beginning(head + "x''") is None:
        return None
    return _reported(problems, len(head), typed, start)


def _is_where(head: str, typed: str, tokens: list[Token]) -> bool:
    """`FROM singer WHERE` could grow into the alias `WHEREABOUTS`, and a later join could then supply any
    missing column. That is ruled out if the word is cased like the first keyword and no name starts so."""
    return (
        tokens[-1].kind == "WHERE"
        and len(tokens) > 1
        and (typed == "WHERE" or typed.islower() == head[tokens[0].start : tokens[0].end].islower())
        and not any(token.name.startswith("where") and token.kind != "WHERE" for token in tokens)
    )


def _quoted(judge: Judge, head: str, typed: str, last: Token) -> Problem | None:
    opening, inside = typed[0], typed[1:]
    whole = None
    if last.kind in QUOTED:
        whole = judge.beginning(head + typed)
        if whole is None or opening == "[":
            return whole
        inside += opening  # the closing mark may be the first of a doubled one
    start = fold(unquote(opening, inside))
    problem = _name(judge, head, opening + _ANY_NAME + _CLOSING[opening], start)
    return problem and (whole or _reported([problem], len(head), typed, start))


def _name(judge: Judge, head: str, stand_in: str, start: str) -> Problem | None:
    """Why no name that begins with `start` can follow `head`."""
    problem = judge.beginning(head + stand_in)
    if problem is None or any(name.startswith(start) for name in problem.allowed):
        return None
    return problem


def _reported(problems: list[Problem], position: int, typed: str, start: str = "") -> Problem:
    """The most telling of the candidates' problems, worded for what was typed."""
    problem = min(problems, key=lambda problem: (problem.syntax, problem.position))
    if problem.position < position:
        return problem
    if problem.reason.endswith("syntax error"):
        return replace(problem, reason=f'near "{excerpt(typed)}": syntax error')
    stand_in = typed[0] + _ANY_NAME + _CLOSING[typed[0]] if typed[0] in _CLOSING else _ANY_NAME
    reason = problem.reason.replace(stand_in, excerpt(typed))
    return replace(problem, reason=reason, column=problem.column and start, unfinished=True)
