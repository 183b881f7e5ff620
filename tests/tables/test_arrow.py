import io
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sayso.tables import Column, TableError, add_columns, open_table, write_table
from tests.tables.files import cells, copied, saved

TYPED = pa.table(
    {
        "small": pa.array([1, None], pa.int8()),
        "big": pa.array([2**64 - 1, 0], pa.uint64()),
        "single": pa.array([0.1, float("inf")], pa.float32()),
        "money": pa.array([Decimal("1.10"), None], pa.decimal128(30, 2)),
        "fine": pa.array([1_000_000_001, 0], pa.timestamp("ns")),
        "zoned": pa.array([0, None], pa.timestamp("ms", "Europe/Paris")),
        "far": pa.array([4_000_000, 0], pa.date32()),
        "kind": pa.array(["a", "b"]).dictionary_encode(),
        "nested": pa.array(
            [[{"at": 1}], []], pa.list_(pa.field("element", pa.struct({"at": pa.timestamp("ns")})))
        ),
        "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int32())),
        "raw": pa.array([b"\xff", b""]),
    }
)
ADDED = [Column("team"), Column("p", "number"), Column("level", "integer"), Column("unsure", "boolean")]
VALUES = [("007", 0.5, 2, False), (None, None, None, None)]


def test_parquet_to_parquet_keeps_every_type(tmp_path):
    pq.write_table(TYPED, tmp_path / "in.parquet")
    before, table = pq.read_table(tmp_path / "in.parquet"), open_table(tmp_path / "in.parquet")
    write_table(tmp_path / "out.parquet", table, ADDED, zip(table.rows(), VALUES, strict=True))
    after = pq.read_table(tmp_path / "out.parquet")
    assert after.select(before.column_names).equals(before)
    assert after.schema.types[-4:] == [pa.string(), pa.float64(), pa.int64(), pa.bool_()]


def test_chosen_rows_in_any_order(tmp_path):
    table = open_table(pa.table({"n": range(3000)}))
    rows, picks = list(table.rows()), [2999, 5, 6, 1023, 1024, 5]
    write_table(tmp_path / "out.parquet", table, [], ((rows[i], ()) for i in picks))
    assert pq.read_table(tmp_path / "out.parquet")["n"].to_pylist() == picks


def test_arrow_types_as_json(tmp_path):
    assert copied(TYPED, tmp_path / "o.jsonl").read_text().splitlines()[0] == (
        '{"small": 1, "big": 18446744073709551615, "single": 0.1, "money": 1.10, '
        '"fine": "1970-01-01 00:00:01.000000001", "zoned": "1970-01-01 01:00:00+01:00", '
        '"far": "12921-08-18", "kind": "a", "nested": [{"at": "1970-01-01 00:00:00.000000001"}], '
        '"map": [["k", 1]], "raw": "/w=="}'
    )


def test_types_for_parquet_lose_nothing(tmp_path):
    source = saved(
        tmp_path,
        '{"i": 1, "f": 1, "mixed": 1, "long": 9007199254740993, "fine": 0.12345678901234567890}\n'
        '{"i": null, "f": 2.5, "mixed": "x", "long": 0.5, "fine": 1.0}\n',
        "t.jsonl",
    )
    assert pq.read_table(copied(source, tmp_path / "o.parquet")).to_pydict() == {
        "i": [1, None],
        "f": [1.0, 2.5],
        "mixed": ["1", "x"],
        "long": ["9007199254740993", "0.5"],
        "fine": ["0.12345678901234567890", "1.0"],
    }


@pytest.mark.parametrize("make", [pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame])
def test_tables_in_memory(make):
    frame = make({"text": ["a", None], "at": [datetime(2024, 1, 2), None]})
    right = [("text", "at"), ("a", datetime(2024, 1, 2)), (None, None)]
    extended = add_columns(frame, ADDED, VALUES)
    assert type(extended) is type(frame)
    assert cells(frame) == right
    assert cells(extended)[1:] == [(*row, *values) for row, values in zip(right[1:], VALUES, strict=True)]
    with pytest.raises(TableError, match="prefix="):
        add_columns(frame, [Column("Text")], [["x"], ["y"]])


def test_pandas_index_and_mixed_columns():
    frame = pd.DataFrame({0: [1, "x", None]}, index=[7, 7, 2])
    assert cells(frame) == [("0",), ("1",), ("x",), (None,)]
    extended = add_columns(frame, [Column("n", "integer")], [[1], [2], [3]])
    assert list(extended["n"].items()) == [(7, 1), (7, 2), (2, 3)]


def test_what_is_no_table(tmp_path):
    with pytest.raises(TableError, match="not a table"):
        open_table(42)
    with pytest.raises(TableError, match="not a sound Parquet"):
        open_table(saved(tmp_path, "PAR1 cut short", "t.parquet"))
    with pytest.raises(TableError, match="does not exist"):
        open_table(tmp_path / "none.csv")
    with pytest.raises(TableError, match="a folder of tables"):
        open_table(tmp_path)


@pytest.mark.parametrize(
    "make",
    [
        list,
        tuple,
        iter,
        pd.Series,
        pd.Index,
        pl.Series,
        np.array,
        pa.array,
        lambda texts: pa.chunked_array([texts]),
        lambda texts: {"text": texts},
        lambda texts: [{"text": text} for text in texts],
        lambda texts: pa.array([{"text": text} for text in texts]),
        lambda texts: np.array([(text,) for text in texts], [("text", "U4")]),
    ],
)
def test_a_column_in_memory_is_a_table(make):
    assert cells(make(["007", "é"])) == [("text",), ("007",), ("é",)]
    assert cells(add_columns(make(["007", "é"]), [Column("n", "integer")], [[1], [2]]))[2] == ("é", 2)


def test_names_gaps_and_rows_in_memory():
    assert cells(pd.Series(["a", None], name="message")) == [("message",), ("a",), (None,)]
    assert cells(["a", 1, None, float("nan")])[1:] == [("a",), ("1",), (None,), (None,)]
    assert cells([{"a": "x"}, {"b": 1}]) == [("a", "b"), ("x", None), (None, 1)]
    assert cells(np.array([["a", "b"]])) == [("column_1", "column_2"), ("a", "b")]
    assert add_columns(pd.Series(["a"], index=[7]), [Column("n")], [["x"]]).loc[7, "n"] == "x"


@pytest.mark.parametrize(
    "source",
    [
        {"a", "b"},
        b"a,b",
        3,
        {"text": "hi"},
        ["a", {"b": 1}],
        [[1], [1, 2]],
        {"a": [1], "b": []},
        io.StringIO("a"),
    ],
)
def test_what_has_no_clear_rows_is_refused(source):
    with pytest.raises(TableError):
        open_table(source)


def test_a_zoned_time_too_fine_for_python_is_given_in_utc():
    column = pa.array([1], pa.timestamp("ns", "Europe/Paris"))
    assert cells(column)[1] == ("1970-01-01 00:00:00.000000001Z",)
