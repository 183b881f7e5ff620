"""Types that pydantic exports in a way of its own, and keywords that are easily overlooked."""

import datetime
import enum
import ipaddress
import json
import pathlib
import uuid
from decimal import Decimal
from typing import Literal

import jsonschema
import pydantic
import pytest

import sayso
from sayso.extract.form import read_form
from sayso.schema.jsonschema.validation import is_valid, judge
from tests.extract.reciting import BOOLEAN, obj, reciting, text

ID = "1b98c4df-fb8f-404c-ba62-c495001ae4b9"
VERBATIM = text(**{"x-verbatim": True})


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@pytest.mark.parametrize(
    ("kind", "wish", "value"),
    [
        (pydantic.UUID4, ID, uuid.UUID(ID)),
        (pathlib.Path, "a/b", pathlib.Path("a/b")),
        (bytes, "ab", b"ab"),
        (pydantic.SecretStr, "ab", pydantic.SecretStr("ab")),
        (pydantic.IPvAnyAddress, "192.0.2.1", ipaddress.ip_address("192.0.2.1")),
        (list[dict[Colour, int]], [{"blue": 2}], [{Colour.BLUE: 2}]),
        (Decimal | None, 19.99, Decimal("19.99")),
    ],
)
def test_a_class_and_the_schema_that_it_exports_give_the_same(tiny_folder, kind, wish, value):
    model = reciting(tiny_folder, {'"v":': json.dumps(wish), '"red":': "null", '"blue":': "2"})
    schema = pydantic.create_model("One", v=(kind, ...))
    assert model.extract(f"See {wish}.", schema).instance.v == value
    assert model.extract(f"See {wish}.", schema.model_json_schema()).values == {"v": wish}


@pytest.mark.parametrize(
    ("kind", "state", "value"),
    [
        (pydantic.NaiveDatetime, "4 March 2025, 10:30", "2025-03-04T10:30:00"),
        (datetime.datetime, "4 March 2025, 10:30", "2025-03-04T10:30:00"),
        (pydantic.AwareDatetime, "4 March 2025, 10:30 CET", "2025-03-04T10:30:00+01:00"),
        (datetime.datetime | None, "4 March 2025, 10:30", "2025-03-04T10:30:00"),
        (datetime.time, "at 3 pm", "15:00:00"),
    ],
)
def test_a_time_has_a_zone_only_if_the_text_gives_one(tiny_folder, kind, state, value):
    found = reciting(tiny_folder, {}).extract(state, pydantic.create_model("One", v=(kind, ...)))
    assert found.instance.v.isoformat() == value


@pytest.mark.parametrize(
    "schema",
    [
        pydantic.create_model("One", v=(pydantic.AwareDatetime, ...)),
        obj(v={"type": "string", "format": "date-time"}),
        obj(v={"type": "array", "items": {"type": "string", "format": "time"}, "minItems": 1}),
    ],
)
def test_a_zone_that_is_needed_is_not_invented(tiny_folder, schema):
    model = reciting(tiny_folder, {})
    assert "no time zone" in model.extract("4 March 2025, 10:30", schema).failures["v"]
    assert "10:30:00+01:00" in str(model.extract("4 March 2025, 10:30 CET", schema).values)


def test_a_local_format_needs_no_zone(tiny_folder):
    schema = obj(v={"type": "string", "format": "time-local"})
    assert reciting(tiny_folder, {}).extract("at 3 pm", schema).values == {"v": "15:00:00"}


def test_a_uuid_has_its_version(tiny_folder):
    schema, other = pydantic.create_model("One", v=(pydantic.UUID5, ...)), uuid.uuid5(uuid.NAMESPACE_DNS, "a")
    assert reciting(tiny_folder, {'"v":': f'"{ID}"'}).extract(f"{ID} {other}", schema).instance.v == other


@pytest.mark.parametrize("keys", [Colour, Literal["red", "blue"]])
def test_a_map_with_listed_keys_is_split(tiny_folder, keys):
    schema = pydantic.create_model("One", v=(dict[keys, int], ...))
    found = reciting(tiny_folder, {'"red":': "null", '"blue":': "7"}).extract("7", schema)
    assert (found.values, found.fallback) == ({"v": {"blue": 7}}, None)


