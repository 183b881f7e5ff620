import json

import pytest

from tests.server.serving import QUESTIONS, STATE, events


@pytest.mark.parametrize("settings", [{}, {"isolate": True, "scoring": "likelihood", "temperature": 2}])
def test_decide_gives_the_full_decision(server, tiny_model, settings):
    body = server.post("/decide", json={"state": {"a": 1}, "schema": QUESTIONS, **settings}).json()
    expected = tiny_model.decide({"a": 1}, QUESTIONS, **settings).to_dict()
    assert body.keys() == {"model", *expected}
    assert body["values"] == expected["values"]
    for name, answer in expected["answers"].items():
        assert body["answers"][name]["probabilities"] == pytest.approx(answer["probabilities"], abs=1e-4)
    assert body["answers"]["anger"]["levels"] == ["calm", "annoyed", "furious"]


def test_tags_are_a_list_with_a_probability_for_each_option(server, tiny_model):
    schema = {"topics": {"type": "tags", "options": ["price", "staff"]}}
    answer = server.post("/decide", json={"state": STATE, "schema": schema}).json()["answers"]["topics"]
    expected = tiny_model.decide(STATE, schema)["topics"]
    assert (answer["value"], answer["unsure"]) == (expected.value, [])
    assert answer["probabilities"] == pytest.approx(expected.probabilities, abs=1e-4)


def test_only_a_fitted_model_needs_no_schema(server):
    def calibrated(**body):
        return server.post("/decide", json={"state": STATE, **body}).json()["answers"]["refund"]["calibrated"]

    assert calibrated(model="triage")
    assert not calibrated(model="triage", calibrated=False)
    assert server.post("/decide", json={"state": STATE}).json()["error"]["param"] == "schema"


def test_compare_streams_the_race(server, tiny_model):
    body = {"state": STATE, "schema": QUESTIONS, "max_tokens": 8}
    *seen, last = events(server.post("/compare", json=body))
    expected = tiny_model.compare(STATE, QUESTIONS, max_tokens=8).result
    assert [event["way"] for event in seen if event["type"] == "started"] == ["free", "constrained", "decide"]
    for way, end in expected.ways.items():
        assert "".join(e["text"] for e in seen if e["type"] == "text" and e["way"] == way) == end.text
    assert last["type"] == "comparison"
    assert server.post("/compare", json=body | {"schema": {}}).status_code == 400


@pytest.mark.filterwarnings("ignore:The JSON Schema keyword")
def test_a_misspelt_keyword_is_told_to_the_client(server):
    schema = {
        "type": "object",
        "properties": {"a": {"enum": ["x", "y"], "descripton": "A"}},
        "required": ["a"],
    }
    as_format = {"type": "json_schema", "json_schema": {"schema": schema}}
    chat = {"messages": [{"role": "user", "content": "a"}], "response_format": as_format, "max_tokens": 1}
    for path, body, key in [
        ("/decide", {"state": STATE, "schema": schema}, "notices"),
        ("/decide", {"state": STATE, "schema": json.dumps(schema)}, "notices"),
        ("/extract", {"state": STATE, "schema": schema}, "notes"),
        ("/v1/chat/completions", chat, "notices"),
    ]:
        (notice,) = server.post(path, json=body).json()[key]
        assert "Did you mean 'description'?" in notice
    race = server.post("/compare", json={"state": STATE, "schema": schema, "max_tokens": 1})
    assert events(race)[-1]["notices"] == [notice]
