"""The outline of a query: which names it uses, and which it brings into scope.

The parser attaches each node before it fills it in, so a text that stops anywhere leaves a usable tree. The
flags say what more text can no longer change.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from sayso.sql.lexer import Token


@dataclass(slots=True)
class ColumnRef:
    """`column`, `table.column` or `schema.table.column`. The last part may be `*`."""

    parts: list[Token]
    index: int  # of its first token
    dangling: bool = False  # the text ends after a dot
    closed: bool = False  # else a dot or a bracket could still follow


@dataclass(slots=True)
class FunctionCall:
    name: Token
    arguments: list[Use] = field(default_factory=list)
    window: list[Use] = field(default_factory=list)  # FILTER and OVER
    count: int | None = None  # of arguments, once the bracket has closed
    plain: bool = False  # it is certain that no OVER follows


@dataclass(slots=True)
class FromItem:
    """A table, subquery or bracketed join in a FROM, or the table after an IN."""

    parts: list[Token] = field(default_factory=list)
    select: Select | None = None
    joined: list[FromItem] | None = None
    alias: Token | None = None
    natural: bool = False
    using: list[Token] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)  # its arguments, and its ON
    is_function: bool = False  # not in SQLite, whose table functions are tables
    renames: bool = False  # its alias lists columns
    has_on: bool = False
    dangling: bool = False  # the text ends after a dot
    found: bool = False  # `parts` is whole
    named: bool = False  # so is the alias, or its absence
    closed: bool = False  # so is USING, or its absence


@dataclass(slots=True)
class ResultColumn:
    """One column of a SELECT."""

    uses: list[Use] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    alias: Token | None = None


@dataclass(slots=True)
class SelectCore:
    """One SELECT or VALUES of a compound."""

    is_values: bool = False
    results: list[ResultColumn] = field(default_factory=list)  # of VALUES: the first row
    other_rows: list[Use] = field(default_factory=list)
    items: list[FromItem] = field(default_factory=list)
    from_position: int | None = None
    closed: bool = False  # no table can be added
    opaque: bool = False  # a result may become any number of columns
    where: list[Use] = field(default_factory=list)
    groups: list[Use] = field(default_factory=list)
    having: list[Use] = field(default_factory=list)
    windows: list[Use] = field(default_factory=list)

    @property
    def row_uses(self) -> list[Use]:
        """ON, WHERE, GROUP BY and the arguments of tables."""
        return [*_uses_in(self.items), *self.where, *self.groups]


def _uses_in(items: list[FromItem]) -> list[Use]:
    return [use for item in items for use in (*_uses_in(item.joined or []), *item.uses)]


@dataclass(slots=True, eq=False)
class Cte:
    name: Token
    select: Select
    columns: list[Token] = field(default_factory=list)


@dataclass(slots=True)
class Select:
    ctes: list[Cte] = field(default_factory=list)
    cores: list[SelectCore] = field(default_factory=list)  # once there is one, no CTE can be added
    order: list[Use] = field(default_factory=list)
    limit: list[Use] = field(default_factory=list)
    complete_until: int | None = None  # the text before this position is a query by itself


Use: TypeAlias = ColumnRef | FunctionCall | Select | FromItem