def test_a_multiple_of_a_cent_validates_in_decimal(tiny_folder):
    schema = obj(v={"type": "number", "multipleOf": 0.01})
    values = reciting(tiny_folder, {'"v":': "19.991"}).extract("19.991 19.99", schema).values
    assert values == {"v": 19.99}
    jsonschema.validate(*(json.loads(json.dumps(each), parse_float=Decimal) for each in (values, schema)))


@pytest.mark.parametrize(("pattern", "key"), [("^(a+)+$", "a" * 40 + "b"), (r"^\p{L}+$", "é")])
def test_keys_are_not_matched_by_pythons_engine(tiny_folder, pattern, key):
    integer = {"type": "integer"}
    schema = {"type": "object", "patternProperties": {pattern: integer}, "additionalProperties": integer}
    model = reciting(tiny_folder, {'"v":': json.dumps({key: 1}, ensure_ascii=False)})
    assert model.extract("a", obj(v=schema)).values == {"v": {key: 1}}


@pytest.mark.parametrize("others", [True, False, BOOLEAN])
def test_keys_are_judged_as_jsonschema_judges_them(others):
    schema = {"properties": {"a": {}}, "patternProperties": {"^x": text()}, "additionalProperties": others}
    for value in (3, {}, {"a": 1}, {"x1": "a"}, {"x1": 1}, {"b": True}, {"b": 1}):
        assert is_valid(value, schema) == jsonschema.Draft202012Validator(schema).is_valid(value)


@pytest.mark.parametrize(
    "schema", [{"enum": [1, "a", [1], None]}, {"const": False}, {"enum": [1, 2.0], "minimum": 2}, {}]
)
def test_options_are_judged_as_jsonschema_judges_them(schema):
    for value in (0, 1, 1.0, 2, True, False, None, "a", "1"):
        assert judge(schema)(value) == jsonschema.Draft202012Validator(schema).is_valid(value)


def test_unique_arrays_within_a_unique_array(tiny_folder):
    inner = {"type": "array", "items": text(), "uniqueItems": True}
    model = reciting(tiny_folder, {'"v":': '[["a", "a"], ["a"]]'})
    assert model.extract("a a a", obj(v=inner | {"items": inner})).values == {"v": [["a"]]}


def test_what_holds_a_verbatim_field_with_no_span_is_absent(tiny_folder):
    model = reciting(tiny_folder, {'"box":': '{"v": "Z"}', '"u":': '"x"'})
    box = obj(v=VERBATIM | {"pattern": "^Z$"})
    assert model.extract("Z", obj(["box"], box=box)).values == {"box": {"v": "Z"}}
    assert model.extract("a", obj(["box"], box=box)).values == {}
    variants = [obj(kind={"const": "x"}, **box["properties"]), obj(kind={"const": "y"})]
    assert model.extract("a", obj(u={"oneOf": variants})).values == {"u": {"kind": "y"}}
    assert list(model.extract("a", obj(["a"], a=box, box=box)).failures) == ["box.v"]
    partly = model.extract("a", obj(["box"], box=obj(w=text(), **box["properties"])))
    assert (partly.values, list(partly.failures)) == ({"box": {"w": "a", "v": None}}, ["box.v"])


def test_a_nullable_option_waits_as_its_inner_schema_says():
    form = read_form(obj(a=text(), b={"anyOf": [{"enum": ["x"], "x-after": "a"}, {"type": "null"}]}))
    assert [field.name for field in form.named["b"][0].after] == ["a"]


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        (obj(a={"anyOf": [{"enum": ["x"], "x-verbatim": True}, {"type": "null"}]}), "x-verbatim"),
        (obj(a={"type": "array", "items": {"enum": ["x", "y"], "x-after": "b"}}, b=text()), "x-after"),
        (
            obj(a={"type": "array", "items": obj(n=VERBATIM, m={"additionalProperties": VERBATIM})}),
            "not listed",
        ),
        (obj(a=text(), b=BOOLEAN) | {"dependentSchemas": {"b": obj(a=VERBATIM)}}, "within a rule"),
        (obj(a={"oneOf": [obj(**{f"k{n}": BOOLEAN}) for n in range(300)]}), "'oneOf' is too large"),
    ],
)
def test_what_cannot_be_honoured_is_refused(schema, said):
    with pytest.raises(sayso.SchemaError, match=said):
        read_form(schema)
