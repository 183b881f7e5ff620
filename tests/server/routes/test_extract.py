import pytest

from tests.extract.orders import SCHEMA, STATE, VALUES, WISHES
from tests.extract.reciting import obj, reciting, text
from tests.server.serving import serving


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
        ({"schema": "a: text\n" + "#" * 100_000}, "over 100,000 characters"),
        (
            {"schema": '{"properties": {\n"a": {"type": "date"}}}'},
            "line 2: Field 'a': At #/properties/a/type: 'date' is",
        ),
        ({}, "only a fitted model"),
    ],
)
def test_a_fault_is_a_400_that_names_it(orders, body, message):
    response = orders.post("/extract", json={"state": STATE, **body})
    assert (response.status_code, message in response.json()["error"]["message"]) == (400, True)


def test_a_scale_comes_with_its_order(server):
    schema = "anger: {type: score, levels: [low, high]}\nn: {type: choice, options: [2, 1], ordered: true}"
    answers = server.post("/extract", json={"state": STATE, "schema": schema}).json()["answers"]
    assert (answers["anger"]["levels"], answers["n"]["order"]) == (["low", "high"], ["2", "1"])


def test_an_incomplete_result_says_so(orders):
    body = orders.post("/extract", json={"state": "Ann", "schema": SCHEMA}).json()
    assert (body["complete"], body["values"]["name"]) == (False, "Ann")
    assert "no number in the text" in body["answers"]["order.total"]["reason"]


def test_a_fitted_model_uses_its_fit(server):
    answers = server.post("/extract", json={"state": STATE, "model": "mine"}).json()["answers"]
    assert (answers["refund"]["calibrated"], answers["team"]["calibrated"]) == (True, False)
