"""Checking a query, or the beginning of one, against a database."""

from sayso.sql import sqlite_file
from sayso.sql.catalog import Catalog, CatalogSource, load_catalog, source_path
from sayso.sql.compiler import CompileLimitError
from sayso.sql.lexer import quote
from sayso.sql.lexical import invalid_text
from sayso.sql.partial_token import check_partial
from sayso.sql.settings import check_choice
from sayso.sql.validator import Validator
from sayso.sql.verdict import Diagnostic, Mode, Verdict, excerpts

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
        check_choice("mode", mode, Mode)
        self._path = source_path(source)
        # The version is taken before the schema is read, so that no write goes unnoticed.
        version = self._path and sqlite_file.file_version(self._path)
        self._state = (version, Validator(load_catalog(self._path or source), mode, strict))

    @property
    def catalog(self) -> Catalog:
        """The schema as it is now."""
        return self._validator().catalog

    def check(self, text: str, final: bool = False) -> Verdict:
        """With `final`, the text will not grow, so the verdict is never `partial`."""
        try:
            return _check(self._validator(), text, final)
        except CompileLimitError as error:
            return Verdict("rejected", str(error), 0)

    def _validator(self) -> Validator:
        known_version, validator = self._state
        if self._path is not None and (
            (version := sqlite_file.file_version(self._path)) is None or version != known_version
        ):
            catalog = load_catalog(self._path)
            if catalog is not validator.catalog:
                validator = Validator(catalog, validator.mode, validator.strict)
            self._state = (version, validator)
        return validator


def _check(validator: Validator, text: str, final: bool) -> Verdict:
    if diagnostic := invalid_text(text):
        return _rejection(diagnostic, validator.catalog)
    tokens = validator.tokenize(text)
    end = next((i for i, token in enumerate(tokens) if token.kind == ";"), None) if ";" in text else None
    # A semicolon finishes the query, and only comments may follow it.
    query, own = (text, tokens) if end is None else (text[: tokens[end].start], tokens[:end])
    if not validator.accepts(query, own):
        growing = end is None and not final
        if diagnostic := check_partial(validator, query, own) if growing else validator.explain(query, own):
            return _rejection(diagnostic, validator.catalog)
        if growing:
            return _PARTIAL
    if not (rest := tokens[len(own) + 1 :]):
        return _COMPLETE
    if not final and text[rest[0].start :] in ("-", "/"):
        return _PARTIAL
    return Verdict("rejected", "only one statement is allowed", rest[0].start)


def _rejection(diagnostic: Diagnostic, catalog: Catalog) -> Verdict:
    tables = catalog.tables_with(diagnostic.column) if diagnostic.column else ()
    reason = diagnostic.reason
    if tables:
        reason += f" (it is in {excerpts(list(map(quote, tables)), _TABLES_IN_REASON)})"
    elif diagnostic.column and diagnostic.unfinished:
        tables = catalog.tables_with(diagnostic.column, prefix=True)
    return Verdict(
        "rejected", reason, diagnostic.position, tables, diagnostic.from_position if tables else None
    )
