from typing import Literal

import pytest

from sayso.schema import Choice, Option, Schema, Score, YesNo, read_schema
from tests.schema.refusals import refusal

NOUL = {"type": "noul", "instructions": "Is it?"}


@pytest.mark.parametrize(
    ("given", "question"),
    [
        (NOUL, YesNo("Is it?")),
        *((given, YesNo("Wants refund")) for given in (bool, "bool", [True, False])),
        *(({"type": name}, YesNo("Wants refund")) for name in ("bool", "Boolean", "yes/no", bool)),
        *(
            (given, Choice("Wants refund", ["a", "b"]))
            for given in (["a", "b"], {"b", "a"}, Literal["a", "b"])
        ),
        (Literal["a"] | None, Choice("Wants refund", ["a", None])),
        (range(1, 4), Choice("Wants refund", [1, 2, 3], ordered=True)),
        ({"type": "Choice", "options": [1, 2], "ordered": "yes"}, Choice("", [1, 2], ordered=True)),
        ({"type": "choice", "options": [1, 2], "ordered": "No"}, Choice("", [1, 2])),
        ({"type": "noul", "criteria": {"true": "spam", "false": None}}, YesNo("", yes="spam")),
        ({**NOUL, "criteria": {True: "y", "no": "n"}}, YesNo("Is it?", yes="y", no="n")),
        ({"type": "choice", "criteria": {"a": None, "b": "bee"}}, Choice("", {"a": None, "b": "bee"})),
        (
            {"type": "choice", "instructions": {"ask": "在线?"}, "criteria": {"a": ["x", 1]}},
            Choice('{"ask": "在线?"}', {"a": '["x", 1]'}),
        ),
        ({"type": "score", "criteria": ["low", {"label": "x"}]}, Score("", ["low", '{"label": "x"}'])),
        ({"type": "enum", "description": "Which?", "choices": ["a", 1]}, Choice("Which?", ["a", 1])),
        ({"type": "enum", "choices": ["a"]}, Choice("Wants refund", ["a"])),
        ({"type": "boolean", "description": "Is it?", "choices": None}, YesNo("Is it?")),
        ({"type": "boolean", "choices": [True, False]}, YesNo("Wants refund")),
        ({"type": "predicate", "instructions": "Is it?"}, YesNo("Is it?")),
        (
            {"type": "choice", "choices": [{"value": True}, {"value": "true", "description": "d"}]},
            Choice("", [True, Option("true", "d")]),
        ),
        ({"type": "score", "levels": [{"label": "low", "description": "d"}]}, Score("", {"low": "d"})),
        ({"type": "choice", "options": [1, 2], "ordered": True}, Choice("", [1, 2], ordered=True)),
    ],
)
def test_plain_data_becomes_the_question(given, question):
    mixed = {"wants_refund": given, "other": YesNo("Other?")}
    assert read_schema(mixed) == Schema({"wants_refund": question, "other": YesNo("Other?")})


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"type": "chioce"}, "Did you mean 'choice'?"),
        ({"type": "box"}, "'box' is unknown"),
        ({"type": ["choice"]}, "is unknown"),
        ({"instructions": "?"}, "no 'type'"),
        ({"type": "string", "enum": ["a"]}, "under 'properties'"),
        ({"type": "noul"}, "asks nothing"),
        ({"type": "boolean", "question": "Why?"}, "Did you mean 'instructions'?"),
        ({**NOUL, "critera": {}}, "Did you mean 'criteria'?"),
        ({**NOUL, "criteria": {"maybe": "m"}}, "'maybe'"),
        ({**NOUL, "criteria": {"yes": "a", "true": "b"}}, "once each"),
        ({**NOUL, "choices": [0, 1]}, "no list"),
        ({**NOUL, "description": "x"}, "both"),
        ({**NOUL, "ordered": True}, "only a choice"),
        ({"type": "choice"}, "no options"),
        ({"type": "choice", "criteria": {}}, "no options"),
        ({"type": "enum", "choices": "a, b"}, "must be a list"),
        ({"type": "enum", "choices": [{"a": "b"}]}, "no 'value'"),
        ({"type": "enum", "choices": list(range(10_001))}, "10,000"),
        ({"type": "noul", "instructions": [object()]}, "neither text nor JSON"),
        (str, "not a question"),
        ({"type": "choice", "options": ["a"], "ordered": "maybe"}, "true or false"),
    ],
)
def test_a_fault_names_its_field(given, cause):
    message = refusal({"team": given})
    assert message.startswith("Field 'team': ")
    assert cause in message


@pytest.mark.parametrize("name", ["questions", "type", "properties", "$ref", "schema_format", "state"])
@pytest.mark.parametrize("question", [NOUL, YesNo("Is it?")])
def test_a_field_may_have_a_keywords_name(name, question):
    expected = Schema({name: YesNo("Is it?")})
    assert read_schema({name: question}) == expected
    assert read_schema({"questions": {name: question}, "states": ["text"]}) == expected
    assert read_schema({"properties": {name: {"type": "boolean", "description": "Is it?"}}}) == expected


def test_a_field_named_type_may_list_its_options():
    assert read_schema({"type": ["bug", "idea"]}) == Schema({"type": Choice("Type", ["bug", "idea"])})


def test_a_question_beside_the_wrapper_is_not_dropped():
    assert "Field 'stray'" in refusal({"questions": {"a": NOUL}, "stray": NOUL})


@pytest.mark.parametrize("source", [NOUL, YesNo("Is it?")])
def test_a_lone_question_needs_a_name(source):
    assert "field name" in refusal(source)


@pytest.mark.parametrize("source", [None, 3, [NOUL], b"support-triage", dict])
def test_other_objects_are_no_schema(source):
    assert "not a schema" in refusal(source)


def test_cycles_depth_and_repeats_are_refused():
    cycle = {}
    cycle["questions"] = cycle
    assert "contains itself" in refusal(cycle)

    def nested(levels, width=1):
        content = "x"
        for _ in range(levels):
            content = [content] * width
        return {"a": {"type": "noul", "instructions": content}}

    assert read_schema(nested(30))["a"].instructions == "[" * 30 + '"x"' + "]" * 30
    assert "32 levels" in refusal(nested(31))
    assert "32 levels" in refusal(nested(5_000))
    assert "repeat more than" in refusal(nested(20, width=9))
