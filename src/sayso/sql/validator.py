"""Validates whole tokens against one catalog: a finished statement, or a prefix of one."""

import bisect
import functools

from sayso.sql import lexical
from sayso.sql.catalog import Catalog
from sayso.sql.lexer import Lexer, Token
from sayso.sql.resolver import Resolver
from sayso.sql.scope import BOOLEANS, namespace
from sayso.sql.standard.resolver import StandardResolver
from sayso.sql.verdict import Diagnostic, DiagnosticError, Mode, excerpt

_CACHED_CHARACTERS = 250_000


class Validator:
    def __init__(self, catalog: Catalog, mode: Mode, strict: bool) -> None:
        self.catalog, self.mode, self.strict = catalog, mode, strict
        self.scoped = mode in ("guards", "types")
        self.dialect, self._compiler = catalog.dialect, catalog._compiler
        self.tokenize = Lexer(self.dialect.tokenize)
        self._namespace = namespace(catalog.tables, self.dialect)
        # A decoder's candidates share a prefix, so most checks hit this cache.
        self._prefix_cache: dict[str, Diagnostic | None] = {}

    def check_prefix(self, text: str) -> Diagnostic | None:
        """Why no query starts with `text`, whose last token is whole."""
        try:
            return self._prefix_cache[text]
        except KeyError:
            diagnostic = self._check_prefix(text, self.tokenize(text)) if text else None
        if len(self._prefix_cache) * max(len(text), 100) > _CACHED_CHARACTERS:
            self._prefix_cache.clear()
        self._prefix_cache[text] = diagnostic
        return diagnostic

    def _check_prefix(self, text: str, tokens: list[Token]) -> Diagnostic | None:
        if not tokens:
            return None
        diagnostic = lexical.invalid_token(tokens, strict=self.strict)
        if not diagnostic and self.mode != "lex":
            diagnostic = (
                lexical.not_a_query(tokens, self.dialect)
                or self._syntax(text, tokens)
                or self._names(text, tokens)
            )
        if not diagnostic and not self.scoped:
            diagnostic = lexical.unknown_table(text, tokens, self._after_from)
        return diagnostic

    def accepts(self, text: str, tokens: list[Token], *, growing: bool) -> bool:
        """Whether `text`, which has no semicolon, is a whole query that this mode allows."""
        if lexical.not_a_query(tokens, self.dialect):
            return False
        # Most growing texts end in half a name, and that is known without a round trip.
        if growing and self.scoped and not self._compiler.is_local and self._finished_names(text, tokens):
            return False
        error = self._compiler.error(text, tokens, strict=self.strict)
        if error and (self.scoped or error.syntax):
            return False
        if self.strict and lexical.invalid_token(tokens, strict=True):
            return False
        if not self.scoped:
            return not error or not (
                self.check_prefix(text[: tokens[-1].end]) or self._unknown_name(text, tokens)
            )
        if not (self.strict or self.mode == "types") or not self._finished_names(text, tokens):
            return True
        # If even the plain rules fault a query that compiles, the outline has misread some rare syntax.
        return self.dialect.is_standard and bool(self._finished_names(text, tokens, plain=True))

    def explain(self, text: str, tokens: list[Token]) -> Diagnostic | None:
        """Why `accepts` said no. None in `lex` mode if the only fault is one of syntax."""
        if not tokens:
            return lexical.not_a_query(tokens, self.dialect)
        last = tokens[-1]
        if last.kind == "cut":
            diagnostic = self.check_prefix(text[: last.start])
            return diagnostic or Diagnostic(f"unfinished token: {excerpt(last.name)}", last.start)
        diagnostic = self.check_prefix(text[: last.end]) or self._unknown_name(text, tokens)
        if diagnostic or self.mode == "lex":
            return diagnostic
        error = self._compiler.error(text, tokens, strict=self.strict)
        names = self._finished_names(text, tokens) if self.scoped and not (error and error.syntax) else None
        return names or error

    @functools.cached_property
    def _after_from(self) -> set[str]:
        words = (self.dialect.keywords & {"lateral", "only"}) | self.dialect.table_functions
        return {*self._namespace.tables, *self._namespace.qualifiers, *words}

    @functools.cached_property
    def _known_names(self) -> set[str]:
        dialect = self.dialect
        own = (name for t in self.catalog.tables for name in (*t.path, *(c.name for c in t.columns)))
        words = (*dialect.functions, *dialect.keywords, *dialect.row_ids, *BOOLEANS)
        return {*self._after_from, *map(dialect.fold, own), *words}

    def _unknown_name(self, text: str, tokens: list[Token]) -> Diagnostic | None:
        if self.scoped:  # the resolver finds these, and says more
            return None
        builtin = {table.name for table in self.dialect.tables}
        used = [self._namespace.tables[token.name].columns for token in tokens if token.name in builtin]
        known = self._known_names.union(*used) if used else self._known_names
        return lexical.unknown_name(text, tokens, known, strict=self.strict)

    def _syntax(self, text: str, tokens: list[Token]) -> Diagnostic | None:
        count, error_in = len(tokens), self._compiler.syntax_error
        if not (error := error_in(text, tokens)):
            return None
        if count > 1 and error_in(text, tokens[:-1]):  # SQLite does not tell Python where the error is
            count = bisect.bisect(range(count), False, 1, key=lambda n: bool(error_in(text, tokens[:n])))
            error = error_in(text, tokens[:count]) or error
        return Diagnostic(excerpt(error, 200), tokens[count - 1].start, syntax=True)

    def _finished_names(self, text: str, tokens: list[Token], *, plain: bool = False) -> Diagnostic | None:
        return self._names(text, [*tokens, Token(";", ";", len(text), len(text))], plain=plain)

    def _names(self, text: str, tokens: list[Token], *, plain: bool = False) -> Diagnostic | None:
        finished = tokens[-1].kind == ";"
        strict, types = self.strict and not plain, self.mode == "types" and not plain
        try:
            select = self.dialect.outline(tokens)
            if not self.scoped:
                return None
            resolver = (StandardResolver if self.dialect.is_standard else Resolver)(
                text, tokens, self._namespace, self.dialect, strict=strict, types=types
            )
            resolver.select(select)
        except DiagnosticError as raised:
            return raised.diagnostic
        except RecursionError:
            return Diagnostic("the query is nested too deeply to check", 0) if finished and strict else None
        # What stands before the outermost UNION, ORDER BY or LIMIT is settled, so the database can compile it.
        if settled := None if finished else select.complete_until:
            before = [token for token in tokens if token.start < settled]
            return self._compiler.error(text[:settled], before) or resolver.deferred
        return resolver.deferred
