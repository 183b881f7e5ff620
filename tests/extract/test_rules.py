import itertools
import math
import random

import jsonschema
import pytest

import sayso
from sayso.extract.form import read_form
from tests.extract.reciting import BOOLEAN, WRITTEN, obj, reciting, text


def when(**values):
    return {
        "properties": {name: {"const": value} for name, value in values.items()},
        "required": list(values),
    }


def odds(p, yes="true", no="false"):
    return {yes: p, no: 1 - p}


def random_rule(rng, options, depth=2):
    if not depth:
        name = rng.choice(list(options))
        return {"properties": {name: {"enum": rng.sample(options[name], len(options[name]) - 1)}}}
    parts = [random_rule(rng, options, rng.randrange(depth)) for _ in range(3)]
    rules = [{"not": parts[0]}, {"allOf": parts}, {"anyOf": parts}, {"oneOf": parts}]
    return rng.choice([*rules, dict(zip(("if", "then", "else"), parts, strict=True))])


@pytest.mark.parametrize("seed", range(25))
def test_the_answer_is_the_likeliest_combination_that_obeys(tiny_model, seed):
    """Against trying every combination with jsonschema."""
    rng, options = (
        random.Random(seed),
        {"a": [False, True], "b": ["x", "y", "z"], "c": [2, 3, None], "d": ["p", "q"]},
    )
    plain = obj(**{name: {"enum": values} for name, values in options.items()})
    schema = plain | {"allOf": [random_rule(rng, options) for _ in range(3)]}
    every = (dict(zip(options, values, strict=True)) for values in itertools.product(*options.values()))
    allowed = list(filter(jsonschema.Draft202012Validator(schema).is_valid, every))
    if not allowed:
        with pytest.raises(sayso.SchemaError, match=r"combination of answers|no value satisfies"):
            tiny_model.extract("Late.", schema)
        return
    found = tiny_model.extract(f"Late {seed}.", schema)

    def likelihood(values):
        return math.prod(found[name].probabilities.get(value, 0) for name, value in values.items())

    assert found.values in allowed
    assert likelihood(found.values) == pytest.approx(max(map(likelihood, allowed)), rel=1e-3)
    assert found.overruled == [
        n for n in found if found[n].probability < max(found[n].probabilities.values())
    ]


@pytest.mark.parametrize(
    ("sure", "values", "changed"), [(0.9, [True, True], "b"), (0.6, [False, False], "a")]
)
def test_the_less_sure_field_gives_way(tiny_folder, sure, values, changed):
    model = reciting(tiny_folder, {'"a":': odds(sure), '"b":': odds(0.3)})
    found = model.extract("a", obj(a=BOOLEAN, b=BOOLEAN) | {"if": when(a=True), "then": when(b=True)})
    assert (list(found.values.values()), found.overruled) == (values, [changed])
    assert found["b"].probabilities[True] == pytest.approx(0.3)


@pytest.mark.parametrize(("card", "values"), [(0.9, {"card": "1", "zip": "2"}), (0.6, {})])
def test_dependent_required_adds_a_field_or_drops_one(tiny_folder, card, values):
    model = reciting(tiny_folder, {'"card":': odds(card, '"1"', "null"), '"zip":': odds(0.3, '"2"', "null")})
    schema = obj(["card", "zip"], card=text(**WRITTEN), zip=text(**WRITTEN)) | {
        "dependentRequired": {"card": ["zip"]}
    }
    assert model.extract("1 2", schema).values == values


def test_null_is_left_out_only_where_a_rule_needs_that(tiny_folder):
    model = reciting(tiny_folder, {'"a":': "null", '"b":': '"x"'})
    schema = obj(["a", "b"], a=text(type=["string", "null"]), b=text())
    assert model.extract("x", schema).values == {"a": None, "b": "x"}
    found = model.extract("x", schema | {"not": {"required": ["a", "b"]}})
    assert (found.values, found.overruled) == ({"b": "x"}, [])


@pytest.mark.parametrize(
    ("us", "values"), [(0.99, {"us": True, "zip": "12", "state": "NY"}), (0.1, {"us": False, "zip": "12x"})]
)
def test_a_rule_shapes_an_open_field_and_calls_for_a_new_one(tiny_folder, us, values):
    wishes = {'"us":': odds(us), '"zip":': '"12x"', '"state":': odds(0.2, '"NY"', "null")}
    then = {"properties": {"zip": {"pattern": "^[0-9]{2}$"}, "state": text()}, "required": ["state"]}
    schema = obj(us=BOOLEAN, zip=text()) | {"if": when(us=True), "then": then}
    assert reciting(tiny_folder, wishes).extract("12x NY", schema).values == values


