"""What names mean at one place in a query."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sayso.sql.definitions import Table
from sayso.sql.dialect import Dialect
from sayso.sql.lexer import QUOTED, Token
from sayso.sql.syntax_tree import FromItem, SelectCore

Affinity = Literal["text", "number", ""]

BOOLEANS = frozenset({"true", "false"})
ROWIDS = frozenset({"rowid", "oid", "_rowid_"})
# One table under several names, which SQLite lets stand for each other.
_MASTERS = frozenset({"sqlite_master", "sqlite_schema", "sqlite_temp_master", "sqlite_temp_schema"})


@dataclass(frozen=True, slots=True)
class Relation:
    """The columns of a table or subquery. Where versions of SQLite differ, or a name is made up by SQLite,
    a column is only possible: enough to let a reference pass, never enough to call it ambiguous."""

    columns: dict[str, Affinity] = field(default_factory=dict)
    hidden: frozenset[str] = frozenset()
    possible: frozenset[str] = ROWIDS
    generated_names: bool = False  # has columns such as "count(*)" or "name:1", which only quotes can name
    unknown: bool = False  # may have any column

    def names(self) -> set[str]:
        return {*self.columns, *self.possible}

    def may_have(self, column: Token) -> bool:
        return (
            column.name in self.columns
            or column.name in self.possible
            or self.unknown
            or (self.generated_names and column.kind in QUOTED)
        )


UNKNOWN = Relation(unknown=True)


@dataclass(frozen=True, slots=True)
class Namespace:
    """What a FROM can name."""

    tables: dict[str, Relation]
    schemas: dict[str, dict[str, Relation]]
    qualifiers: frozenset[str]  # the schemas, and the databases


def namespace(own: Sequence[Table], dialect: Dialect) -> Namespace:
    tables = dict(_builtin_relations(dialect))
    schemas: dict[str, dict[str, Relation]] = {}
    for table in own:
        relation = _table_relation(table, dialect)
        if not table.needs_schema:
            tables[dialect.fold(table.name)] = relation
        if table.path:
            schemas.setdefault(dialect.fold(table.path[0]), {})[dialect.fold(table.path[1])] = relation
    schemas = dict.fromkeys(dialect.schemas, tables) | schemas
    return Namespace(tables, schemas, dialect.databases.union(schemas))


@functools.lru_cache(maxsize=8)
def _builtin_relations(dialect: Dialect) -> dict[str, Relation]:
    return {table.name: _table_relation(table, dialect) for table in dialect.tables}


def _table_relation(table: Table, dialect: Dialect) -> Relation:
    columns = {dialect.fold(column.name): _kind(column.type) for column in table.columns}
    hidden = frozenset(dialect.fold(column.name) for column in table.columns if column.hidden)
    return Relation(columns, hidden, dialect.row_ids)


@functools.lru_cache(maxsize=256)
def _kind(declared: str) -> Affinity:
    """SQLite's rules of affinity, except that dates, booleans, nested and unknown types have no kind."""
    declared = declared.upper()
    if re.search(r"DATE|TIME|POINT|INTERVAL|RANGE|ENUM|STRUCT|MAP|UNION|\[", declared):
        return ""
    if "INT" not in declared and re.search("CHAR|CLOB|TEXT", declared):
        return "text"
    return "number" if re.search("INT|REAL|FLOA|DOUB|NUM|DEC", declared) else ""


@dataclass(frozen=True, slots=True)
class Binding:
    """A relation under the name that a FROM gives it."""

    name: str | None
    relation: Relation
    item: FromItem

    def competes_for(self, column: str) -> bool:
        """Whether this column is certain to stay apart from one of the same name further left."""
        return (
            column in self.relation.columns
            and self.item.closed
            and not self.item.natural
            and all(column != merged.name for merged in self.item.using)
        )


@dataclass(frozen=True, slots=True, eq=False)
class Scope:
    bindings: list[Binding]
    outer: Scope | None = None
    closed: bool = True  # else the FROM can still bring in anything
    aliases: frozenset[str] = frozenset()  # of result columns
    from_position: int | None = None
    merges_names: bool = False  # in a bracketed join or a compound, a name bound twice may be one column

    def outward(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.outer

    def bound_to(self, qualifier: str | None) -> list[Binding]:
        if qualifier is None:
            return self.bindings
        bound = [binding for binding in self.bindings if binding.name == qualifier]
        if not bound and qualifier in _MASTERS:
            return [binding for binding in self.bindings if binding.name in _MASTERS][:1]
        return bound

    def qualifiers(self) -> set[str]:
        names = {b.name for scope in self.outward() for b in scope.bindings if b.name is not None}
        return names | _MASTERS if names & _MASTERS else names

    def columns(self, qualifier: str | None) -> set[str]:
        names = {n for scope in self.outward() for b in scope.bound_to(qualifier) for n in b.relation.names()}
        return names.union(*(scope.aliases for scope in self.outward() if qualifier is None))


def result_relation(core: SelectCore, scope: Scope) -> Relation:
    """The columns that a SELECT offers to the query around it."""
    if not core.closed or core.opaque or not core.results or not core.results[-1].tokens:
        return UNKNOWN
    columns: dict[str, Affinity] = {}
    possible, generated = set(ROWIDS), False
    for number, result in enumerate(core.results, 1):
        alias, tokens, last = result.alias, result.tokens, result.tokens[-1]
        qualifier = tokens[-3].name if len(tokens) > 2 else None
        is_name = _is_reference(tokens)
        offered: dict[str, Affinity] = {}
        if last.kind == "*":
            if qualifier and not scope.bound_to(qualifier):  # the fields of a value
                return UNKNOWN
            for binding in scope.bound_to(qualifier):
                relation = binding.relation
                if relation.unknown:
                    return UNKNOWN
                offered = {n: k for n, k in relation.columns.items() if n not in relation.hidden} | offered
                possible |= relation.possible
                generated |= relation.generated_names or len(scope.bindings) > 1
        elif alias or (is_name and not core.is_values):
            sources = scope.bound_to(qualifier) if is_name else []
            kinds = [b.relation.columns[last.name] for b in sources if last.name in b.relation.columns]
            offered[(alias or last).name] = kinds[0] if kinds else ""
        else:  # `(a)` and `a COLLATE x` keep the name a; anything else is named by its own text
            possible.update(token.name for token in tokens)
            generated |= not core.is_values
        names = offered if alias or last.kind == "*" else [token.name for token in tokens]
        if not BOOLEANS.isdisjoint(names):  # SQLite renames such a column after its position
            return UNKNOWN
        if core.is_values:
            possible |= {f"column{number}", f"col{number - 1}"}  # the second is DuckDB's
        generated |= not columns.keys().isdisjoint(offered)
        columns.update((name, kind) for name, kind in offered.items() if name not in columns)
    return Relation(columns, possible=frozenset(possible), generated_names=generated)


def _is_reference(tokens: list[Token]) -> bool:
    if len(tokens) == 1:
        return tokens[0].kind in ("word", "quoted", "double")
    return len(tokens) in (3, 5) and all(token.kind == "." for token in tokens[1::2])
