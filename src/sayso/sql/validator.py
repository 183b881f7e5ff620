"""Validates whole tokens against one catalog: a finished statement, or a prefix of one."""

import bisect
import functools
import re

from sayso.sql import lexical
from sayso.sql.catalog import Catalog
from sayso.sql.compiler import builtins
from sayso.sql.lexer import Lexer, Token, fold, unquote
from sayso.sql.parser import outline
from sayso.sql.resolver import Resolver
from sayso.sql.scope import BOOLEANS, ROWIDS, SCHEMAS, Relation, table_relation
from sayso.sql.verdict import Diagnostic, DiagnosticError, Mode, excerpt

_CACHED_CHARACTERS = 250_000
# SQLite takes these words for keywords or for names by what follows them.
_LOOKAHEAD = {"WINDOW": " w AS", "OVER": " (", "FILTER": " ("}
_PARSER_ERRORS = ("incomplete input", "unrecognized token", "unknown join", "unknown or unsupported join")
_NAME_IN_MESSAGE = re.compile(r"(?:: |function )(?:.*\.)?(.+?)(?:\(\))?$")


@functools.cache
def _builtin_relations() -> dict[str, Relation]:
    return {name: table_relation(table) for name, table in builtins().tables.items()}


class Validator:
    def __init__(self, catalog: Catalog, mode: Mode, strict: bool) -> None:
        self.catalog, self.mode, self.strict = catalog, mode, strict
        self.scoped = mode in ("guards", "types")
        self.tokenize = Lexer()
        self._compiler = catalog._compiler
        self._tables = _builtin_relations() | {fold(t.name): table_relation(t) for t in catalog.tables}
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
                lexical.not_a_query(tokens) or self._syntax(text, tokens) or self._names(text, tokens)
            )
        if not diagnostic and not self.scoped:
            diagnostic = lexical.unknown_table(text, tokens, self._tables)
        return diagnostic

    def accepts(self, text: str, tokens: list[Token]) -> bool:
        """Whether `text`, which has no semicolon, is a whole query that this mode allows."""
        if lexical.not_a_query(tokens):
            return False
        error = self._compiler.error(_without_double_quotes(text, tokens) if self.strict else text)
        if error and (self.scoped or _is_syntax(error)):
            return False
        if self.strict and lexical.invalid_token(tokens, strict=True):
            return False
        if self.scoped:
            return not (self.strict or self.mode == "types") or not self._finished_names(text, tokens)
        return not error or not (
            self.check_prefix(text[: tokens[-1].end]) or self._unknown_name(text, tokens)
        )

    def explain(self, text: str, tokens: list[Token]) -> Diagnostic | None:
        """Why `accepts` said no. None in `lex` mode if the only fault is one of syntax."""
        if not tokens:
            return lexical.not_a_query(tokens)
        last = tokens[-1]
        if last.kind == "cut":
            diagnostic = self.check_prefix(text[: last.start])
            return diagnostic or Diagnostic(f"unfinished token: {excerpt(last.name)}", last.start)
        diagnostic = self.check_prefix(text[: last.end]) or self._unknown_name(text, tokens)
        if diagnostic or self.mode == "lex":
            return diagnostic
        error = self._compiler.error(_without_double_quotes(text, tokens) if self.strict else text) or ""
        if error == "incomplete input":
            return Diagnostic("the query is unfinished", len(text))
        diagnostic = self._finished_names(text, tokens) if self.scoped and not _is_syntax(error) else None
        return diagnostic or _locate_error(error, tokens)

    @functools.cached_property
    def _known_names(self) -> set[str]:
        own = (n for t in self.catalog.tables for n in self._tables[fold(t.name)].columns)
        return {*self._tables, *own, *builtins().functions, *ROWIDS, *SCHEMAS, *BOOLEANS}

    def _unknown_name(self, text: str, tokens: list[Token]) -> Diagnostic | None:
        if self.scoped:  # the resolver finds these, and says more
            return None
        used = [self._tables[token.name].columns for token in tokens if token.name in _builtin_relations()]
        known = self._known_names.union(*used) if used else self._known_names
        return lexical.unknown_name(text, tokens, known, strict=self.strict)

    def _syntax_error(self, text: str, tokens: list[Token], count: int) -> str | None:
        """SQLite's complaint about the first `count` tokens."""
        prefix = text[: tokens[count - 1].end]
        error = self._compiler.syntax_error(prefix)
        if error is None:
            return None
        endings = [_LOOKAHEAD[tokens[count - 1].kind]] if tokens[count - 1].kind in _LOOKAHEAD else []
        if count > 1 and tokens[count - 2].kind == "WINDOW":
            endings.append(" AS")
        return error if all(self._compiler.syntax_error(prefix + ending) for ending in endings) else None

    def _syntax(self, text: str, tokens: list[Token]) -> Diagnostic | None:
        count = len(tokens)
        if not (error := self._syntax_error(text, tokens, count)):
            return None
        if count > 1 and self._syntax_error(text, tokens, count - 1):  # Python is not told where the error is
            count = bisect.bisect(
                range(count), False, 1, key=lambda n: bool(self._syntax_error(text, tokens, n))
            )
        return Diagnostic(excerpt(error, 200), tokens[count - 1].start, syntax=True)

    def _finished_names(self, text: str, tokens: list[Token]) -> Diagnostic | None:
        return self._names(text, [*tokens, Token(";", ";", len(text), len(text))])

    def _names(self, text: str, tokens: list[Token]) -> Diagnostic | None:
        finished = tokens[-1].kind == ";"
        try:
            select = outline(tokens)
            if not self.scoped:
                return None
            resolver = Resolver(text, tokens, self._tables, strict=self.strict, types=self.mode == "types")
            resolver.select(select)
        except DiagnosticError as raised:
            return raised.diagnostic
        except RecursionError:
            return (
                Diagnostic("the query is nested too deeply to check", 0) if finished and self.strict else None
            )
        # What stands before the outermost UNION, ORDER BY or LIMIT is settled, so SQLite can compile all of it.
        settled = None if finished else select.complete_until
        if settled and (error := self._compiler.error(text[:settled])):
            return _locate_error(error, [token for token in tokens if token.start < settled])
        return resolver.deferred


def _is_syntax(error: str) -> bool:
    return error.endswith("syntax error") or error.startswith(_PARSER_ERRORS)


def _without_double_quotes(text: str, tokens: list[Token]) -> str:
    """The same query with backticks, which SQLite never takes for a string."""
    if '"' not in text:
        return text
    pieces, done = [], 0
    for token in tokens:
        if token.kind == "double":
            name = unquote('"', text[token.start + 1 : token.end - 1])
            pieces += [text[done : token.start], " `", name.replace("`", "``"), "` "]
            done = token.end
    return "".join(pieces) + text[done:]


def _locate_error(error: str, tokens: list[Token]) -> Diagnostic:
    """SQLite's message, at the last use of the name that it mentions, or else at the last token."""
    reason = excerpt(error, 200)
    mention = _NAME_IN_MESSAGE.search(reason)
    uses = [token for token in tokens if mention and token.name == fold(mention[1])]
    return Diagnostic(reason, (uses or tokens)[-1].start)
