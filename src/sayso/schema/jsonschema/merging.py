"""Reshaping an inlined schema without changing what it allows: merging allOf, and setting null apart."""

from typing import Any

from sayso.schema.jsonschema.keywords import NOTES, TYPES, Node, Part
from sayso.schema.jsonschema.validation import is_valid

# Keywords that mean something only together.
_GROUPS = (
    ("properties", "patternProperties", "additionalProperties"),
    ("items", "prefixItems"),
    ("contains", "minContains", "maxContains"),
    ("if", "then", "else"),
)
_TIGHTER = {
    **dict.fromkeys(("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"), max),
    **dict.fromkeys(("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"), min),
}
_JSON_TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
_ANY_TYPE = frozenset(TYPES)


def merged(part: Part) -> Node:
    """One schema in place of an allOf. What cannot be merged stays in its allOf, and its own notes win."""
    if isinstance(part, bool):
        return {} if part else {"not": {}}
    node = {key: value for key, value in part.items() if key != "allOf"}
    left: list[Part] = []
    for other in map(merged, part.get("allOf", [])):
        left += other.pop("allOf", [])
        for keys in (*_GROUPS, *((key,) for key in other if not any(key in group for group in _GROUPS))):
            ours, theirs = ({key: each[key] for key in keys if key in each} for each in (node, other))
            if (both := _both(ours, theirs)) is None:
                left.append(theirs)
            else:
                node |= both
    return node | {"allOf": left} if left else node


def _both(ours: Node, theirs: Node) -> Node | None:
    if not ours or not theirs or repr(ours) == repr(theirs):
        return ours or theirs
    keys = ours.keys() | theirs.keys()
    if keys <= {"properties", "additionalProperties"}:
        return _both_objects(ours, theirs)
    key = min(keys)
    if len(keys) > 1:
        return None
    if key in NOTES:
        return ours
    if key in _TIGHTER:
        return {key: _TIGHTER[key](ours[key], theirs[key])}
    if key == "required":
        return {key: list(dict.fromkeys([*ours[key], *theirs[key]]))}
    if key == "type" and (shared := types(ours) & types(theirs)):
        return {key: sorted(shared - {"integer"} if "number" in shared else shared)}
    return {key: {"allOf": [ours[key], theirs[key]]}} if key == "items" else None


def _both_objects(*sides: Node) -> Node:
    def either(parts: list[Part]) -> Part:
        parts = [part for part in parts if part is not True]
        return (
            False if False in parts else parts[0] if len(parts) == 1 else {"allOf": parts} if parts else True
        )

    listed = [side.get("properties", {}) for side in sides]
    others = [side.get("additionalProperties", True) for side in sides]
    properties = {
        name: either([own.get(name, other) for own, other in zip(listed, others, strict=True)])
        for name in listed[0] | listed[1]
    }
    return {"properties": properties, "additionalProperties": either(others)}


def types(part: Part) -> frozenset[str]:
    """The types that a value may have, as far as `type`, listed values and unions tell."""
    if isinstance(part, bool):
        return _ANY_TYPE if part else frozenset()
    named = part.get("type", _ANY_TYPE)
    found = frozenset([named] if isinstance(named, str) else named)
    found |= {"integer"} if "number" in found else set()
    if (values := listed_values(part)) is not None:
        found &= set(map(_type_of, values))
    for key in ("anyOf", "oneOf"):
        if key in part:
            found &= frozenset().union(*map(types, part[key]))
    return found.intersection(*map(types, part.get("allOf", [])))


def listed_values(node: Node) -> list[Any] | None:
    return [node["const"]] if "const" in node else node.get("enum")


def _type_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    return _JSON_TYPES.get(type(value), "null")


def without_null(node: Node) -> tuple[Node, bool]:
    """What a merged schema allows besides null, and whether it names null and allows it."""
    named = "null" in types(node) and types(node) != _ANY_TYPE
    nullable = named and is_valid(None, node)
    node = dict(node)
    if isinstance(node.get("type"), list) and (others := [name for name in node["type"] if name != "null"]):
        node["type"] = others[0] if len(others) == 1 else others
    for key in ("anyOf", "oneOf"):
        variants = [part for part in node.get(key, []) if types(part) - {"null"}]
        if len(variants) == 1:
            del node[key]
            node = without_null(merged(node | {"allOf": [*variants, *node.get("allOf", [])]}))[0]
        elif variants:
            node[key] = variants
    return node, nullable
