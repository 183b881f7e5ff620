"""Reads Parquet files, and pandas, Polars and Arrow tables."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from sayso.messages import describe_error
from sayso.tables.cells import cell_text
from sayso.tables.header import name_columns
from sayso.tables.table import ArrowOrigin, Row, Table, TableError

_BATCH = 1024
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


def library_of(frame: object) -> str:
    """Which library's table this is, found without importing any."""
    for kind in type(frame).__mro__:
        library = kind.__module__.partition(".")[0]
        if library in ("pandas", "polars", "pyarrow") and kind.__name__ in _FRAME_CLASSES:
            return library
    raise TableError(
        f"A {type(frame).__name__} is not a table.", "Give a path, or a pandas, Polars or Arrow table."
    )


def read_frame(frame: Any, limit: int | None) -> Table:
    library = library_of(frame)
    if library == "pandas":
        arrays = [_from_pandas(series) for _, series in frame.items()]
        data = pa.Table.from_arrays(arrays, names=[str(name) for name in frame.columns])
    else:
        data = frame.to_arrow() if library == "polars" else pa.table(frame)
    return _table("the table", data.schema, lambda: iter(data.to_batches(_BATCH)), data.num_rows, limit)


def _from_pandas(series: Any) -> Any:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):  # a column of mixed objects
        texts = (None if gap else cell_text(cell) for cell, gap in zip(series, series.isna(), strict=True))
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
    return f"{scalar.value} {kind.unit}" if pa.types.is_duration(kind) else scalar.cast(pa.string()).as_py()
