"""Checking a query, or the beginning of one, against a database."""

from sayso.sql.catalog import Catalog, CompileLimitError
from sayso.sql.database import find_database, load_catalog
from sayso.sql.interface import CatalogSource
from sayso.sql.lexer import fold
from sayso.sql.lexical import invalid_text
from sayso.sql.partial_token import check_partial
from sayso.sql.settings import check_choice
from sayso.sql.validator import Validator
from sayso.sql.verdict import Diagnostic, Mode, Verdict, excerpt, excerpts

_PARTIAL = Verdict("partial")
_COMPLETE = Verdict("complete")
_TABLES_IN_REASON = 3


class Checker:
    """Says whether a text is, or can still become, one read-only query on a database. Threads can share it.

    `source` is a database's path or URL, CREATE statements, an entry of a tables.json, or a catalog. A checker on a
    database follows changes to its schema.

    Each `mode` rejects all that the one before does. `lex` rejects broken tokens and unknown tables, `parse` what
    cannot become one query, `guards` names that are unknown, ambiguous or out of scope, and `types` a text column in
    arithmetic or a number compared with a word. `types` goes by declared types, so it does not suit a database that
    keeps numbers in text columns.

    `strict` also rejects what compiles but a writer rarely means: a double-quoted word that is no name, two tables
    under one name, unknown names in dead code or an unused CTE, parameters, and a table's name as a value.

    The database judges a finished text. A few prefixes are rejected though it would compile some continuation:

    - In SQLite, one that only dead code could rescue (`WHERE nosuch AND 0`), or a made-up database name where SQLite
      ignores it (`FROM nosuch.json_each(...)`).
    - In DuckDB and PostgreSQL, one with a name where only rare syntax could rescue it: an argument's name, an alias
      before its table (`FROM s: singer`), a function as a field (`s.count`), or a scalar function as a table.
    - In all, one that ends in `WHERE`, lacks a column, and would go on as `WHEREABOUTS, stadium`.

    >>> checker = Checker("CREATE TABLE singer (name TEXT, age INT)")
    >>> [checker.check(text).status for text in ("SELECT age FROM sin", "SELECT age FROM singer")]
    ['partial', 'complete']
    >>> checker.check("SELECT aeg FROM singer WHERE").reason
    'no such column: aeg'
    """

    def __init__(self, source: CatalogSource, mode: Mode = "guards", strict: bool = False) -> None:
        check_choice("mode", mode, Mode)
        self._database = find_database(source)
        # The version is taken before the schema is read, so that no write goes unnoticed.
        version = self._database and self._database.version()
        self._state = (version, Validator(load_catalog(self._database or source), mode, strict))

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
        if self._database and ((version := self._database.version()) is None or version != known_version):
            catalog = self._database.catalog()
            if catalog is not validator.catalog:
                validator = Validator(catalog, validator.mode, validator.strict)
            self._state = (version, validator)
        return validator


def _check(validator: Validator, text: str, final: bool) -> Verdict:
    if diagnostic := invalid_text(text):
        return _rejection(diagnostic, validator.catalog, text)
    tokens = validator.tokenize(text)
    end = next((i for i, token in enumerate(tokens) if token.kind == ";"), None) if ";" in text else None
    # A semicolon finishes the query, and only comments may follow it.
    query, own = (text, tokens) if end is None else (text[: tokens[end].start], tokens[:end])
    growing = end is None and not final
    if not validator.accepts(query, own, growing=growing):
        if diagnostic := check_partial(validator, query, own) if growing else validator.explain(query, own):
            return _rejection(diagnostic, validator.catalog, text)
        if growing:
            return _PARTIAL
    if not (rest := tokens[len(own) + 1 :]):
        return _COMPLETE
    if not final and text[rest[0].start :] in ("-", "/"):
        return _PARTIAL
    return Verdict("rejected", "only one statement is allowed", rest[0].start)


def _rejection(diagnostic: Diagnostic, catalog: Catalog, text: str) -> Verdict:
    tables = catalog.tables_with(diagnostic.column) if diagnostic.column else ()
    reason = diagnostic.reason
    if catalog.dialect.keeps_case and (stored := _in_another_case(diagnostic, catalog, text)):
        reason += f" (its capitals count: write {excerpt(catalog.dialect.quote(stored))})"
    elif tables:
        reason += f" (it is in {excerpts(list(map(catalog.quote_table, tables)), _TABLES_IN_REASON)})"
    elif diagnostic.column and diagnostic.unfinished:
        tables = catalog.tables_with(diagnostic.column, prefix=True)
    return Verdict(
        "rejected", reason, diagnostic.position, tables, diagnostic.from_position if tables else None
    )


def _in_another_case(diagnostic: Diagnostic, catalog: Catalog, text: str) -> str | None:
    """The stored name that an unknown one differs from only in its capitals."""
    if not diagnostic.reason.startswith(("no such column", "no such table:")):
        return None
    written = catalog.dialect.tokenize(text, diagnostic.position)[0].name
    if diagnostic.column:
        owners = filter(None, map(catalog.table, catalog.tables_with(written)))
        names = [c.name for table in owners for c in table.columns if fold(c.name) == fold(written)]
    else:
        names = [table.name] if (table := catalog.table(written)) else []
    return names[0] if names and written not in names else None
