"""The states in a data frame, a column, an array or a file. No library is imported to recognise its objects."""

import datetime
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from sayso.errors import SaysoError
from sayso.messages import show, show_all

_FRAMES = ("DataFrame", "Table", "RecordBatch", "RecordBatchReader")
_COLUMNS = ("Series", "Index", "ExtensionArray", "Array", "ChunkedArray")


def each_state(source: Any, method: str = "decide", item: str = "state") -> Iterator[Any]:
    """One for each row, lazily: its only cell, or an object of several. A missing cell is an empty text."""
    if library := _library(source, _FRAMES):
        names, rows = _frame_rows(source, library)
        if not names or len(set(names)) < len(names):
            raise SaysoError(f"The table's columns are [{show_all(names)}].", "Give one or more, each once.")
        return (_row(names, cells) for cells in rows)
    if isinstance(source, np.ndarray) and source.ndim:
        if names := source.dtype.names:
            return (_row(names, row.tolist()) for row in source)
        if source.ndim == 2 and source.shape[1] > 1:
            return (list(map(_cell, row)) for row in source)
        return map(_cell, source[:, 0] if source.ndim == 2 and source.shape[1] else source)
    if isinstance(source, str | bytes | Mapping | np.ndarray) or not isinstance(source, Iterable):
        raise SaysoError(
            f"{method}_many takes a list or other iterable of {item}s, a data frame or a column.",
            f"For one {item}, use {method}.",
        )
    if _library(source, _COLUMNS):
        return map(_cell, source)
    if hasattr(source, "readline"):
        return _lines(source)
    if hasattr(source, "column_names"):  # a Hugging Face dataset, whose rows are dicts
        return (_row(list(row), list(row.values())) if isinstance(row, Mapping) else row for row in source)
    return map(_listed, source)


def single_state(state: Any) -> Any:
    """What a frame's row, or a frame or column of one row, stands for. Any other state is returned as it is."""
    if _library(state, ["Scalar"]):
        return _cell(state)
    # A pandas row is a Series indexed by the columns' names. A column's index is numbers, or has a name.
    series = _library(state, ["Series"]) == "pandas" and len(state) and state.index.name is None
    if series and all(isinstance(name, str) for name in state.index):
        return _row(list(state.index), list(state))
    if not _library(state, _FRAMES + _COLUMNS):
        return state
    rows = each_state(state)
    if (first := next(rows, None)) is None or next(rows, None) is not None:
        raise SaysoError(
            f"This {type(state).__name__} has {'no' if first is None else 'several'} rows, and a state is one row.",
            "For each row's answers, use decide_many or label.",
        )
    return first


def is_missing(value: Any) -> bool:
    """Whether it is None, NaN, or pandas' NA or NaT."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _library(value: Any, classes: Sequence[str]) -> str | None:
    """The library whose class of one of these names the value has."""
    for kind in type(value).__mro__:
        library = kind.__module__.partition(".")[0]
        if kind.__name__ in classes and library in ("pandas", "polars", "pyarrow"):
            return library
    return None


def _frame_rows(frame: Any, library: str) -> tuple[list[str], Iterable[Sequence[Any]]]:
    if library == "pandas":
        return list(map(str, frame.columns)), frame.itertuples(index=False, name=None)
    if library == "polars":
        return frame.columns, frame.iter_rows()
    batches = frame if _library(frame, ["RecordBatchReader"]) else [frame]
    return frame.schema.names, (row for batch in batches for row in zip(*batch.columns, strict=True))


def _row(names: Sequence[str], cells: Sequence[Any]) -> Any:
    return _cell(cells[0]) if len(cells) == 1 else dict(zip(names, map(_cell, cells), strict=True))


def _listed(state: Any) -> Any:
    """An item of a list, which may have come from `tolist` or `to_dict`. There None stays JSON's null."""
    if isinstance(state, dict):
        return {key: None if value is None else _cell(value) for key, value in state.items()}
    return None if state is None else _cell(state)


def _cell(cell: Any) -> Any:
    if isinstance(cell, str | int | list | dict):
        return cell
    if _library(cell, ["Scalar"]):
        cell = cell.as_py()
    elif _library(cell, ["Series"]) == "polars":  # a cell of a column of lists
        cell = cell.to_list()
    elif isinstance(cell, np.generic):
        cell = (cell.astype("datetime64[us]") if isinstance(cell, np.datetime64) else cell).item()
    if is_missing(cell):
        return ""
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta | Decimal | UUID):
        from sayso.tables.cells import cell_text  # as `label` spells them; its package is slow to import

        return cell_text(cell)
    return cell


def _lines(file: Any) -> Iterator[Any]:
    """A text file has a state on each line, and a JSONL file a JSON value."""
    name = getattr(file, "name", None)
    suffix = PurePath(name).suffix.lower() if isinstance(name, str) else ""
    if not hasattr(file, "encoding") or suffix in (".csv", ".tsv", ".json"):
        raise SaysoError(
            "An open file must be in text mode, with a state on each line.",
            "For a table, give its path to label.",
        )

    def state(number: int, line: str) -> Any:
        text = line.removeprefix("\ufeff").rstrip("\r\n")
        try:
            return json.loads(text) if suffix in (".jsonl", ".ndjson") and text.strip() else text
        except (ValueError, RecursionError):
            raise SaysoError(f"Line {number} of {show(name)} is not JSON.", "Correct it.") from None

    return (state(number, line) for number, line in enumerate(file, 1))
