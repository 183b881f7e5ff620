"""Rules that no mask can follow alone."""

import uuid
from decimal import Decimal
from enum import Enum
from pathlib import Path

import pydantic
import pytest

import sayso
from sayso.generate.json_schema import output_schema, schema_text
from tests.scripted import START, writing

Colour = Enum("Colour", {"RED": "red", "BLUE": "blue"})
ID = "c9bf9e57-1685-4c89-bafb-ff5af830be8a"
EMAIL = {"type": "string", "format": "email", "pattern": r"^(?!admin)[a-z0-9.]+@[a-z0-9.]+$"}
CODE = r"^\b[A-Z]{2}-\d{4}\b$"


def generated(folder, text, **rule):
    return writing(folder, text).generate(START, **rule)


@pytest.mark.parametrize(
    ("kind", "text", "parsed"),
    [
        (set[str], '["a", "b", "a"]', {"a", "b"}),
        (dict[Colour, int], '{"blue": 1}', {Colour.BLUE: 1}),
        (dict[int, bool], '{"7": true}', {7: True}),
        (dict[uuid.UUID, bool], f'{{"{ID}": true}}', {uuid.UUID(ID): True}),
        (Decimal, "19.99", Decimal("19.99")),
        (pydantic.UUID4, f'"{ID}"', uuid.UUID(ID)),
        (Path, '"a/b"', Path("a/b")),
        (EMAIL, '"ann@b.org"', "ann@b.org"),
        ({"type": "string", "pattern": CODE}, '"KL-2041"', "KL-2041"),
        ({"type": "string", "pattern": r"\bcat\b"}, '"a cat."', "a cat."),
    ],
)
def test_it_is_honoured(tiny_folder, kind, text, parsed):
    assert generated(tiny_folder, text, json_schema=kind).parsed == parsed


def test_a_regex_may_have_word_boundaries(tiny_folder):
    assert generated(tiny_folder, "KL-2041", regex=CODE).text == "KL-2041"
    with pytest.raises(sayso.SaysoError, match="No token"):
        generated(tiny_folder, "ab", regex=r"a\bb")


def test_what_does_not_validate_is_never_complete(tiny_folder, tiny_model):
    schema = {"type": "array", "items": EMAIL}
    with pytest.raises(sayso.SchemaError, match=r"'admin@b\.org' at /0.*'pattern'"):
        writing(tiny_folder, '["admin@b.org"]').generate(START, json_schema=schema)
    for rule, text, valid in (
        (EMAIL, b'"admin@b.org"', False),
        (EMAIL, b'"a@b.org"', True),
        (set[int], b"[1, 1]", False),
    ):
        constraint = tiny_model.vocabulary.constraint(json_schema=rule)
        assert constraint.take(text) and constraint.can_end() == valid


def test_a_deep_output_of_a_recursive_union_is_checked_once():
    variants = [{"properties": {"op": {"const": op}, "of": {"$ref": "#"}}} for op in "abc"]
    output = output_schema(schema_text({"type": "object", "anyOf": variants}))
    text = '{"op": "c", "of": ' * 40 + "%s" + "}" * 40
    assert output.fault(text % "{}") is None
    assert output.fault(text % "1") is not None
