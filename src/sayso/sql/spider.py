"""Reading an entry of a Spider-style tables.json."""

from collections.abc import Mapping
from typing import Any

from sayso.errors import SchemaError
from sayso.sql.definitions import ColumnDef, ForeignKey, Table
from sayso.sql.lexer import fold


def spider_tables(entry: Mapping[str, Any]) -> tuple[Table, ...]:
    try:
        return _read(entry)
    except (KeyError, TypeError, ValueError) as error:
        detail = f"it lacks or misnumbers {error}" if isinstance(error, KeyError) else str(error)
        raise SchemaError(
            f"This is not an entry of a Spider-style tables.json: {detail}.",
            "Give one entry, with table_names_original, and column_names_original as [table number, name] pairs.",
        ) from None


def _read(entry: Mapping[str, Any]) -> tuple[Table, ...]:
    names = dict(enumerate(_texts(entry["table_names_original"])))
    pairs = entry["column_names_original"]
    titles = _texts([title for _, title in pairs])
    types = _texts(entry.get("column_types", [""] * len(pairs)))
    if len(types) != len(pairs):
        raise ValueError(f"it has {len(pairs)} columns and {len(types)} column types")
    owners = {number: names[owner] for number, (owner, _) in enumerate(pairs) if owner != -1}  # -1 is `*`
    columns: dict[str, list[ColumnDef]] = {name: [] for name in names.values()}
    primary: dict[str, list[str]] = {name: [] for name in columns}
    foreign: dict[str, list[ForeignKey]] = {name: [] for name in columns}
    for number, owner in owners.items():
        columns[owner].append(ColumnDef(titles[number], types[number].upper()))
    for key in entry.get("primary_keys", ()):
        for number in key if isinstance(key, list | tuple) else [key]:
            primary[owners[number]].append(titles[number])
    for source, target in entry.get("foreign_keys", ()):
        owner, other = owners[source], owners[target]
        foreign[owner].append(ForeignKey((titles[source],), other, (titles[target],)))
    return tuple(
        Table(
            name,
            tuple(columns[name]),
            tuple(primary[name]),
            tuple(dict.fromkeys(foreign[name])),
            internal=fold(name).startswith("sqlite_"),
        )
        for name in names.values()
    )


def _texts(values: object) -> list[str]:
    if not isinstance(values, list | tuple) or not all(isinstance(v, str) and "\0" not in v for v in values):
        raise TypeError("names and types must be lists of text")
    "".join(values).encode()  # a lone surrogate is a ValueError
    return list(values)
