import re
import sys

import pytest

import sayso
from sayso.label.summary import LabelSummary
from sayso.sql.execute import QueryResult
from tests.learn.tickets import SCHEMA, tickets


def test_a_decision_has_a_row_for_each_field(tiny_model):
    decision = tiny_model.decide("late", SCHEMA | {"<b>": sayso.Tags("Which?", ["a", 1])})
    frame = decision.to_pandas()
    assert dict(zip(frame["field"], frame["value"], strict=True)) == decision.values
    assert decision.to_polars()["probability"].to_list() == [decision[name].probability for name in decision]
    assert "<td>&lt;b&gt;</td>" in decision._repr_html_()


def test_many_decisions_have_a_row_for_each_state(tiny_model):
    frame = tiny_model.decide_many(["late", "lost"], SCHEMA).to_pandas()
    assert list(frame["urgent"]) == [
        tiny_model.decide(text, SCHEMA)["urgent"].value for text in ("late", "lost")
    ]
    assert list(tiny_model.decide_many([], SCHEMA).to_polars().columns) == list(frame.columns)


def test_an_evaluation_and_a_fit_have_their_figures(tiny_model):
    found, summary = tiny_model.evaluate(tickets(4), SCHEMA), tiny_model.fit(tickets(4), SCHEMA).fit_summary
    assert list(found.to_pandas()["accuracy"]) == [found[name].accuracy for name in SCHEMA]
    assert summary.to_polars()["labels"].to_list() == [4, 4, 4]


def test_a_query_result_keeps_its_cells_and_says_what_is_not_shown():
    result = QueryResult(["n", "n"], [(i, "<i>" if i else 1234.5678) for i in range(150)], "rows")
    assert result.to_pandas().shape == result.to_polars().shape == (150, 2)
    page = result._repr_html_()
    assert page.count("<tr>") == 101 and "<i>" not in page
    assert all(text in page for text in ("1234.5678", "first 100 of 150", "limit of rows"))


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(sayso.SaysoError, match="pip install polars"):
        QueryResult([], []).to_polars()


def test_the_chart_of_a_run_keeps_abstentions_apart():
    summary = LabelSummary(
        {"team": {"<b>": 7, "x": 3}}, {"team": 4}, [], 10, guesses={"team": {"<b>": 3, "x": 1}}
    )
    charted = re.findall(r'"auto">(.*)\n.*\n.*?>(\d+)<', summary.to_html())
    assert charted == [("&lt;b&gt;", "4"), ("x", "2"), ("(abstained)", "4")]
    assert list(summary.to_pandas()["share"]) == [0.4, 0.2, 0.4]
