"""Opening DuckDB so that a query can read the user's tables and nothing else. It runs in the worker."""

import contextlib
import glob
import os
from collections.abc import Iterator
from typing import Any

import duckdb

from sayso.sql.lexer import fold, quote_string

_MEMORY_PER_THREAD = 64 << 20
_CLOSED = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "temp_directory": "",  # so a sort counts as memory, and cannot fill the disk
}


def quote(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def connect(path: str, memory: int) -> Any:
    threads = max(1, min(os.cpu_count() or 1, memory // _MEMORY_PER_THREAD))
    config = _CLOSED | {"memory_limit": f"{memory}B", "threads": threads, "async_threads": threads}
    return duckdb.connect(path, read_only=path != ":memory:", config=config)


def lock(connection: Any, files: list[str]) -> None:
    """From here on it can open only `files`, and no statement can undo that."""
    connection.execute("SET allowed_paths = ?", [files])
    connection.execute("""SET enable_progress_bar = false; SET python_enable_replacements = false;
        SET errors_as_json = true; SET enable_external_access = false; SET lock_configuration = true""")


@contextlib.contextmanager
def opened(request: dict[str, Any], notices: list[str] | None = None) -> Iterator[Any]:
    with contextlib.closing(connect(request.get("path", ":memory:"), request["memory"])) as connection:
        files: list[str] = []
        for name, pieces in _parquet_tables(connection, request.get("parquet", [])).items():
            own, cells = [file for piece in pieces for file in piece["files"]], "*"
            if len(pieces) > 1 or pieces[0]["shows_file"]:
                if _columns(connection, pieces).isdisjoint(("file", "filename")):
                    cells += f", substr(filename, {len(pieces[0]['folder']) + 2}) AS file"
                if notices is not None:
                    notices.append(f"Read {len(own):,} Parquet files as the one table {name!r}.")
            connection.execute(f"CREATE VIEW {quote(name)} AS SELECT {cells} FROM {_scan(pieces)}")
            files += [*own, *map(glob.escape, own)]
        lock(connection, files)
        connection.execute("BEGIN TRANSACTION READ ONLY")
        yield connection


def _scan(pieces: list[Any]) -> str:
    listed = ", ".join(quote_string(glob.escape(file)) for piece in pieces for file in piece["files"])
    return (
        f"read_parquet([{listed}], union_by_name = true, hive_partitioning = {pieces[0]['is_partitioned']})"
    )


def _columns(connection: Any, pieces: list[Any]) -> set[str]:
    return {fold(row[0]) for row in connection.execute(f"DESCRIBE FROM {_scan(pieces)}").fetchall()}


def _parquet_tables(connection: Any, pieces: list[Any]) -> dict[str, list[Any]]:
    """The pieces of a family are one table if one of them has all the others' columns.

    Files that share only a folder must have the same columns, since `id, name` is part of many a table.
    """
    families: dict[str, list[Any]] = {}
    for piece in pieces:
        families.setdefault(piece["family"], []).append(piece)
    apart, joint = [], []
    for key, family in families.items():
        columns = [_columns(connection, [piece]) for piece in family] if len(family) > 1 else []
        full = columns.count(set().union(*columns))
        if full and (full == len(family) or not key.endswith("/")):
            joint.append((family[0]["joint_name"], family))
        else:
            apart += [(piece["name"], [piece]) for piece in family]
    tables: dict[str, list[Any]] = {}
    for name, own in (*apart, *joint):
        while fold(name) in map(fold, tables):
            name += "_all"
        tables[name] = own
    return tables


def empty_copy(schema: dict[str, Any], memory: int) -> Any:
    """Every table and view as a table with no rows."""
    connection = connect(":memory:", memory)
    (name,) = schema["words"]["databases"]
    if fold(name) != "memory":
        connection.execute(f"ATTACH ':memory:' AS {quote(name)}; USE {quote(name)}; DETACH memory")
    lock(connection, [])
    for own, labels in schema["enums"]:
        connection.execute(f"CREATE TYPE {quote(own)} AS ENUM ({', '.join(map(quote_string, labels))})")
    types = {kind: kind for table in schema["tables"] for _, kind, _ in table["columns"]}
    for kind in types:
        try:
            connection.execute(f"DESCRIBE SELECT CAST(NULL AS {kind})").fetchall()
        except duckdb.Error:  # it is the user's own, or an extension's
            types[kind] = "VARIANT"
    for table in schema["tables"]:
        if columns := ", ".join(f"{quote(column)} {types[kind]}" for column, kind, _ in table["columns"]):
            connection.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(name, table['schema'])}")
            connection.execute(f"CREATE TABLE {quote(name, table['schema'], table['name'])} ({columns})")
    return connection
