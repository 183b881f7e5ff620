import contextlib
import datetime
import enum
import itertools
from collections.abc import Callable
from typing import Annotated, Literal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, create_model

from sayso.errors import SchemaError
from sayso.schema import Choice, Schema, YesNo, read_schema
from tests.schema.refusals import refusal, values


class Sentiment(enum.Enum):
    """How the review speaks of it."""

    GOOD = "good"
    BAD = "bad"


class Floor(enum.IntEnum):
    """Which floor?"""

    GROUND = 0
    TOP = 9


class Review(BaseModel):
    team: Literal["billing", "sales"] = Field(description="Which team?")
    food: Sentiment
    service: Sentiment | None = None
    floor: Floor
    stars: int = Field(ge=1, le=5)
    guests: Annotated[int, Field(gt=0, lt=3)] | None = Field(title="Party size")
    wants_refund: bool = False
    returning: bool | None = Field(alias="is returning")
    kind: Literal["review"]


def one(node, **root):
    return {"type": "object", "properties": {"team": node}, **root}


def test_a_pydantic_model_and_its_json_schema_read_alike():
    expected = {
        "team": Choice("Which team?", ["billing", "sales"]),
        "food": Choice("Food: How the review speaks of it.", ["good", "bad"]),
        "service": Choice("Service: How the review speaks of it.", ["good", "bad", None]),
        "floor": Choice("Which floor?", Floor),
        "stars": Choice("Stars", [1, 2, 3, 4, 5], ordered=True),
        "guests": Choice("Party size", [1, 2, None]),
        "wants_refund": YesNo("Wants Refund"),
        "is returning": Choice("Is Returning", [False, True, None]),
        "kind": Choice("Kind", ["review"]),
    }
    assert read_schema(Review) == Schema(expected)
    unnamed = {"floor": Choice("Which floor?", [0, 9])}  # pydantic's own export has no names
    assert read_schema(Review.model_json_schema()) == Schema(expected | unnamed)


def test_every_decision_validates_against_the_model():
    schema = read_schema(Review)
    for picked in itertools.product(*(question.options for question in schema.values())):
        decided = {name: option.value for name, option in zip(schema, picked, strict=True)}
        assert Review.model_validate(decided).model_dump(mode="json", by_alias=True) == decided


@pytest.mark.parametrize(
    "kind",
    [
        str,
        int,
        float,
        str | None,
        list[bool],
        dict,
        datetime.date,
        Review,
        Callable[[], int],
        Literal["a"] | str,
    ],
)
def test_an_open_pydantic_field_is_refused_by_name(kind):
    assert refusal(create_model("Open", fine=(bool, ...), note=(kind, ...))).startswith("Field 'note': ")


def test_other_pydantic_mistakes():
    class Node(BaseModel):
        parent: "Node | None"

    class Unfinished(BaseModel):
        part: "Missing"  # noqa: F821

    assert refusal(Node).startswith("Field 'parent': ")
    assert "Unfinished" in refusal(Unfinished)
    assert "class Review itself" in refusal(Review.model_construct())


