"""A keyword means the same when deciding, generating and extracting."""

import json

import pytest

import sayso
from sayso.extract.form import read_form
from sayso.schema import read_schema
from sayso.schema.jsonschema.validation import is_valid
from sayso.schema.read import schema_notices

VALUES = [None, "a", "b", 1, 2, 3]
LETTER = {"enum": ["a"]}


@pytest.fixture(scope="module")
def vocabulary(tiny_folder):
    return sayso.Vocabulary.of(tiny_folder)


def document(field, **beside):
    return {"type": "object", "properties": {"x": field}, "required": ["x"], **beside}


def generates(vocabulary, schema, value):
    constraint = vocabulary.constraint(json_schema=schema)
    return constraint.take(json.dumps(value).encode()) and constraint.can_end()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("schema", "allowed"),
    [
        (
            document(
                LETTER | {"example": "a", "format": "url", "contentEncoding": "7bit"},
                id="x",
                self={"vendor": "y"},
            ),
            ["a"],
        ),
        (document({"type": "string", "enum": ["a"], "nullable": True}), [None, "a"]),
        (document(LETTER | {"type": "STRING"}, type="OBJECT"), ["a"]),
        (document({"type": "int", "minimum": 1, "maximum": 2}), [1, 2]),
        (document(LETTER | {"nullable": False}), ["a"]),
        (document({"type": "integer", "minimum": 1, "maximum": 3, "exclusiveMaximum": True}), [1, 2]),
        (document({"type": "integer", "minimum": 1, "maximum": 3, "exclusiveMinimum": False}), [1, 2, 3]),
        (document(LETTER, propertyNames={"type": "string"}), ["a"]),
        (document({"$ref": "#name"}, definitions={"A": LETTER | {"$anchor": "name"}}), ["a"]),
        (document({"$ref": "#/components/A", "nullable": True}, components={"A": LETTER}), [None, "a"]),
        (document({"$ref": "a.json"}, definitions={"A": LETTER | {"$id": "a.json"}}), ["a"]),
        (document({"$ref": "#/definitions/A"}, definitions={"A": LETTER}, **{"$id": "urn:x"}), ["a"]),
        (
            document(
                {"$id": "inner", "allOf": [{"$ref": "#/definitions/A"}], "definitions": {"A": LETTER}},
                definitions={"A": {"enum": ["b"]}},
            ),
            ["a"],
        ),
    ],
)
def test_all_three_allow_the_same_values(vocabulary, schema, allowed):
    assert {option.value for option in read_schema(schema)["x"].options} == set(allowed)
    assert [value for value in VALUES if is_valid({"x": value}, read_form(schema).schema)] == allowed
    assert [value for value in VALUES if generates(vocabulary, schema, {"x": value})] == allowed


@pytest.mark.parametrize(
    ("typo", "meant"), [("maxlength", "maxLength"), ("min_items", "minItems"), ("requried", "required")]
)
def test_a_misspelled_keyword_is_warned_of(vocabulary, typo, meant):
    for read in (read_schema, read_form, lambda schema: vocabulary.constraint(json_schema=schema)):
        with pytest.warns(UserWarning, match=f"'{typo}' is unknown.*Did you mean '{meant}'"):
            read(document(LETTER | {typo: 3}))
    (notice,) = schema_notices(document(LETTER | {typo: 3}))
    assert meant in notice
    assert schema_notices({typo: {"type": "boolean"}}) == []


@pytest.mark.parametrize("keyword", ["ge", "$dynamicRef"])
def test_a_rule_that_cannot_be_honoured_is_never_ignored(vocabulary, keyword):
    for read in (read_schema, read_form, lambda schema: vocabulary.constraint(json_schema=schema)):
        with pytest.raises(sayso.SchemaError) as raised:
            read(document(LETTER | {keyword: 3}))
        assert f"'{keyword}'" in raised.value.cause


def test_a_map_with_listed_keys_is_generated_with_only_those(vocabulary):
    keys = {
        "propertyNames": {"$ref": "#/$defs/Key"},
        "$defs": {"Key": {"enum": ["a", "b"], "type": "string"}},
    }
    schema = {"type": "object", "additionalProperties": {"type": "integer"}, **keys}
    assert [generates(vocabulary, schema, v) for v in ({"b": 1}, {"c": 1}, {"a": "x"})] == [
        True,
        False,
        False,
    ]
