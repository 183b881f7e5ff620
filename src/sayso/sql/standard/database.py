"""A database that only a worker opens. The worker describes its schema, and judges each query."""

import functools
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import xxhash

from sayso.errors import SaysoError
from sayso.sql.catalog import Catalog, CompileLimitError, cached
from sayso.sql.definitions import ColumnDef, ForeignKey, Table
from sayso.sql.dialect import Dialect
from sayso.sql.interface import Database
from sayso.sql.lexer import Token
from sayso.sql.standard.lexer import COMPLETIONS, tokenize
from sayso.sql.standard.parser import CONSTANTS, SPECIAL_FORMS, StandardParser
from sayso.sql.verdict import Diagnostic, excerpt

_SCHEMA_SECONDS, _COMPILE_SECONDS = 60, 5
_CACHED_REPLIES, _CACHED_LENGTH = 4096, 2000
_MISREAD = ("escape", "rows", "values")  # names that the outline would take for keywords
# They may begin a literal or a cast: DATE '2024-01-31', text(age).
_TYPES = frozenset(
    "bigint bit bool boolean char character date datetime decimal double float float4 float8 int int2 int4 int8 "  # noqa: SIM905
    "integer json jsonb numeric real smallint text time timestamp timestamptz timetz uuid varchar".split()
)


def standard_dialect(*, keeps_case: bool, **own: Any) -> Dialect:
    """It lacks the words that `with_words` adds."""
    return Dialect(
        tokenize=functools.partial(tokenize, keeps_case=keeps_case),
        quotes="'\"",
        string_prefixes="benx",
        completions=COMPLETIONS,
        keywords=frozenset(),
        reserved=frozenset(),
        keeps_case=keeps_case,
        outline=lambda tokens: StandardParser(tokens, frozenset()).outline(),
        is_standard=True,
        functions={},
        forbidden=frozenset(),
        **own,
    )


def with_words(dialect: Dialect, words: dict[str, Any]) -> Dialect:
    """With the keywords and functions that one database lists."""
    never_names = frozenset(words["never_names"])
    functions = dict.fromkeys(SPECIAL_FORMS | _TYPES, False) | words["functions"]
    return replace(
        dialect,
        keywords=CONSTANTS.union(words["keywords"]),
        reserved=CONSTANTS.union(never_names, words["not_always_names"], _MISREAD),
        outline=lambda tokens: StandardParser(tokens, never_names).outline(),
        functions={name: {-1: is_aggregate} for name, is_aggregate in functions.items()},
        forbidden=frozenset(words["forbidden"]).difference(functions),
        table_functions=frozenset(words["table_functions"]),
        databases=frozenset(map(dialect.fold, words["databases"])),
    )


def clock_version(seconds: float) -> Hashable:
    """A version for a database that cannot be watched cheaply."""
    return time.monotonic() // seconds


def read_catalog(database: Database, compiler: type["WorkerCompiler"]) -> Catalog:
    *_, (ending, found) = database.request("schema", seconds=_SCHEMA_SECONDS)
    if ending != "done":
        cause = f"it takes too much {found}" if ending == "cut" else excerpt(found, 200).rstrip(".")
        raise SaysoError(f"Cannot read '{excerpt(database.name)}': {cause}.", "Check that it is sound.")
    digest = xxhash.xxh3_128_hexdigest(json.dumps(found).encode())

    def build() -> Catalog:
        dialect, tables = with_words(database.dialect, found["words"]), _tables(found["tables"])
        return Catalog(tables, dialect, compiler(database, dialect, found, digest), found.get("notices", ()))

    return cached((database, digest), build)


def _tables(described: list[dict[str, Any]]) -> list[Table]:
    def name_of(schema: str, name: str) -> str:
        return name if (schema, name) in reached else f"{schema}.{name}"

    reached = {(each["schema"], each["name"]) for each in described if each["reached"]}
    return [
        Table(
            name_of(each["schema"], each["name"]),
            tuple(ColumnDef(name, kind, meaning=comment or "") for name, kind, comment in each["columns"]),
            tuple(each["primary_key"]),
            tuple(
                ForeignKey(tuple(own), name_of(schema, name), tuple(theirs))
                for own, schema, name, theirs in each["foreign_keys"]
            ),
            each["kind"],
            each["internal"],
            (each["schema"], each["name"]),
        )
        for each in described
    ]


class WorkerCompiler(ABC):
    """Asks the worker, and remembers its replies. A subclass says what to ask."""

    is_local = False

    def __init__(self, database: Database, dialect: Dialect, schema: dict[str, Any], digest: str) -> None:
        self.database, self.dialect, self.schema, self.digest = database, dialect, schema, digest
        self._replies: dict[Hashable, Any] = {}

    def error(self, text: str, tokens: list[Token], *, strict: bool = False) -> Diagnostic | None:
        if tokens[-1].kind == "cut":
            return _unfinished(text)
        if not (fault := self.fault(text, tokens)):
            return None
        message, position, is_syntax = fault
        if is_syntax and (position or 0) >= tokens[-1].start and not self.syntax_error(text, tokens):
            return _unfinished(text)
        position = tokens[-1].start if position is None else min(position, tokens[-1].start)
        return Diagnostic(excerpt(message, 200), position, is_syntax)

    def syntax_error(self, text: str, tokens: list[Token]) -> str | None:
        if (message := self.prefix_error(text, tokens)) != "":
            return message
        return f'near "{excerpt(text[tokens[-1].start : tokens[-1].end])}": syntax error'

    @abstractmethod
    def fault(self, text: str, tokens: list[Token]) -> tuple[str, int | None, bool] | None:
        """A statement's fault: its message, its position, and whether every mode rejects it."""

    @abstractmethod
    def prefix_error(self, text: str, tokens: list[Token]) -> str | None:
        """As `syntax_error`, with no message for a token that just cannot stand there."""

    def ask(self, task: str, sql: str, **details: Hashable) -> Any:
        key = (task, sql, *details.values())
        if (reply := self._replies.get(key, self)) is self:
            reply = self.request(task, sql=sql, **details)
            if len(self._replies) >= _CACHED_REPLIES:
                self._replies.clear()
            if len(sql) <= _CACHED_LENGTH:
                self._replies[key] = reply
        return reply

    def request(self, task: str, **details: Any) -> Any:
        *_, (ending, reply) = self.send(task, seconds=_COMPILE_SECONDS, **details)
        if ending == "cut":
            raise CompileLimitError(f"the query takes too much {reply} to compile")
        if ending == "error":
            raise CompileLimitError(f"the query cannot be compiled: {excerpt(reply, 200)}")
        return reply

    def send(self, task: str, **details: Any) -> list[tuple[str, Any]]:
        return self.database.request(task, **details)


def _unfinished(text: str) -> Diagnostic:
    return Diagnostic("the query is unfinished", len(text), syntax=True)