@pytest.mark.parametrize(
    ("bounds", "labels"),
    [
        ({}, "ac"),
        ({"maxItems": 1}, "c"),
        ({"minItems": 3}, "acd"),
        ({"contains": {"const": "b"}, "maxItems": 2}, "bc"),
    ],
)
def test_labels_keep_to_their_bounds(tiny_folder, bounds, labels):
    model = reciting(
        tiny_folder, {'"a":': odds(0.6), '"b":': odds(0.1), '"c":': odds(0.9), '"d":': odds(0.4)}
    )
    found = model.extract("a", obj(tags={"type": "array", "items": {"enum": list("abcd")}, **bounds}))
    assert (found.values["tags"], found["tags"].overruled) == (list(labels), bool(bounds))


def test_an_answer_that_another_field_has_seen_stands(tiny_folder):
    model = reciting(tiny_folder, {'"a":': odds(0.6), "a is True. B": odds(0.01)})
    schema = obj(a=BOOLEAN, b=BOOLEAN | {"x-after": "a"}) | {"if": when(a=True), "then": when(b=True)}
    assert model.extract("a", schema).values == {"a": True, "b": True}


def test_a_long_chain_of_rules_is_solved(tiny_model):
    names = [f"f{n}" for n in range(60)]
    same = [
        {"if": when(**{a: True}), "then": when(**{b: False}), "else": when(**{b: True})}
        for a, b in itertools.pairwise(names)
    ]
    values = list(
        tiny_model.extract("a", obj(**dict.fromkeys(names, BOOLEAN)) | {"allOf": same}).values.values()
    )
    assert values in ([True, False] * 30, [False, True] * 30)


LOOP = {"$defs": {"n": obj(n={"$ref": "#/$defs/n"})}, "$ref": "#/$defs/n"}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (obj(a=BOOLEAN) | {"not": {"required": ["a"]}}, r"no combination .*\(not"),
        (obj(["o"], o=obj(a=BOOLEAN) | {"if": {}, "then": False}), r"Field 'o': no combination"),
        (
            obj(t={"type": "array", "items": {"enum": [1, 2]}, "minItems": 3, "uniqueItems": True}),
            "Field 't'.*minItems",
        ),
        (
            obj(a=text(), b=BOOLEAN) | {"if": when(a="x"), "then": when(b=True)},
            "'if' cannot be honoured.*open field 'a'",
        ),
        (obj(a=text(**{"not": {"const": ""}})), "Field 'a'.*'not'"),
        (obj(a={"type": "array", "items": text(), "contains": text(1)}), "Field 'a'.*'contains'"),
        (
            obj(a={"type": "array", "items": text(), "uniqueItems": True, "minItems": 2}),
            "Field 'a'.*'uniqueItems'",
        ),
        (obj(a=text(pattern="(a")), "properties/a.*'pattern'"),
        (obj(a=text(minLength=20)), "Field 'a'.*minLength"),
        (obj(a={"type": "number", "minimum": "0"}), "properties/a/minimum"),
        (obj(a={"$ref": "https://example.com/a.json"}), "leaves this schema"),
        (LOOP, "contains itself"),
        (obj(a={"enum": []}), "Field 'a'"),
        (obj(a=text(**{"x-after": "b"}), b=text(**{"x-after": "a"})), "in a circle"),
        (obj(name=text(), b=text(**{"x-after": "nmae"})), "Did you mean 'name'"),
        (
            obj(a={"type": "array", "items": obj(b=text(), c=text(**{"x-after": "b"}))}),
            "Field 'a': 'x-after'",
        ),
        (obj(a={"type": "object", "x-verbatim": True}), "x-verbatim"),
        (obj(a=BOOLEAN | {"x-verbatim": True}), "x-verbatim"),
        (obj(a=obj(b=text()), **{"a.b": text()}), "two fields"),
        (obj(a={"type": "array", "items": {"enum": list(range(200, 1300))}}), "limit is 1,000"),
    ],
)
def test_what_cannot_be_honoured_is_an_error_that_names_it(tiny_model, schema, message):
    with pytest.raises(sayso.SchemaError, match=message):
        tiny_model.extract("a", schema)


def test_references_that_multiply_are_refused():
    defs = {f"d{n}": obj(**{key: {"$ref": f"#/$defs/d{n + 1}"} for key in "abcd"}) for n in range(12)}
    with pytest.raises(sayso.SchemaError, match="more than 5,000 parts"):
        read_form({"$defs": defs | {"d12": BOOLEAN}, "$ref": "#/$defs/d0"})


def test_a_pattern_that_would_backtrack_for_ever_does_not():
    form = read_form(obj(a={"enum": ["a" * 80 + "!", "aa"], "pattern": "^(a+)+$"}))
    assert [option.value for option in form.questions["a"].options] == ["aa"]


def test_decide_refuses_what_only_extract_honours(tiny_model):
    with pytest.raises(sayso.SchemaError, match=r"'x-after'.*use extract"):
        tiny_model.decide("a", obj(a=BOOLEAN, b=BOOLEAN | {"x-after": "a"}))
