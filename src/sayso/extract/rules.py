"""What a schema says about a field that has been split, as a formula over its variables."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

from sayso.extract.fields import MISSING, Closed, Field, Labels, Open, Record, Union
from sayso.extract.logic import (
    FALSE,
    TRUE,
    Demand,
    Formula,
    all_of,
    any_of,
    at_least,
    at_most,
    implies,
    negate,
)
from sayso.schema.jsonschema.keywords import NOTES, Node, Part
from sayso.schema.jsonschema.merging import listed_values, types
from sayso.schema.jsonschema.validation import is_valid, judge

CONDITIONS = ("if", "not", "dependentRequired", "dependentSchemas")
"""The keywords that only a formula can honour: no mask can."""

_LOGIC = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}


class UnsplittableError(Exception):
    """A keyword that is about an object or an array as a whole."""

    def __init__(self, clause: str) -> None:
        self.clause = clause  # follows "it", as in "it lists no 'properties'"


def fits(field: Field, schema: Part) -> Formula:
    """That the field's value, if its key is there, fits `schema`."""
    if isinstance(schema, bool):
        return _truth(schema)
    if isinstance(field, Closed):
        allows = judge(schema)
        body = field.variable.where(lambda state: state is MISSING or allows(state))
    else:
        body = value_fits(field, schema)
    if field.null is FALSE:
        return body
    return any_of(field.null, body) if is_valid(None, schema) else all_of(negate(field.null), body)


def value_fits(field: Field, schema: Part) -> Formula:
    """As `fits`, for a field that is present."""
    if isinstance(schema, bool) or isinstance(field, Closed):
        return fits(field, schema)
    if isinstance(field, Union):
        return any_of(*(all_of(field.picks(i), fits(v, schema)) for i, v in enumerate(field.variants)))
    own = {key: value for key, value in schema.items() if key not in _LOGIC | NOTES}
    if isinstance(field, Open):
        return all_of(_open(field, own), *_logic(field, schema))
    if ("object" if isinstance(field, Record) else "array") not in types(own):
        return FALSE
    assert isinstance(field, Record | Labels)
    parts = _record(field, own) if isinstance(field, Record) else _labels(field, own)
    return all_of(*parts, *_logic(field, schema))


def _truth(value: bool) -> Formula:
    return TRUE if value else FALSE


def _logic(field: Field, schema: Node) -> Iterator[Formula]:
    yield from (value_fits(field, part) for part in schema.get("allOf", []))
    if "anyOf" in schema:
        yield any_of(*(value_fits(field, part) for part in schema["anyOf"]))
    if "oneOf" in schema:
        parts = [value_fits(field, part) for part in schema["oneOf"]]
        yield all_of(at_least(1, parts), at_most(1, parts))
    if "not" in schema:
        yield negate(value_fits(field, schema["not"]))
    if "if" in schema:
        condition = value_fits(field, schema["if"])
        yield implies(condition, value_fits(field, schema.get("then", True)))
        yield any_of(condition, value_fits(field, schema.get("else", True)))


def _record(record: Record, schema: Node) -> Iterator[Formula]:
    def has(name: str) -> Formula:
        return record.fields[name].exists if name in record.fields else FALSE

    _refuse(schema, "const", "enum", "patternProperties")
    listed = schema.get("properties", {})
    for name, field in record.fields.items():
        if (part := listed.get(name, schema.get("additionalProperties", True))) is not True:
            yield implies(has(name), fits(field, part))
        if "propertyNames" in schema:
            yield implies(has(name), _truth(is_valid(name, schema["propertyNames"])))
    yield from map(has, schema.get("required", []))
    for name, needed in schema.get("dependentRequired", {}).items():
        yield implies(has(name), all_of(*map(has, needed)))
    for name, part in schema.get("dependentSchemas", {}).items():
        yield implies(has(name), value_fits(record, part))
    if schema.keys() & {"minProperties", "maxProperties"}:
        there = list(map(has, record.fields))
        yield _between(schema.get("minProperties", 0), schema.get("maxProperties"), there)


def _labels(field: Labels, schema: Node) -> Iterator[Formula]:
    def among(part: Part) -> list[Formula]:
        return list(compress(field.chosen, (is_valid(option.value, part) for option in field.options)))

    _refuse(schema, "prefixItems")
    if (values := listed_values(schema)) is not None:
        yield any_of(*(_exactly(field, value) for value in values if is_valid(value, schema)))
    if "items" in schema:
        yield at_most(0, among({"not": schema["items"]}))
    if "contains" in schema:
        yield _between(schema.get("minContains", 1), schema.get("maxContains"), among(schema["contains"]))
    yield _between(schema.get("minItems", 0), schema.get("maxItems"), field.chosen)


def _exactly(field: Labels, value: Any) -> Formula:
    """Labels come in the options' order, so no other order can be met."""
    if not isinstance(value, list):
        return FALSE
    flags = [is_valid(option.value, {"enum": value}) for option in field.options]
    if not is_valid([option.value for option in compress(field.options, flags)], {"const": value}):
        return FALSE
    return all_of(*(has if flag else negate(has) for has, flag in zip(field.chosen, flags, strict=True)))


def _open(field: Open, schema: Node) -> Formula:
    values = listed_values(schema)
    if not types(schema) & types(field.schema):
        return FALSE
    if values is not None and not any(is_valid(value, field.schema) for value in values):
        return FALSE
    further = {
        key: value for key, value in schema.items() if repr(field.schema.get(key, MISSING)) != repr(value)
    }
    if "type" in further and types(field.schema) <= types({"type": further["type"]}):
        del further["type"]
    return Demand(field, schema) if further else TRUE


def _between(least: int, most: int | None, parts: list[Formula]) -> Formula:
    return all_of(at_least(int(least), parts), TRUE if most is None else at_most(int(most), parts))


def _refuse(schema: Node, *keywords: str) -> None:
    if found := [keyword for keyword in keywords if keyword in schema]:
        raise UnsplittableError(f"has '{found[0]}'")
