import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from sayso import Choice, ContextError, Model, SaysoError
from sayso.decide.fit_folder import read_fit
from sayso.jobs import Jobs
from tests.learn.tickets import SCHEMA, tickets


def test_figures_agree_with_deciding_row_by_row(tiny_model):
    rows = tickets(20)
    del rows[0]["gold"]["team"]
    evaluation = tiny_model.evaluate(iter([*rows, rows[1]]), SCHEMA)
    for name in SCHEMA:
        labelled = [row for row in [*rows, rows[1]] if name in row["gold"]]
        pairs = [(tiny_model.decide(row["state"], SCHEMA)[name], row["gold"][name]) for row in labelled]
        wrong = sorted((answer.probability for answer, gold in pairs if answer.value != gold), reverse=True)
        found = evaluation[name]
        assert (found.rows, found.calibrated) == (len(pairs), False)
        assert found.accuracy == pytest.approx(1 - len(wrong) / len(pairs))
        assert [mistake.probability for mistake in found.mistakes] == pytest.approx(wrong[:10], abs=1e-4)
    assert evaluation["anger"].mean_error == pytest.approx(sum(abs(a.value - g) for a, g in pairs) / 21)
    assert evaluation["team"].mean_error is None
    assert json.loads(json.dumps(evaluation.to_dict(), allow_nan=False))["fields"]["team"]["rows"] == 20


def test_rows_with_their_own_questions(tiny_model):
    rows = [
        {"state": "a", "questions": {"q": Choice("Which?", [only])}, "gold": {"q": only}}
        for only in ("x", "y", True)
    ]
    assert tiny_model.evaluate(rows)["q"].accuracy == 1
    with pytest.raises(SaysoError, match="one question at row 1 and another at row 2"):
        tiny_model.fit(rows)


def test_a_long_state_is_named_or_cut_on_request(tiny_model):
    rows = [*tickets(1), {"state": "x y " * tiny_model.runtime.info.context, "gold": {"urgent": True}}]
    with pytest.raises(ContextError, match="Row 2: The state has"):
        tiny_model.evaluate([rows[0], rows[1] | {"state": "7 " * 250_000}], SCHEMA)
    assert "longer than the context: 1, such as row 2" in tiny_model.fit(rows, SCHEMA).fit_summary.notes[-1]
    with pytest.raises(ContextError, match="every state is longer"):
        tiny_model.fit(rows[1:], SCHEMA)
    assert "cut to fit the context: 1." in tiny_model.evaluate(rows, SCHEMA, truncate=True).notes[-1]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("options", [2, 30])
def test_the_report_stands_alone_and_keeps_text_as_text(tiny_model, options):
    markup = '"><img src=x onerror=f()>{{ 7*7 }}'
    values = [f"{i}{markup}" for i in range(options)]
    rows = [{"state": markup, "gold": {markup: value}} for value in values]
    page = Page(tiny_model.evaluate(rows, {markup: Choice("Which?", values)}).to_html())
    assert page.tags.count("svg") == 2
    assert not {"img", "script", "link"} & set(page.tags)
    assert not {"src", "onerror"} & page.attributes
    assert all(text in page.text for text in (values[1], "Reliability", "Confusion", "against coverage"))


def test_the_rows_that_a_fit_saw_are_left_out(tiny_model, tmp_path):
    rows, others = tickets(14), tickets(4, seed=1)
    fitted = tiny_model.fit(rows, SCHEMA)
    fitted.save(tmp_path)
    assert not any(rows[0]["state"].encode() in path.read_bytes() for path in tmp_path.iterdir())
    loaded = Model(Jobs(tiny_model.jobs.engine, read_fit(tmp_path)))
    retyped = [row | {"state": f" {row['state'].swapcase()}"} for row in rows]
    found = loaded.evaluate(retyped + others)
    assert (found.rows, found.seen, found["team"].accuracy) == (
        4,
        14,
        fitted.evaluate(others)["team"].accuracy,
    )
    nothing = loaded.evaluate(rows)
    assert nothing.to_dict()["fields"]["team"]["accuracy"] is None
    assert "Left out 14 rows" in nothing.to_html()
    assert loaded.evaluate(rows, calibrated=False)["team"].rows == 14
    released = Model(Jobs(tiny_model.jobs.engine, replace(fitted.jobs.fit, seen=None)))
    assert "does not know which texts it saw" in released.evaluate(rows[:1]).notes[0]