@pytest.mark.parametrize(
    ("node", "question"),
    [
        ({"enum": ["a", True, None], "x-note": 1, "default": "a"}, Choice("Team", ["a", True, None])),
        ({"const": "a", "enum": ["a"], "title": "Who?"}, Choice("Who?", ["a"])),
        (
            {"oneOf": [{"const": "a", "description": "first"}, {"const": "b", "title": "second"}]},
            Choice("Team", {"a": "first", "b": "second"}),
        ),
        ({"anyOf": [{"const": True, "description": "y"}, {"const": False}]}, YesNo("Team", yes="y")),
        ({"anyOf": [{"enum": ["a", "b"]}, {"enum": ["b", "c"]}]}, Choice("Team", ["a", "b", "c"])),
        ({"type": ["boolean", "null"]}, Choice("Team", [False, True, None])),
        ({"type": "string", "enum": ["a"], "nullable": True}, Choice("Team", ["a", None])),
        ({"allOf": [{"$ref": "#/$defs/a~1b%20c"}], "maximum": 2}, Choice("Team", [1, 2], ordered=True)),
        ({"type": "integer", "minimum": 0, "maximum": 100}, Choice("Team", range(101), ordered=True)),
    ],
)
def test_a_property_becomes_the_question(node, question):
    definitions = {"$defs": {"a/b c": {"type": "integer", "minimum": 1, "title": "Count"}}}
    assert read_schema(one(node, **definitions))["team"] == question


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ({}, "any value"),
        (True, "no options"),
        ({"type": "string"}, "open string"),
        ({"type": "flag"}, "not a JSON Schema type"),
        ({"type": "integer", "minimum": 0}, "both a minimum and a maximum"),
        ({"type": "integer", "minimum": 0, "maximum": 101}, "more than 101"),
        ({"type": "integer", "minimum": 0, "maximum": 10**30}, "more than 101"),
        ({"type": "integer", "minimum": 0, "maximum": float("nan")}, "finite"),
        ({"type": "integer", "minimum": 3, "maximum": 2}, "no integer"),
        ({"enum": []}, "no options"),
        ({"enum": ["a", "a"]}, "twice"),
        ({"anyOf": [{"const": "a"}, {"const": "a"}]}, "twice"),
        ({"oneOf": [{"type": "boolean"}, {"const": True}]}, "twice"),
        ({"enum": "ab"}, "must be a list"),
        ({"enum": [{"a": 1}]}, "must be text"),
        ({"enum": list(range(10_001))}, "10,000"),
        ({"type": "string", "enum": ["a", 1]}, "1 breaks its own 'type'"),
        ({"enum": ["a", "b"], "not": {"const": "a"}}, "'not'"),
        ({"enum": ["a"], "pattern": "b"}, "'pattern'"),
        ({"type": "boolean", "if": {}, "then": {}}, "'if'"),
        ({"enum": ["a"], "allOf": [{}, {}]}, "'allOf'"),
        ({"enum": ["a"], "allOf": [{"enum": ["b"]}]}, "beside and behind"),
        ({"$ref": "#/$defs/Missing"}, "points to nothing"),
        ({"$ref": "other.json"}, "leaves this schema"),
        ({"$ref": "#/properties/team"}, "contains itself"),
        ({"anyOf": [{"$ref": "#/properties/team"}] * 2}, "contains itself"),
    ],
)
def test_a_fault_names_its_field(node, cause):
    message = refusal(one(node))
    assert message.startswith("Field 'team': ")
    assert cause in message


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (one({"type": "boolean"}, dependentRequired={}), "'dependentRequired'"),
        (one({"type": "boolean"}, oneOf=[]), "'oneOf'"),
        (one({"type": "boolean"}, required=["absent"]), "Field 'absent'"),
        ({"type": "string"}, "must be an object"),
        ({"type": "object", "properties": {}}, "no fields"),
        ({"$ref": "#"}, "contains itself"),
    ],
)
def test_a_fault_at_the_top(document, cause):
    assert cause in refusal(document)


def test_references_cannot_multiply_the_work():
    levels = {f"L{i}": {"anyOf": [{"$ref": f"#/$defs/L{i + 1}"} for _ in range(9)]} for i in range(14)}
    laughs = one({"$ref": "#/$defs/L0"}, **{"$defs": {**levels, "L14": {"enum": ["a", "b"]}}})
    assert values(read_schema(laughs)["team"]) == "['a', 'b']"
    fields = {f"f{i}": {"$ref": "#/$defs/Big"} for i in range(1_000)}
    assert "repeat more than" in refusal(
        {"properties": fields, "$defs": {"Big": {"enum": list(range(10_000))}}}
    )


UNIVERSE = [None, True, False, "", "a", "abc", 2.5, *range(-6, -1), *range(2, 7), -1, 0, 1]
BOUND = st.sampled_from([-4, -1.5, 0, 2, 2.5, 5])
LOW_AND_HIGH = st.fixed_dictionaries(
    {"minimum": BOUND, "maximum": BOUND},
    optional={"exclusiveMinimum": BOUND, "exclusiveMaximum": BOUND, "multipleOf": st.integers(1, 3)},
)
LEAF = st.one_of(
    st.builds(
        lambda bounds, kind: {**bounds, "type": kind},
        LOW_AND_HIGH,
        st.sampled_from(["integer", ["integer", "null"]]),
    ),
    st.fixed_dictionaries(
        {"enum": st.lists(st.sampled_from(UNIVERSE), min_size=1, max_size=3)},
        optional={"type": st.sampled_from(["string", "number"]), "maxLength": st.just(1), "minimum": BOUND},
    ),
    st.sampled_from([{"type": "boolean"}, {"type": "null"}, {"const": "a"}]),
)
NODE = LEAF | st.dictionaries(
    st.sampled_from(["anyOf", "oneOf", "allOf"]),
    st.lists(LEAF, min_size=1, max_size=3),
    min_size=1,
    max_size=1,
)


def test_the_options_are_exactly_what_a_validator_accepts():
    read = []

    @settings(derandomize=True, database=None, deadline=None, max_examples=300)
    @given(NODE)
    def check(node):
        with contextlib.suppress(SchemaError):
            found = {repr(option.value) for option in read_schema(one(node))["team"].options}
            validator = jsonschema.Draft202012Validator(node)
            assert found == {repr(value) for value in UNIVERSE if validator.is_valid(value)}
            read.append(node)

    check()
    assert len(read) > 60
