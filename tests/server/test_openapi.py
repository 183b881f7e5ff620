"""The OpenAPI document describes what the server really answers."""

import json

import jsonschema
import pytest

from tests.server.serving import QUESTIONS, STATE

MESSAGES = [{"role": "user", "content": STATE}]
FORM = {
    "type": "object",
    "properties": {"codes": {"type": "array", "items": {"type": "string", "maxLength": 3}, "maxItems": 1}},
}
TOOL = {"name": "ping"}
CHAT = {"messages": MESSAGES, "max_tokens": 3, "logprobs": True, "top_logprobs": 1}
CHAT_CALL = {
    "messages": MESSAGES,
    "tools": [{"type": "function", "function": TOOL}],
    "tool_choice": "required",
}
RESPONSE = {"input": STATE, "max_output_tokens": 3, "top_logprobs": 1}
RESPONSE_CALL = {"input": STATE, "tools": [TOOL | {"type": "function"}], "tool_choice": "required"}
LISTED = [
    {"type": "predicate", "instructions": "Refund?"},
    {"type": "choice", "instructions": "Team?", "choices": [{"value": "a"}, {"value": True}]},
    {"type": "score", "instructions": "Anger?", "levels": [{"label": "low"}, {"label": "high"}]},
]
ASK = {"question": "All orders?", "beams": 1}
STREAMED = {
    "/v1/chat/completions": [CHAT, CHAT_CALL],
    "/v1/responses": [RESPONSE, RESPONSE_CALL],
    "/ask": [ASK],
}
REQUESTS = {
    **{path: [*bodies, *(b | {"stream": True} for b in bodies), {}] for path, bodies in STREAMED.items()},
    "/v1/systemone": [{"state": STATE, "questions": QUESTIONS, "truncate": True}, {}],
    "/v1/decisions": [{"input": STATE, "questions": LISTED}],
    "/decide": [{"state": STATE, "schema": QUESTIONS | {"topics": {"type": "tags", "options": ["a", "b"]}}}],
    "/extract": [{"state": STATE, "schema": FORM | {"required": ["codes"]}}],
    "/compare": [{"state": STATE, "schema": QUESTIONS, "max_tokens": 2}],
    "/sql/check": [{"prefixes": ["SELECT nope FROM orders;"]}],
    **{path: [None] for path in ("/v1/models", "/v1/models/{name}", "/health")},
}


def closed(schema):
    """With every key that it does not list forbidden."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    return {k: closed(v) for k, v in schema.items()} | (
        {"additionalProperties": False} if "properties" in schema else {}
    )


@pytest.fixture(scope="module")
def document(server):
    return closed(server.get("/openapi.json").json())


def test_every_route_is_tried(document):
    assert document["paths"].keys() - {"/metrics"} == REQUESTS.keys()


@pytest.mark.parametrize("path", REQUESTS)
def test_responses_fit_their_types_and_have_no_other_key(request, document, path):
    server = request.getfixturevalue("sql_server" if path == "/ask" else "server")
    (operation,) = document["paths"][path].values()
    for body in REQUESTS[path]:
        response = server.get(path.format(name="triage")) if body is None else server.post(path, json=body)
        assert response.status_code == 200 or body == {}, response.text
        kind = response.headers["content-type"].partition(";")[0]
        schema = operation["responses"]["4XX" if body == {} else "200"]["content"][kind]["schema"]
        lines = [line[6:] for line in response.text.splitlines() if line.startswith("data: {")]
        validator = jsonschema.Draft202012Validator(schema | {"components": document["components"]})
        assert not validator.is_valid({"unlisted": 1})
        for each in lines or [response.text]:
            validator.validate(json.loads(each))
