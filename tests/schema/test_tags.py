import enum
import pickle
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from sayso import Option, Tags, YesNo
from sayso.extract.form import Form, read_either, read_form
from sayso.schema import Schema, read_schema, to_json, to_json_schema, to_yaml
from tests.schema.refusals import refusal

ASKED = "Which topics come up?"
TOPICS = Schema({"topics": Tags(ASKED, ["price", "delivery"])})
ARRAY = {"type": "array", "description": ASKED, "items": {"enum": ["price", "delivery"]}}


class Topic(enum.Enum):
    PRICE = "price"
    DELIVERY = "delivery"


class Listed(BaseModel):
    topics: list[Literal["price", "delivery"]] = Field(description=ASKED)


class InSet(BaseModel):
    topics: set[Topic] = Field(description=ASKED)


@pytest.mark.parametrize(
    "source",
    [
        {"topics": Tags(ASKED, Topic)},
        {"topics": {"type": "tags", "instructions": ASKED, "options": ["price", "delivery"]}},
        {"topics": {"type": "list", "description": ASKED, "options": {"price": None, "delivery": None}}},
        {"type": "object", "properties": {"topics": ARRAY}, "required": ["topics"]},
        Listed,
        InSet,
    ],
)
def test_every_notation_gives_the_same_tags(source):
    assert read_schema(source) == read_either(source) == TOPICS
    assert read_form(source).questions == dict(TOPICS.questions)


def test_a_python_type_is_enough():
    assert read_schema({"topics": list[Topic]}) == Schema({"topics": Tags("Topics", ["price", "delivery"])})


def test_each_option_is_a_question_that_does_not_mention_the_others():
    schema = Schema(
        {"late": YesNo("Late?"), "topics": Tags("Topics", {"lost_bag": "never arrived", 7: None})}
    )
    assert dict(schema.questions) == {
        "late": YesNo("Late?"),
        'topics["lost_bag"]': YesNo('Topics. Does "lost bag" apply?', yes="never arrived"),
        "topics[7]": YesNo('Topics. Does "7" apply?'),
    }
    assert schema.questions.with_tags(schema.tags) == schema == pickle.loads(pickle.dumps(schema))
    partial = Schema({"topics[7]": schema.questions["topics[7]"]})
    assert partial.with_tags(schema.tags) == partial


def test_tags_are_written_and_read_back(tmp_path):
    schema = Schema({"topics": Tags(ASKED, [Option(1, "money", label="price"), Option("a: b")])})
    (tmp_path / "schema.yaml").write_text(to_yaml(schema))
    assert read_schema(tmp_path / "schema.yaml") == read_schema(to_json(schema)) == schema
    assert to_json(TOPICS)["schema_format"] == 2
    assert read_schema(to_json_schema(TOPICS)) == TOPICS


def test_an_array_that_may_be_absent_is_still_extracted():
    assert isinstance(read_either({"type": "object", "properties": {"topics": ARRAY}}), Form)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ({"t": Tags("?", [])}, "Field 't': it has no options"),
        ({"t": Tags("?", "price")}, "must be a list"),
        ({"t": Tags("?", ["a", "a"])}, "twice"),
        ({"t": Tags("?", range(1001))}, "counting one for each tag"),
        ({"t": Tags("?", [1]), "t[1]": YesNo("?")}, "both go by this name"),
        ({"properties": {"t": ARRAY | {"maxItems": 1}}}, "'maxItems' cannot be honoured when deciding"),
        ({"properties": {"t": ARRAY | {"uniqueItems": False}}}, "may repeat"),
        ({"properties": {"t": ARRAY | {"items": {"type": "boolean"}}}}, "may repeat"),
        ({"properties": {"t": ARRAY | {"items": {"type": "string"}}}}, "cannot be decided"),
    ],
)
def test_faulty_tags_are_refused(source, said):
    assert said in refusal(source)
