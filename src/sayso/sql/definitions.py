"""Tables, columns and keys."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ColumnDef:
    name: str
    type: str = ""  # as declared
    hidden: bool = False  # a virtual table's column that `*` leaves out
    meaning: str = ""  # the unit or form of its values if sayso typed it from a table, or its comment


@dataclass(frozen=True)
class ForeignKey:
    columns: tuple[str, ...]
    table: str
    references: tuple[str, ...]  # empty only if the key names no columns and `table` has no primary key


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[ColumnDef, ...]
    primary_key: tuple[str, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    kind: Literal["table", "view", "virtual"] = "table"
    internal: bool = False  # bookkeeping or a partition: it can be queried, but a model is not shown it
    path: tuple[str, ...] = ()  # its schema and its own name, where there are schemas

    @property
    def needs_schema(self) -> bool:
        """Its own name does not reach it, so `name` is like `sales.orders`."""
        return bool(self.path) and self.name != self.path[-1]
