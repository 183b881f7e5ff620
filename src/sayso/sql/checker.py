"""Checking a query, or the beginning of one, against a database."""

from typing import get_args

from sayso.errors import SaysoError
from sayso.sql import files
from sayso.sql.catalog import Catalog, CatalogSource, load_catalog, source_path
from sayso.sql.compiler import TooLargeError
from sayso.sql.judge import Judge
from sayso.sql.lexical import broken_text
from sayso.sql.tokens import Token, quote
from sayso.sql.unfinished import judge_prefix
from sayso.sql.verdict import Mode, Problem, Verdict, excerpt

_PARTIAL = Verdict("partial")
_COMPLETE = Verdict("complete")
_TABLES_IN_REASON = 3


class Checker:
    """Says whether a text is, or can still become, one read-only query on a database. Threads can share it.

    `source` is a SQLite file, CREATE statements, an entry of a tables.json, or a catalog. A checker on a file
    follows changes to its schema.

    >>> checker = Checker("CREATE TABLE singer (name TEXT, age INT)")
    >>> [checker.check(text).status for text in ("SELECT age FROM sin", "SELECT age FROM singer")]
    ['partial', 'complete']
    >>> checker.check("SELECT aeg FROM singer WHERE").reason
    'no such column: aeg'
    """

    def __init__(self, source: CatalogSource, mode: Mode = "guards", strict: bool = False) -> None:
        if mode not in get_args(Mode):
            raise SaysoError(
                f"There is no checker mode {mode!r}.", f"Use one of: {', '.join(get_args(Mode))}."
            )
        self._path = source_path(source)
        stamp = self._path and files.stamp(self._path)  # taken first, so that no write goes unnoticed
        self._state = (stamp, Judge(load_catalog(self._path or source), mode, strict))

    @property
    def catalog(self) -> Catalog:
        """The schema as it is now."""
        return self._judge().catalog

    def check(self, text: str, final: bool = False) -> Verdict:
        """With `final`, the text will not grow, so the verdict is never `partial`."""
        try:
            return _check(self._judge(), text, final)
        except TooLargeError as error:
            return Verdict("rejected", str(error), 0)

    def _judge(self) -> Judge:
        seen, judge = self._state
        if self._path is not None and ((stamp := files.stamp(self._path)) is None or stamp != seen):
            catalog = load_catalog(self._path)
            if catalog is not judge.catalog:
                judge = Judge(catalog, judge.mode, judge.strict)
            self._state = (stamp, judge)
        return judge


def _check(judge: Judge, text: str, final: bool) -> Verdict:
    if problem := broken_text(text):
        return _rejection(problem, judge.catalog)
    tokens = judge.tokenize(text)
    end = next((i for i, token in enumerate(tokens) if token.kind == ";"), None) if ";" in text else None
    if end is not None:
        return _check_ended(judge, text, tokens, end, final)
    if judge.accepts(text, tokens):
        return _COMPLETE
    if problem := judge.explain(text, tokens) if final else judge_prefix(judge, text, tokens):
        return _rejection(problem, judge.catalog)
    return _COMPLETE if final else _PARTIAL


def _check_ended(judge: Judge, text: str, tokens: list[Token], end: int, final: bool) -> Verdict:
    """A semicolon finishes the query, and only comments may follow it."""
    statement, rest = text[: tokens[end].start], tokens[end + 1 :]
    if not judge.accepts(statement, tokens[:end]) and (problem := judge.explain(statement, tokens[:end])):
        return _rejection(problem, judge.catalog)
    if not rest:
        return _COMPLETE
    if not final and text[rest[0].start :] in ("-", "/"):
        return _PARTIAL
    return Verdict("rejected", "only one statement is allowed", rest[0].start)


def _rejection(problem: Problem, catalog: Catalog) -> Verdict:
    tables = catalog.tables_with(problem.column) if problem.column else ()
    reason = problem.reason
    if tables:
        shown = ", ".join(excerpt(quote(table)) for table in tables[:_TABLES_IN_REASON])
        reason += f" (it is in {shown}{', ...' * (len(tables) > _TABLES_IN_REASON)})"
    elif problem.column and problem.unfinished:
        tables = catalog.tables_with(problem.column, prefix=True)
    return Verdict("rejected", reason, problem.position, tables, problem.from_position if tables else None)
