"""Reads Parquet files, and data in memory."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from contextlib import contextmanager, suppress
from io import IOBase
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from sayso.messages import describe_error, show
from sayso.tables.cells import cell_text
from sayso.tables.header import name_columns
from sayso.tables.table import ArrowOrigin, Row, Table, TableError

_BATCH = 1024
_TEXT = "text"  # the name of a column that has none
_FRAME_CLASSES = ("DataFrame", "Table", "RecordBatch")


def read_parquet(path: Path, name: str, limit: int | None) -> Table:
    import pyarrow.parquet as pq

    @contextmanager
    def opened() -> Iterator[Any]:
        try:
            # Small buffered reads keep memory flat even when the file is a single row group.
            with path.open("rb") as stream:
                yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 16)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise TableError(
                f"{name} is not a sound Parquet file ({describe_error(error)}).", "Export or copy it again."
            ) from None

    def batches() -> Iterator[Any]:
        with opened() as file:
            for group in range(file.num_row_groups):
                yield from file.iter_batches(_BATCH, row_groups=[group], use_threads=False)

    with opened() as file:
        return _table(name, file.schema_arrow, batches, file.metadata.num_rows, limit)


def _library_class(value: object, *names: str) -> str | None:
    """Which library's class of one of these names the value has, found without importing any."""
    for kind in type(value).__mro__:
        library = kind.__module__.partition(".")[0]
        if library in ("pandas", "polars", "pyarrow", "numpy") and kind.__name__ in names:
            return library
    return None


def library_of(frame: object) -> str:
    if library := _library_class(frame, *_FRAME_CLASSES):
        return library
    raise TableError(
        f"A {type(frame).__name__} is not a table.",
        "Give a path, a pandas, Polars or Arrow table or column, or a list of texts or dicts.",
    )


def as_frame(source: Any) -> Any:
    """The pandas, Polars or Arrow table that stands for a table, a column, an array, a list or a dict of lists."""
    if _library_class(source, "Series"):
        return source.to_frame(_TEXT if source.name in (None, "") else source.name)
    if _library_class(source, "Array", "ChunkedArray"):
        structs = pa.types.is_struct(source.type)
        return pa.Table.from_struct_array(source) if structs else pa.table({_TEXT: source})
    if isinstance(source, Mapping) and all(map(_is_column, source.values())):
        return _from_columns({str(name): _listed(cells) for name, cells in source.items()})
    if not _is_column(source):
        library_of(source)
        return source
    names, items = getattr(getattr(source, "dtype", None), "names", None), _listed(source)
    if items and all(isinstance(item, Mapping) for item in items):
        keys = dict.fromkeys(key for item in items for key in item)
        return _from_columns({str(key): [item.get(key) for item in items] for key in keys})
    if items and all(isinstance(item, list | tuple) for item in items):
        if len({len(item) for item in items}) > 1:
            raise TableError("The rows differ in length.", "Give each the same cells, or give dicts.")
        names = names or getattr(items[0], "_fields", [f"column_{i + 1}" for i in range(len(items[0]))])
        return _from_columns(dict(zip(names, map(list, zip(*items, strict=True)), strict=True)))
    if odd := [item for item in items if isinstance(item, Mapping | list | tuple | os.PathLike)]:
        raise TableError(f"The list holds {show(odd[0])}.", "Give only texts, or only dicts.")
    return _from_columns({_TEXT: items})


def _is_column(value: Any) -> bool:
    if _library_class(value, "ndarray", "Index", "ExtensionArray", "Series", "Array", "ChunkedArray"):
        return getattr(value, "ndim", 1) in (1, 2)
    return isinstance(value, Sequence | Iterator | ValuesView) and not isinstance(value, str | bytes | IOBase)


def _listed(column: Any) -> list[Any]:
    if hasattr(column, "to_pylist"):
        return list(column.to_pylist())
    return list(column.tolist() if hasattr(column, "tolist") else column)


