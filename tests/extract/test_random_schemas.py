"""Whatever the schema, and whatever a random model makes of it, the result validates."""

import random

import jsonschema
import pytest

import sayso
from tests.long_texts import other_text

STATES = [
    'Ada paid 12.50 on 2024-02-29, "twice": AB-123, '
    "-499.75, -0.75, 0.25, 7.25, 0, 7, -497 at 192.0.2.1.\nC:\\temp 在线",
    {
        "id": "XY-900",
        "note": "late 🙂 ok",
        "day": "2025-01-31",
        "ip": "192.0.2.7",
        "n": [-499.75, -0.75, 0.25, 7.25, 14],
    },
]
KEYS = ["a", "b", "name", 'q"t', "é", "two words", "type", "items"]
OPTIONS = ["x", "y", "x y", "", 'a"b', 3, 2.5, None, "在"]


class Schemas:
    def __init__(self, seed):
        self.rng, self.defs = random.Random(seed), {}

    def document(self):
        root = self.rng.choices([self.record, self.union, self.array], [8, 1, 1])[0](2, False)
        return root | {"$defs": self.defs}

    def value(self, depth, whole):
        """Within a value that is written `whole`, there are no rules."""
        kinds = [self.closed, self.closed, self.string, self.number, self.labels, self.mixed]
        kinds += [self.record, self.array, self.union, self.reference, self.recursive] * (depth > 0)
        schema = self.rng.choice(kinds)(depth - 1, whole)
        return {"anyOf": [schema, {"type": "null"}]} if self.rng.random() < 0.2 else schema

    def closed(self, *_):
        low = self.rng.randint(-3, 3)
        return self.rng.choice(
            [
                {"type": "boolean"},
                {"enum": self.rng.sample(OPTIONS, self.rng.randint(1, 4))},
                {"type": "integer", "minimum": low, "exclusiveMaximum": low + 4},
            ]
        )

    def string(self, *_):
        least = self.rng.randint(0, 3)
        return {"type": "string"} | self.rng.choice(
            [
                {"minLength": least, "maxLength": least + 3},
                {"minLength": least, "maxLength": least + 3, "x-verbatim": True},
                {"pattern": "^[A-Z]{2}-\\d{3}$", "x-verbatim": self.rng.random() < 0.5},
                {"pattern": "a|b", "maxLength": 4},
                {"format": self.rng.choice(["date", "ipv4"])},
            ]
        )

    def number(self, *_):
        low = self.rng.choice([-500, -1, 0, 7])
        return self.rng.choice(
            [
                {
                    "type": "integer",
                    "minimum": low,
                    "maximum": low + 999,
                    "multipleOf": self.rng.choice([1, 7]),
                },
                {"type": "number", "exclusiveMinimum": low, "exclusiveMaximum": low + 0.5},
                {"type": "number", "minimum": low, "maximum": low + 9, "multipleOf": 0.25},
            ]
        )

    def mixed(self, *_):
        return {"type": ["string", "integer"], "maxLength": 2, "minimum": 0, "maximum": 999}

    def labels(self, _, whole):
        least = self.rng.randint(0, 1 if whole else 3)
        bounds = {"minItems": least, "maxItems": least + self.rng.randint(0, 2), "uniqueItems": not whole}
        return {"type": "array", "items": {"enum": self.rng.sample(OPTIONS, 4)}, **bounds}

    def array(self, depth, _):
        least = self.rng.randint(0, 2)
        unique = {"uniqueItems": True} if least < 2 and self.rng.random() < 0.3 else {}
        items = self.rng.choice([self.string(), self.number(), self.record(0, True)])
        return {"type": "array", "items": items, "minItems": least, "maxItems": 2, **unique}

    def reference(self, depth, whole):
        target = self.value(depth, whole)
        self.defs[name := f"d{len(self.defs)}"] = target
        return {"$ref": f"#/$defs/{name}"}

    def recursive(self, *_):
        own = {"$ref": f"#/$defs/d{len(self.defs)}"}
        link = self.rng.choice(
            [{"anyOf": [own, {"type": "null"}]}, {"type": "array", "items": own, "maxItems": 1}]
        )
        properties = {"v": self.closed(), "next": link}
        self.defs[f"d{len(self.defs)}"] = {
            "type": "object",
            "properties": properties,
            "required": ["v", "next"],
        }
        return own

    def union(self, depth, _):
        keyword, variants = self.rng.choice(["anyOf", "oneOf"]), [self.record(depth, True) for _ in range(2)]
        tagged = self.rng.random() < 0.5
        for index, variant in enumerate(variants):
            key = "tag" if tagged else f"only{index}"
            variant["properties"][key] = {"const": f"v{index}"}
            variant["required"].append(key)
        return {keyword: variants + [self.string()] * (self.rng.random() < 0.3)}

    def record(self, depth, whole):
        rng = self.rng
        properties = {key: self.value(depth, whole) for key in rng.sample(KEYS, rng.randint(1, 3))}
        required = [key for key in properties if rng.random() < 0.6]
        schema = {"type": "object", "properties": properties, "required": required}
        if whole:
            return schema
        first, last = next(iter(properties)), list(properties)[-1]
        if first != last and rng.random() < 0.3:
            properties[last] = properties[last] | {"x-after": [first]}
        properties |= {
            "p": {"type": "boolean"},
            "r": {"enum": ["x", "y", None]},
            "s": {"type": "string", "maxLength": 3},
        }
        p_is = {"properties": {"p": {"const": rng.random() < 0.5}}, "required": ["p"]}
        r_is = {"properties": {"r": {"enum": rng.sample(["x", "y", None], 2)}}, "required": ["r"]}
        rules = [
            {"if": p_is, "then": r_is, "else": {"required": [first]}},
            {"if": r_is, "then": {"properties": {"s": {"pattern": "^[0-9]+$"}}, "required": ["s"]}},
            {"dependentRequired": {first: ["s"], "s": ["p"]}},
            {"not": {"allOf": [p_is, r_is]}},
            {"oneOf": [p_is, r_is]},
            {"minProperties": len(required) + 1},
        ]
        return schema | {"allOf": [{}, *rng.sample(rules, rng.randint(0, 2))]}


@pytest.mark.parametrize("seed", range(60))
def test_every_result_validates(tiny_model, seed):
    schema, state = Schemas(seed).document(), STATES[seed % 2]
    check(tiny_model.extract(state, schema, max_tokens=1500), state, schema)


@pytest.mark.parametrize("seed", range(10))
def test_every_result_from_windows_validates(tiny_model, seed, monkeypatch):
    monkeypatch.setattr("sayso.decide.long_text.WHOLE_TOKENS", 50)
    monkeypatch.setattr("sayso.decide.survey.WINDOW_TOKENS", 60)
    schema, state = Schemas(seed).document(), f"{other_text(40, seed)}\n\n{STATES[0]}\n\n{other_text(30)}"
    found = tiny_model.extract(state, schema, max_tokens=1500)
    assert found.windows > 2
    check(found, state, schema)


def check(found, state, schema):
    if found.complete:
        jsonschema.validate(found.values, schema, format_checker=jsonschema.FormatChecker())
    else:  # a field that fails spoils nothing else
        errors = jsonschema.Draft202012Validator(schema).iter_errors(found.values)
        paths = [".".join(map(str, error.absolute_path)) for error in errors]
        assert all(any(name.startswith(path) for name in found.failures) for path in paths)
    for answer in found.answers.values():
        assert answer.failed or 0 <= answer.probability <= 1
        if answer.span and isinstance(answer.value, str):
            assert sayso.decide.states.state_text(state)[slice(*answer.span)] == answer.value
