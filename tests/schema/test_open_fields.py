import pytest

from sayso import Choice, SchemaError
from sayso.extract.form import read_either, read_form, stored
from sayso.schema import Schema, read_schema

CLOSED = """\
anger: {type: score, instructions: "How angry?", levels: {calm: , furious: shouting}}
stars: {type: choice, instructions: "Stars?", options: [1, 2, 3], ordered: true}
paid: {type: boolean, instructions: "Paid?", criteria: {true: in full}}
topics: {type: tags, instructions: "Topics?", options: {price: money, delivery: }}
"""
OPEN = """\
shop: text
day: {type: date, instructions: When was it bought?, optional: yes}
summary: {type: Text, verbatim: false}
people: {type: list}
amounts: {type: list, of: number}
items:
  type: list
  fields:
    name: text
    count: integer
"""


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "schema.yaml").write_text(text)
        return tmp_path / "schema.yaml"

    return save


def test_open_fields_become_a_json_schema(saved):
    def record(**fields):
        return {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}

    text = {"type": "string"}
    assert stored(read_either(saved(OPEN))) == record(
        shop=text,
        day={"type": ["string", "null"], "format": "date", "description": "When was it bought?"},
        summary={"type": "string", "x-verbatim": False},
        people={"type": "array", "items": text},
        amounts={"type": "array", "items": {"type": "number"}},
        items={"type": "array", "items": record(name=text, count={"type": "integer"})},
    )


def test_closed_fields_ask_the_same_beside_open_ones(saved):
    alone = read_schema(saved(CLOSED)).questions
    beside = read_form(stored(read_form(saved(CLOSED + OPEN)))).questions
    assert {name: beside[name] for name in alone} == dict(alone)


def test_a_list_of_those_words_is_still_a_choice(saved):
    assert read_either(saved("kind: [text, date]")) == Schema({"kind": Choice("Kind", ["text", "date"])})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a: text\nb: {type: number, verbatim: true}", "line 2: Field 'b': the key 'verbatim' is unknown"),
        ("a: {type: text, options: [x]}", "the type 'text' takes no options"),
        ("a: {type: date, optional: maybe}", "'optional' is true or false"),
        ("a: {type: list, of: text, fields: {b: text}}", "both 'of' and 'fields'"),
        ("a: {type: object}", "Field 'a': its fields are"),
        ("a: {type: list, fields: {b: {type: nmber}}}", "Did you mean 'number'"),
        ("a: text\nb: [x, x]", "line 2: Field 'b': it has the option 'x' twice"),
    ],
)
def test_faults_name_their_field(saved, text, said):
    with pytest.raises(SchemaError) as caught:
        read_form(saved(text))
    assert said in str(caught.value)


def test_deciding_points_to_extract(saved):
    with pytest.raises(SchemaError, match=r"line 1: Field 'shop'.*use extract"):
        read_schema(saved(OPEN))
