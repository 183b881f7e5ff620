"""Checks a text whose last token may still grow. It is viable if any token that it can become is."""

from dataclasses import replace

from sayso.sql.dialect import Dialect
from sayso.sql.lexer import QUOTED, Token, unquote
from sayso.sql.validator import Validator
from sayso.sql.verdict import Diagnostic, excerpt

_ANY_NAME = "zq_unused_name_qz"  # stands for every name that the text has not yet mentioned
_CLOSING = {"'": "'", '"': '"', "`": "`", "[": "]"}


def check_partial(validator: Validator, text: str, tokens: list[Token]) -> Diagnostic | None:
    """Why no query starts with these characters."""
    if not tokens:
        return None
    last = tokens[-1]
    if last.end < len(text):
        return validator.check_prefix(text[: last.end])
    head, typed = text[: last.start], text[last.start :]
    if last.kind == "word" or last.kind.isupper():
        return _check_word(validator, head, typed, tokens)
    if typed[0] in validator.dialect.quotes:
        return _check_quoted(validator, head, typed, last)
    diagnostics = []
    for completion in _completions(typed, last, validator.dialect):
        if (diagnostic := validator.check_prefix(head + completion)) is None:
            return None
        diagnostics.append(diagnostic)
    return _best_diagnostic(diagnostics, len(head), typed)


def _completions(typed: str, last: Token, dialect: Dialect) -> tuple[str, ...]:
    if typed in dialect.completions:
        return dialect.completions[typed]
    if last.kind not in ("cut", "number"):
        return (typed,)  # a longer operator or parameter stands in the same places
    return (".5",) if typed[0] == "." else dialect.completions.get(typed[0].lower(), ("1",))


def _check_word(validator: Validator, head: str, typed: str, tokens: list[Token]) -> Diagnostic | None:
    diagnostic = validator.check_prefix(head + typed) if _is_where(head, typed, tokens) else None
    if diagnostic and not diagnostic.syntax:
        return diagnostic
    start = tokens[-1].name
    if (diagnostic := _check_name(validator, head, _ANY_NAME, start)) is None:
        return None
    diagnostics = [diagnostic]
    for keyword in validator.dialect.keywords_from.get(start, ()):
        if (diagnostic := validator.check_prefix(head + keyword)) is None:
            return None
        if diagnostic.position < len(head):
            diagnostics.append(diagnostic)
    opens_literal = len(start) == 1 and start in validator.dialect.string_prefixes
    if opens_literal and validator.check_prefix(f"{head}{start}''") is None:
        return None
    return _best_diagnostic(diagnostics, len(head), typed, start)


def _is_where(head: str, typed: str, tokens: list[Token]) -> bool:
    """`FROM singer WHERE` could grow into the alias `WHEREABOUTS`, and a later join could then supply any
    missing column. That is ruled out if the word is cased like the first keyword and no name starts so."""
    return (
        tokens[-1].kind == "WHERE"
        and len(tokens) > 1
        and (typed == "WHERE" or typed.islower() == head[tokens[0].start : tokens[0].end].islower())
        and not any(token.name.startswith("where") and token.kind != "WHERE" for token in tokens)
    )


def _check_quoted(validator: Validator, head: str, typed: str, last: Token) -> Diagnostic | None:
    opening, inside = typed[0], typed[1:]
    whole = None
    if last.kind in QUOTED:
        whole = validator.check_prefix(head + typed)
        if whole is None or opening == "[":
            return whole
        inside += opening  # the closing mark may be the first of a doubled one
    start = validator.dialect.fold(unquote(opening, inside))
    diagnostic = _check_name(validator, head, opening + _ANY_NAME + _CLOSING[opening], start)
    return diagnostic and (whole or _best_diagnostic([diagnostic], len(head), typed, start))


def _check_name(validator: Validator, head: str, placeholder: str, start: str) -> Diagnostic | None:
    """Why no name that begins with `start` can follow `head`."""
    diagnostic = validator.check_prefix(head + placeholder)
    if diagnostic is None or any(name.startswith(start) for name in diagnostic.allowed):
        return None
    return diagnostic


def _best_diagnostic(diagnostics: list[Diagnostic], position: int, typed: str, start: str = "") -> Diagnostic:
    """The most telling of the candidates' diagnostics, worded for what was typed."""
    diagnostic = min(diagnostics, key=lambda diagnostic: (diagnostic.syntax, diagnostic.position))
    if diagnostic.position < position:
        return diagnostic
    if diagnostic.reason.endswith("syntax error"):
        return replace(diagnostic, reason=f'near "{excerpt(typed)}": syntax error')
    placeholder = typed[0] + _ANY_NAME + _CLOSING[typed[0]] if typed[0] in _CLOSING else _ANY_NAME
    reason = diagnostic.reason.replace(placeholder, excerpt(typed))
    return replace(diagnostic, reason=reason, column=diagnostic.column and start, unfinished=True)
