"""The grammars go straight to the trial, since the library's own limits would refuse them first."""

import json
from contextlib import closing

import pytest

from sayso.errors import SchemaError
from sayso.server.trial import GrammarTrial
from tests.server.serving import SHORT


def lark(text):
    return json.dumps({"grammars": [{"lark_grammar": text}]})


def chain(links, last='"a"'):
    return lark("start: r0\n" + "".join(f'r{i}: "a" r{i + 1}\n' for i in range(links)) + f"r{links}: {last}")


def references(links):
    parts = {f"d{i}": {"type": "array", "items": {"$ref": f"#/$defs/d{i + 1}"}} for i in range(links)}
    schema = {"$defs": parts | {f"d{links}": {"type": "null"}}, "$ref": "#/$defs/d0"}
    return json.dumps({"grammars": [{"json_schema": schema}]})


@pytest.fixture(scope="module")
def trial():
    with closing(GrammarTrial(5000)) as trial:
        yield trial


@pytest.mark.parametrize(
    "grammar",
    [
        pytest.param(chain(40_000), id="rules"),
        pytest.param(chain(40_000, "<[4999]>"), id="rules that name a token"),
        pytest.param(references(20_000), id="references"),
        pytest.param(lark("start: /a{999999999}/"), id="repetition"),
        pytest.param(lark("start: /[0-9]{5}((a{1000}){1000}){1000}/"), id="a stall after some text"),
    ],
)
def test_what_crashes_or_stalls_ends_only_the_child(trial, monkeypatch, grammar):
    with pytest.raises(SchemaError, match="too much time or memory"):
        trial(grammar)
    trial(chain(10))
    monkeypatch.setattr(trial, "_survives", None)  # the refusal is remembered
    with pytest.raises(SchemaError):
        trial(grammar)


def test_a_wrong_grammar_passes_and_a_killed_child_is_replaced(trial):
    trial(lark("start: ((("))
    (child,) = trial._idle
    child.kill()
    child.wait()
    trial(references(10))
    assert trial._idle[0] is not child


def test_every_route_that_compiles_is_screened(server, monkeypatch):
    monkeypatch.setattr(GrammarTrial, "_survives", lambda *_: False)
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": "^screened+$"}}}
    chat = {"messages": [{"role": "user", "content": "a"}], "stream": True}
    as_format = {"type": "json_schema", "json_schema": {"schema": schema}}
    for path, body in [
        ("/v1/chat/completions", chat | {"regex": "screened+"}),
        ("/v1/chat/completions", chat | {"grammar": 'start: "screened"+'}),
        ("/v1/chat/completions", chat | {"response_format": as_format}),
        ("/extract", {"state": "a", "schema": schema}),
        ("/compare", {"state": "a", "schema": {"screened": SHORT["questions"]["refund"]}}),
    ]:
        response = server.post(path, json=body)
        assert response.status_code == 400
        assert "too much time or memory" in response.text
