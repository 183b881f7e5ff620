import json
import pickle

import pandas
import polars
import pyarrow
import pytest

import sayso
from sayso import Extracted
from sayso.extract.results import Span
from sayso.label.plan import LabelPlan
from sayso.label.run import LabelRun
from tests.label.labels import read_back, text_file

LINE = {"type": "object", "properties": {"name": {"type": "string"}, "price": {"type": ["number", "null"]}}}
SCHEMA = {
    "type": "object",
    "properties": {"lines": {"type": "array", "items": LINE}, "paid": {"type": "boolean"}},
    "required": ["lines", "paid"],
}
TEXTS = ["lamp desk", "-", " ", "sofa"]
EXPECTED = [("lamp desk", 1, "lamp", 0), ("lamp desk", 2, "desk", 5), ("-", None, None, None)]
EXPECTED += [(" ", None, None, None), ("sofa", 1, "sofa", 0)]


def answers(text):
    """Each word is an item."""
    parts = {}
    for word in filter(str.isalpha, text.split()):
        name = Extracted("open", word, probability=0.75, spans=(Span(at := text.index(word), at + 4),))
        parts[len(parts)] = Extracted("open", {"name": word, "price": 2}, parts={"name": name})
    lines = Extracted("open", [part.value for part in parts.values()], parts=parts)
    return {"lines": lines, "paid": Extracted("closed", True, probability=0.5)}


def labelling(source, **keywords):
    plan = LabelPlan(SCHEMA, items="lines")
    run = LabelRun(plan, source, column="text", **keywords)
    return run, lambda states: [plan.cells(answers(state), 0) for state in states]


@pytest.mark.parametrize("frame", [pandas.DataFrame, polars.DataFrame, pyarrow.table])
def test_each_item_gets_a_row_and_a_text_with_none_keeps_its_own(frame):
    run, decide = labelling(frame({"text": TEXTS}))
    rows = pyarrow.table(run.to_frame(decide)).to_pylist()
    assert [(r["text"], r["lines_number"], r["lines.name"], r["lines.name_start"]) for r in rows] == EXPECTED
    assert (rows[1]["lines.price"], rows[1]["lines.name_probability"], rows[1]["paid"]) == (2.0, 0.75, True)
    assert (run.summary.rows, run.summary.written) == (4, 5)


def test_items_stay_with_their_file_in_a_folder(tmp_path):
    (source := tmp_path / "in").mkdir()
    text_file(source / "a.csv", TEXTS[:2]), text_file(source / "b.csv", TEXTS[3:])
    run, decide = labelling(source, output=tmp_path / "out")
    with run.journal() as journal:
        run.begin(journal, {})
        run.write(journal, decide)
    names = [[row["lines.name"] for row in read_back(tmp_path / "out" / name)] for name in ("a.csv", "b.csv")]
    assert names == [["lamp", "desk", ""], ["sofa"]]


def test_a_ray_worker_gets_the_same_plan_and_sends_its_items_back_as_json():
    plan = LabelPlan(SCHEMA, items="lines")
    sent = json.dumps(pickle.loads(pickle.dumps(plan)).cells(answers("lamp desk"), 0))
    assert [row[:2] for row in plan.rows(json.loads(sent))] == [[1, "lamp"], [2, "desk"]]


def test_only_a_list_has_items(tiny_model):
    with pytest.raises(sayso.SaysoError, match=r"no list 'paid'.*Choose from 'lines'"):
        tiny_model.label(TEXTS, SCHEMA, items="paid")


@pytest.mark.parametrize("item", [{"$ref": "#/$defs/Line"}, {"anyOf": [LINE, {"type": "null"}]}])
def test_an_item_has_its_columns_however_its_type_is_written(item):
    lines = {"type": "array", "items": item}
    plan = LabelPlan(
        SCHEMA
        | {
            "properties": SCHEMA["properties"] | {"lines": lines},
            "$defs": {"Line": LINE | {"description": "A line"}},
        },
        items="lines",
    )
    assert plan.columns == LabelPlan(SCHEMA, items="lines").columns
    assert plan.items.rows(Extracted("open", [None])) == [[1, *[None] * 8]]
