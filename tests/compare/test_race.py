import dataclasses
import json

import pytest

import sayso
from sayso.compare.written import judge
from sayso.schema import read_schema

SCHEMA = {
    "team": sayso.Choice("Which team?", ["billing", "shipping"]),
    "refund": sayso.YesNo("Money back?"),
    "anger": sayso.Score("How angry?", ["calm", "furious"]),
}


def test_the_events_tell_what_each_way_really_did(tiny_model):
    state = "You charged me twice. " * 5
    events = list(tiny_model.compare(state, SCHEMA, max_tokens=70))
    assert json.dumps([dataclasses.asdict(event) for event in events])
    assert [e.way for e in events if e.type == "started"] == ["free", "constrained", "decide"]
    ways = events[-1].ways
    for way, end in ways.items():
        assert end.text == "".join(e.text for e in events if e.type == "text" and e.way == way)
        assert end.tokens_run > 30 and end.milliseconds > 0  # no way found the state in the cache
    assert (ways["free"].parsed, ways["free"].matches_schema) == (False, False)
    assert ways["constrained"].matches_schema and ways["decide"].matches_schema
    assert ways["decide"].forward_passes == 1 < ways["constrained"].forward_passes
    assert ways["decide"].values == tiny_model.decide(state, SCHEMA).values
    differing = {name for name in SCHEMA if ways["constrained"].values[name] != ways["decide"].values[name]}
    assert events[-1].disagreements.keys() == differing


def test_cut_json_does_not_pass(tiny_model):
    cut = tiny_model.compare("text", SCHEMA, max_tokens=4).result.ways["constrained"]
    assert (cut.cut, cut.parsed, cut.matches_schema) == (True, False, False)


@pytest.mark.parametrize(
    ("text", "parsed", "problem", "values"),
    [
        (
            '```json\n{"team": "billing", "refund": true, "anger": "furious"}\n```',
            True,
            None,
            ["billing", True, 1],
        ),
        (
            '{"team": "sales", "refund": 1, "anger": "calm"}',
            True,
            'team cannot be "sales"; refund cannot be 1',
            [0],
        ),
        ('{"refund": false, "anger": "calm", "x": 1}', True, "team is missing; x is not a field", [False, 0]),
        ("[]", True, "not an object", []),
        ("NaN", False, "not JSON: NaN is not a JSON value", []),
    ],
)
def test_judging(text, parsed, problem, values):
    verdict = judge(read_schema(SCHEMA), text)
    assert (verdict.parsed, verdict.problem, list(verdict.values.values())) == (parsed, problem, values)


@pytest.mark.parametrize(("ending", "parsed"), [("x", False), ("{}\n```\n", True)])
def test_a_model_that_loops_on_spaces_in_a_fence_is_judged(ending, parsed):
    assert judge(read_schema(SCHEMA), "```json" + " " * 100_000 + ending).parsed == parsed