def _from_columns(columns: dict[str, list[Any]]) -> Any:
    if len({len(cells) for cells in columns.values()}) > 1:
        raise TableError("The columns differ in length.", "Give each a cell for every row.")
    return pa.table({name: _from_python(cells) for name, cells in columns.items()})


def read_frame(source: Any, limit: int | None) -> Table:
    frame = as_frame(source)
    library = library_of(frame)
    if library == "pandas":
        arrays = [_from_python(series) for _, series in frame.items()]
        data = pa.Table.from_arrays(arrays, names=[str(name) for name in frame.columns])
    else:
        data = frame.to_arrow() if library == "polars" else pa.table(frame)
    return _table("the table", data.schema, lambda: iter(data.to_batches(_BATCH)), data.num_rows, limit)


def _from_python(cells: Any) -> Any:
    """A list or a pandas column as an Arrow array. One of mixed objects becomes text."""
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        gaps = (
            cells.isna()
            if hasattr(cells, "isna")
            else [isinstance(c, float) and math.isnan(c) for c in cells]
        )
        texts = (
            None if gap or cell is None else cell_text(cell) for cell, gap in zip(cells, gaps, strict=True)
        )
        return pa.array([text and text.encode(errors="backslashreplace") for text in texts], pa.string())


def _table(
    name: str, schema: Any, batches: Callable[[], Iterator[Any]], count: int, limit: int | None
) -> Table:
    if not schema.names:
        raise TableError(f"{name} has no columns.", "Give a table with at least one.")

    def rows() -> Iterator[Row]:
        start = 1
        for batch in batches():
            try:
                columns = [_values(column) for column in batch.columns]
            except (pa.ArrowException, ValueError, OverflowError) as error:
                raise TableError(
                    f"{name}, rows {start} to {start + len(batch) - 1}: a value cannot be read "
                    f"({describe_error(error)}).",
                    "Export the table again with that column as text.",
                ) from None
            for position, cells in enumerate(zip(*columns, strict=True)):
                yield Row(start + position, cells, ArrowOrigin(batch, position))
            start += len(batch)

    columns, notes = name_columns(schema.names, name)
    return Table(
        name,
        columns,
        lambda: islice(rows(), limit),
        count if limit is None else min(count, limit),
        tuple(notes),
        headings=tuple(schema.names),
        arrow_schema=schema,
    )


def _values(array: Any) -> list[Any]:
    """Python values that are the same with or without pandas, which Arrow would use for nanoseconds."""
    if pa.types.is_float32(array.type):  # 0.1 would widen to 0.10000000149
        array = array.cast(pa.string()).cast(pa.float64())
    with suppress(pa.ArrowInvalid, OverflowError, ValueError):
        if getattr(array.type, "unit", None) == "ns":
            return list(array.cast(_microseconds(array.type)).to_pylist())
        if "[ns" not in str(array.type):
            return list(array.to_pylist())
    return [_value(scalar) for scalar in array]


def _microseconds(kind: Any) -> Any:
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")


def _value(scalar: Any) -> Any:
    """A date or time that Python cannot hold, being too fine or too far off, becomes text."""
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if pa.types.is_dictionary(kind):
        return _value(scalar.value)
    if pa.types.is_struct(kind):
        return {key: _value(inner) for key, inner in scalar.items()}
    if isinstance(scalar, pa.ListScalar):
        return [_value(inner) for inner in scalar.values]
    if not pa.types.is_temporal(kind):
        return scalar.as_py()
    with suppress(pa.ArrowInvalid, OverflowError, ValueError):
        return (scalar.cast(_microseconds(kind)) if getattr(kind, "unit", None) == "ns" else scalar).as_py()
    if getattr(kind, "tz", None):  # in UTC, as Arrow's own formatting finds no time zones on Windows
        return f"{scalar.cast(pa.timestamp(kind.unit)).cast(pa.string()).as_py()}Z"
    return f"{scalar.value} {kind.unit}" if pa.types.is_duration(kind) else scalar.cast(pa.string()).as_py()
