"""The keywords of a normalised JSON Schema, and how to walk one."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from sayso.errors import SchemaError

Node: TypeAlias = dict[str, Any]
Part: TypeAlias = Node | bool

TYPES = "string", "boolean", "integer", "number", "null", "array", "object"
AFTER, VERBATIM = "x-after", "x-verbatim"  # sayso's own, for extracting
QUESTION = "x-question"  # the closed question that a field was written from, as plain data
TYPE_NAME = "x-type-name"  # what a reference's target was called
NAMES = "x-enum-varnames"  # of the values in an enum
ZONE_OPTIONAL = "x-zone-optional"  # Python's times need none, though the formats that they are exported as do
NOTES = {NAMES, "title", "description", "discriminator", AFTER, VERBATIM, QUESTION, TYPE_NAME, ZONE_OPTIONAL}

# The keywords that hold schemas: by name, in a list, or just one.
_MAPS = {"properties", "patternProperties", "dependentSchemas"}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_SINGLES = {"items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else"}

UNSUPPORTED = {
    *("$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems", "dependencies"),
    *("ge", "gt", "le", "lt"),  # pydantic's own names, which it writes where it cannot place a bound
}
ASSERTIONS = {
    *(_MAPS | _LISTS | _SINGLES | UNSUPPORTED),
    *("type", "enum", "const", "required", "dependentRequired", "minProperties", "maxProperties"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains", "minLength", "maxLength"),
    *("pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
"""What can rule a value out. Each is applied or refused, and never ignored."""


def map_children(node: Node, where: str, visit: Callable[[Any, str, str], Part]) -> Node:
    """`node` with `visit(child, its place, its keyword)` in place of each schema directly within it."""
    mapped = dict(node)
    for key, value in node.items():
        if key in _MAPS and isinstance(value, Mapping):
            mapped[key] = {name: visit(child, f"{where}/{key}/{name}", key) for name, child in value.items()}
        elif key in _LISTS and isinstance(value, list):
            mapped[key] = [visit(child, f"{where}/{key}/{i}", key) for i, child in enumerate(value)]
        elif key in _SINGLES:
            mapped[key] = visit(value, f"{where}/{key}", key)
        elif key in _MAPS | _LISTS:
            raise SchemaError(f"{key!r} at {where} must be {'an object' if key in _MAPS else 'a list'}.")
    return mapped


def children(node: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Whatever stands where a schema should, directly within a schema of any draft, each with its pointer."""
    for key, value in node.items():
        if key in _MAPS and isinstance(value, Mapping):
            yield from ((f"{key}/{name}", child) for name, child in value.items())
        elif (key in _LISTS or key == "items") and isinstance(value, list):
            yield from ((f"{key}/{index}", child) for index, child in enumerate(value))
        elif key in _SINGLES or key == "additionalItems":
            yield key, value


def descendants(part: Part) -> Iterator[Node]:
    """`part` and every schema within it."""
    if isinstance(part, dict):
        yield part
        for _, child in children(part):
            yield from descendants(child)
