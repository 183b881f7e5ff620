"""Writes Parquet, and adds columns to pandas, Polars and Arrow tables."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any, cast

import pyarrow as pa

from sayso.messages import describe_error
from sayso.tables.cells import INT64, Number, cell_text, fits_float
from sayso.tables.read_arrow import library_of
from sayso.tables.table import ArrowOrigin, Column, Row, Rows, Table, TableError
from sayso.tables.write_text import utf8

_GROUP_ROWS = 8192
_GROUP_CHARACTERS = 32 << 20
_TYPES = {
    "text": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "time": pa.time64("us"),
    "duration": pa.duration("us"),
}
_KINDS = {
    bool: "boolean",
    float: "number",
    date: "date",
    datetime: "datetime",
    time: "time",
    timedelta: "duration",
}
_COMMON = {  # the type that holds each mix of kinds with nothing lost
    frozenset({"integer", "long"}): "integer",
    frozenset({"long"}): "integer",
    frozenset({"integer", "number"}): "number",
    frozenset({"date", "datetime"}): "datetime",
    **{frozenset({kind}): kind for kind in _TYPES},
}


def write_parquet(path: Path, table: Table, added: Sequence[Column], rows: Rows) -> None:
    import pyarrow.parquet as pq

    if table.arrow_schema is None:
        utf8("".join(table.columns), f"The column names of {table.name}")
        kinds = _column_kinds(table)
        own = pa.schema([(name, _TYPES[kind]) for name, kind in zip(table.columns, kinds, strict=True)])
    else:
        kinds, own = [], table.arrow_schema
    schema = pa.schema([*own, *(pa.field(c.name, _TYPES[c.kind]) for c in added)], own.metadata)
    try:
        with path.open("wb") as stream, pq.ParquetWriter(stream, schema) as writer:
            for group in _groups(rows):
                own_rows = [row for row, _ in group]
                arrays = _built(table, own_rows, kinds) if kinds else _copied(own_rows)
                arrays += _added_arrays(added, [values for _, values in group])
                writer.write_table(pa.Table.from_arrays(arrays, schema=schema))
                del group, own_rows, arrays  # or they would stay while the next group fills
                pa.default_memory_pool().release_unused()
    except pa.ArrowNotImplementedError as error:
        raise TableError(
            f"Parquet cannot hold a column of {table.name} ({describe_error(error)}).", "Write JSONL."
        ) from None


def _groups(rows: Rows) -> Iterator[list[tuple[Row, Sequence[Any]]]]:
    group, size = [], 0
    for row, values in rows:
        group.append((row, values))
        size += sum(len(cell) + 8 if isinstance(cell, str | bytes | list) else 8 for cell in row.cells)
        if len(group) == _GROUP_ROWS or size > _GROUP_CHARACTERS:
            yield group
            group, size = [], 0
    if group:
        yield group


def _copied(rows: list[Row]) -> list[Any]:
    """The rows' own Arrow data, so that no type makes a trip through Python."""
    origins = [cast(ArrowOrigin, row.origin) for row in rows]
    # Neighbours in one batch are equally far from their places in `rows`, and make one slice.
    runs = groupby(enumerate(origins), lambda item: (id(item[1].batch), item[1].position - item[0]))
    slices = [first.batch.slice(first.position, 1 + len(rest)) for _, ((_, first), *rest) in runs]
    return list(pa.Table.from_batches(slices).columns)


def _column_kinds(table: Table) -> list[str]:
    if table.delimiter is not None:
        return ["text"] * len(table.columns)
    seen: list[set[str]] = [set() for _ in table.columns]
    for row in table.rows():
        for kinds, cell in zip(seen, row.cells, strict=True):
            if cell is not None:
                kinds.add(_kind(cell))
    return [_COMMON.get(frozenset(kinds), "text") for kinds in seen]


def _kind(cell: Any) -> str:
    if type(cell) is int:
        return "integer" if abs(cell) <= 2**53 else "long" if cell in INT64 else "text"
    if isinstance(cell, Number):
        return "number" if cell.text[-1].isalpha() or fits_float(cell.text) else "text"  # NaN is a number
    return _KINDS.get(type(cell), "text")


def _built(table: Table, rows: list[Row], kinds: list[str]) -> list[Any]:
    try:
        return [_array([row.cells[i] for row in rows], kind) for i, kind in enumerate(kinds)]
    except UnicodeEncodeError:
        for row in rows:
            utf8(cell_text(row.cells), table.where(row))
        raise


def _array(cells: list[Any], kind: str) -> Any:
    if kind == "text":
        cells = [None if cell is None else cell_text(cell) for cell in cells]
    elif kind == "datetime":
        cells = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]
    return pa.array(cells, _TYPES[kind])


def _added_arrays(added: Sequence[Column], values: Sequence[Sequence[Any]]) -> list[Any]:
    return [_array([row[i] for row in values], column.kind) for i, column in enumerate(added)]


def frame_names(frame: Any) -> list[str]:
    return [str(name) for name in (frame.schema.names if library_of(frame) == "pyarrow" else frame.columns)]


def frame_rows(frame: Any, positions: list[int]) -> Any:
    """These rows of a frame, where one may come several times."""
    library = library_of(frame)
    if positions == list(range(len(positions))):
        return frame.slice(0, len(positions)) if library == "pyarrow" else frame.head(len(positions))
    return frame[positions] if library == "polars" else frame.take(positions)


def extended_frame(frame: Any, added: Sequence[Column], values: Sequence[Sequence[Any]]) -> Any:
    if len(values) != len(frame):
        raise ValueError(f"{len(values)} rows of values for a table of {len(frame)}")
    library = library_of(frame)
    if library == "pandas":
        frame = frame.copy(deep=False)
    for column, array in zip(added, _added_arrays(added, values), strict=True):
        if library == "pyarrow":
            frame = frame.append_column(column.name, array)
        elif library == "polars":
            import polars

            frame = frame.with_columns(polars.Series(column.name, array))
        else:
            import pandas

            # These hold a missing value without turning the column into floats or objects.
            nullable = {pa.int64(): pandas.Int64Dtype(), pa.bool_(): pandas.BooleanDtype()}
            frame[column.name] = array.to_pandas(types_mapper=nullable.get).array
    return frame
