"""What asking, checking and running need of a database."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

from sayso.sql.catalog import Catalog
from sayso.sql.dialect import Dialect
from sayso.sql.sandbox import MEMORY, Message, run_worker
from sayso.tables.database import quote_identifier

_SAMPLE_SECONDS = 1.5


@dataclass(frozen=True, eq=False)
class StoredTexts:
    """The distinct texts of up to 60 characters in each table's first 50,000 rows, and 200,000 of them in all."""

    values: Mapping[tuple[str, str], Sequence[str]]  # by table and column
    whole: frozenset[str]  # the tables of which no such text is missing


@dataclass(frozen=True, kw_only=True)
class Database(ABC):
    """Where a database is. It holds nothing open. `notices` say what was assumed in reading it."""

    dialect: ClassVar[Dialect]  # a catalog's also has the keywords and functions of its database
    worker: ClassVar[str]  # the module that serves its requests, in a child process

    notices: tuple[str, ...] = field(default=(), compare=False)

    @property
    @abstractmethod
    def name(self) -> str:
        """For messages. It holds no password."""

    @abstractmethod
    def address(self) -> dict[str, Any]:
        """What the worker needs to open it."""

    @abstractmethod
    def catalog(self) -> Catalog:
        """The schema as it is now."""

    @abstractmethod
    def version(self) -> Hashable | None:
        """It is quick, and changes when the schema is worth reading again. None says to read it each time."""

    def data_version(self) -> Hashable | None:
        """The same, for the rows."""
        return self.version()

    def request(self, task: str, *, seconds: float, memory: int = MEMORY, **details: object) -> list[Message]:
        return run_worker(self.worker, seconds=seconds, memory=memory, task=task, **self.address(), **details)

    def fit(self, sql: str) -> str:
        """The query with its literals as they are stored. Raises if a column would give it a wrong answer."""
        return sql

    def stored_texts(self) -> StoredTexts:
        """The same object while the data stays the same."""
        return _stored_texts(self, self.catalog(), self.data_version() or object())


DatabaseSource: TypeAlias = Database | str | os.PathLike[str]
CatalogSource: TypeAlias = Catalog | DatabaseSource | Mapping[str, Any]


@functools.lru_cache(maxsize=8)
def _stored_texts(database: Database, catalog: Catalog, version: object) -> StoredTexts:
    """`version` only keys the cache. A database that has none gets a key that equals no other."""
    columns = {
        table.name: [column for column in table.columns if not column.hidden]
        for table in catalog.tables
        if table.kind != "view" and not table.internal
    }
    wanted = [
        (catalog.quote_table(name), [(quote_identifier(column.name), column.type) for column in own])
        for name, own in columns.items()
    ]
    *messages, _ = database.request("sample", seconds=_SAMPLE_SECONDS, tables=wanted)
    values, whole = dict[tuple[str, str], list[str]](), set[str]()
    for (name, own), (_, (found, is_whole)) in zip(
        columns.items(), messages, strict=False
    ):  # time may run out
        values |= {(name, column.name): texts for column, texts in zip(own, found, strict=True)}
        whole |= {name} if is_whole else set()
    return StoredTexts(values, frozenset(whole))
