import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from sayso import ContextError, SaysoError
from sayso.decide.frames import each_state
from sayso.decide.states import state_text

TEXTS = ["You charged me twice", None, "Where is it?"]
FRAMES = [pd.DataFrame, lambda c: pd.DataFrame(c).convert_dtypes(), pl.DataFrame, pa.table, pa.record_batch]


class Dataset(list):
    column_names = ("message",)


def texts(source):
    return [state_text(state) for state in each_state(source)]


@pytest.mark.parametrize(
    "source",
    [
        *(frame({"message": TEXTS}) for frame in FRAMES),
        pa.table({"message": TEXTS}).to_reader(),
        *(pd.Series(TEXTS, index=[7, 7, 1], dtype=kind) for kind in (None, object, "string", "category")),
        pd.Series(TEXTS, dtype="string").array,
        pd.Series(TEXTS, dtype="string").tolist(),
        pl.Series(TEXTS),
        pa.array(TEXTS),
        pa.chunked_array([TEXTS]).dictionary_encode(),
        np.array(TEXTS),
        np.array([TEXTS[0], np.nan, TEXTS[2]], object)[:, None],
        Dataset({"message": text} for text in TEXTS),
        io.StringIO("\ufeffYou charged me twice\r\n\r\nWhere is it?\r\n"),
    ],
    ids=lambda source: type(source).__name__,
)
def test_a_column_has_a_state_in_each_row(source):
    assert texts(source) == ["You charged me twice", "", "Where is it?"]


@pytest.mark.parametrize("frame", FRAMES)
def test_several_columns_make_an_object(frame):
    columns = {"body": ["a", None], "n": [1, 2], "on": [datetime.date(2025, 3, 1), None], "tags": [["x"], []]}
    assert texts(frame(columns)) == [
        'body: a\nn: 1\non: 2025-03-01\ntags: ["x"]',
        "body: \nn: 2\non: \ntags: []",
    ]


def test_a_frames_records_and_values_may_have_gaps():
    frame = pd.DataFrame({"a": ["x", "y"], "b": [1.5, None]})
    assert texts(frame.to_dict("records")) == ["a: x\nb: 1.5", "a: y\nb: "]
    assert texts(frame.to_numpy()) == ['["x", 1.5]', '["y", ""]']


def test_a_jsonl_file_has_a_value_on_each_line(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text('{"a": "\\u00e9"}\n"b"\n')
    with path.open() as file:
        assert texts(file) == ["a: é", "b"]
    with path.rename(tmp_path / "rows.csv").open() as file, pytest.raises(SaysoError, match="path to label"):
        texts(file)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        *((source, "For one state, use decide") for source in ("a", {"a": ["b"]}, 3, np.array("a"))),
        (pd.DataFrame([["a", "b"]], columns=["x", "x"]), "each once"),
        (io.BytesIO(b"a"), "text mode"),
    ],
)
def test_what_holds_no_rows_is_refused(source, message):
    with pytest.raises(SaysoError, match=message):
        each_state(source)


def test_one_row_is_one_state():
    frame = pd.DataFrame(
        {"subject": ["Hi", "Bye"], "body": ["a", None]}, index=pd.Index(["x", "y"], name="id")
    )
    for row in (
        frame.iloc[1],
        frame.loc["y"],
        frame.tail(1),
        pl.DataFrame({"subject": ["Bye"], "body": [None]}),
    ):
        assert state_text(row) == "subject: Bye\nbody: "
    for cell in (frame[["body"]].iloc[0], frame["body"].head(1), pa.array(["a"])[0]):
        assert state_text(cell) == "a"
    for rows in (frame, frame["body"], pd.Series(["a", "b"]), pl.Series(["a", "b"]), frame.head(0)):
        with pytest.raises(SaysoError, match="use decide_many"):
            state_text(rows)


class Unvisited(list):
    def __iter__(self):
        raise AssertionError("its items were visited")


def test_a_state_of_too_many_values_is_refused_unread():
    doubled = [0]
    for _ in range(30):
        doubled = [doubled, doubled]
    many = Unvisited([[]] * 1_300_000)
    for state in (many, {"a": [many]}, doubled, dict.fromkeys(range(100_001)), np.zeros((1000, 1000))):
        with pytest.raises(ContextError, match="more than 100,000 values"):
            state_text(state)
