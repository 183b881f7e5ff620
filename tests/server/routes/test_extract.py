import json

import pytest
from playwright.sync_api import expect

from tests.extract.orders import SCHEMA, STATE, VALUES, WISHES
from tests.extract.reciting import obj, reciting, text
from tests.server.serving import serving
from tests.server.test_page import box, browser, shown, visit  # noqa: F401


@pytest.fixture(scope="module")
def orders(tiny_folder):
    with serving(reciting(tiny_folder, WISHES)) as client:
        yield client


def test_extract_gives_the_whole_extraction(orders):
    body = orders.post("/extract", json={"state": STATE, "schema": SCHEMA}).json()
    assert (body["values"], body["overruled"], body["fallback"]) == (VALUES, ["order.paid"], None)
    assert body["answers"]["order.paid"]["probabilities"] == pytest.approx({"false": 0.6, "true": 0.4})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"schema": SCHEMA, "examples": [{"state": "a", "gold": {"nmae": "a"}}]}, "Did you mean 'name'"),
        ({"schema": obj(a=text(pattern="(colour"))}, "colour"),
        ({"schema": "pyproject.toml"}, "files are not read here"),
        ({}, "only a fitted model"),
    ],
)
def test_a_fault_is_a_400_that_names_it(orders, body, message):
    response = orders.post("/extract", json={"state": STATE, **body})
    assert (response.status_code, message in response.json()["error"]["message"]) == (400, True)


def test_an_incomplete_result_says_so(orders):
    body = orders.post("/extract", json={"state": "Ann", "schema": SCHEMA}).json()
    assert (body["complete"], body["values"]["name"]) == (False, "Ann")
    assert "no number in the text" in body["answers"]["order.total"]["reason"]


def test_a_fitted_model_uses_its_fit(server):
    answers = server.post("/extract", json={"state": STATE, "model": "mine"}).json()["answers"]
    assert (answers["refund"]["calibrated"], answers["team"]["calibrated"]) == (True, False)


def test_the_page_shows_the_values_the_span_and_the_rule(visit, orders):  # noqa: F811
    page = visit(orders, "/#extract")
    page.set_viewport_size({"width": 340, "height": 700})
    box(page, "State").fill(STATE)
    box(page, "Schema").fill(json.dumps(SCHEMA))
    page.get_by_role("button", name="Extract").click()
    expect(shown(page, "mark")).to_have_text(["Ann", "12.5"])
    assert json.loads(shown(page, "pre.values").inner_text()) == VALUES
    expect(shown(page, ".card:has-text('changed by a rule') h2")).to_have_text(["order.paid"])
    expect(shown(page, ".card:has-text('absent') h2")).to_have_text(["phone"])
    expect(shown(page, ".card .chosen .label")).to_have_text(["true", "true", "late"])
    expect(shown(page, ".card b")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
