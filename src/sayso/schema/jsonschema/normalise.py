"""One schema's keywords, from any draft, OpenAPI or pydantic, as those of draft 2020-12."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sayso.errors import SchemaError
from sayso.messages import show
from sayso.schema.jsonschema.keywords import ASSERTIONS, NAMES, NOTES, TYPES, Node, Part
from sayso.schema.jsonschema.references import Outline, References

_KNOWN = {*ASSERTIONS, *NOTES, "$ref", "format", "nullable", "additionalItems"}
_TYPE_NAMES = {name: name for name in TYPES} | {
    "str": "string",
    "bool": "boolean",
    "int": "integer",
    "float": "number",
    "list": "array",
    "dict": "object",
}
_MOST_NOTICES = 10
_DECIMAL_TEXT = "^(?!^[-+.]*$)"  # how pydantic's pattern for a Decimal in quotes begins


class KeywordWarning(UserWarning):
    """A JSON Schema has a keyword that is ignored, and that looks like a slip for one that is not."""


def keyword_notices(document: Mapping[str, Any]) -> list[str]:
    unknown: dict[str, None] = {}
    with suppress(SchemaError):  # reading it reports that
        unknown = {key: None for _, part in Outline(document).parts for key in part if key not in _KNOWN}
    return [
        f"The JSON Schema keyword {show(key)} is unknown, and is ignored. Did you mean {meant!r}?"
        for key in unknown
        if (meant := _misspelled(key))
    ][:_MOST_NOTICES]


def warn_of_keywords(document: Mapping[str, Any]) -> None:
    for notice in keyword_notices(document):
        warnings.warn(notice, KeywordWarning, stacklevel=1)


def normalise(given: Mapping[str, Any], references: References, negated: bool = False) -> Node:
    """`given` without the keywords that say nothing about a value. The schemas within it are left as they are.

    `nullable` stays only if it is true: see `with_null`. A schema that is `negated` must not be narrowed.
    """
    node = _modern({key: value for key, value in given.items() if key in _KNOWN})
    if names := given.get("enumNames") or given.get("x-enumNames"):
        node.setdefault(NAMES, names)
    if "type" in node:
        kind = node["type"]
        node["type"] = list(map(_type_name, kind)) if isinstance(kind, list | tuple) else _type_name(kind)
    if node.get("nullable") is not True:
        node.pop("nullable", None)
    if node.get("propertyNames") == {"type": "string"}:  # every key is
        del node["propertyNames"]
    if (names := _listed_keys(node, references)) is not None:
        node["properties"] = dict.fromkeys(names, node.get("additionalProperties", True))
        node["additionalProperties"] = False
        del node["propertyNames"]
    return node if negated else _without_decimal_text(node)


def with_null(part: Part, notes: Node) -> Node:
    """OpenAPI's `nullable`: null is allowed, whatever `part` says."""
    return notes | {"anyOf": [part, {"type": "null"}]}


def _type_name(name: object) -> object:
    """Gemini's schemas write STRING, and people write Python's names."""
    return _TYPE_NAMES.get(name.lower(), name) if isinstance(name, str) else name


def _spellings(word: str) -> list[str]:
    """Two words that share one of these differ by one slip, apart from case and underscores."""
    folded = word.lower().replace("_", "")
    return [folded, *(folded[:i] + folded[i + 1 :] for i in range(len(folded)))]


# A look-up, since difflib would take seconds on a schema with thousands of unknown keys.
_NEAR = {near: key for key in sorted(_KNOWN) if len(key) > 3 for near in _spellings(key)}
_NEAR |= {key.lower(): key for key in _KNOWN}


def _misspelled(key: object) -> str | None:
    spellings = _spellings(key[:30]) if isinstance(key, str) else []
    return next((_NEAR[near] for near in spellings if near in _NEAR), None)


def _modern(given: Node) -> Node:
    """Earlier drafts' keywords as those of 2020-12."""
    node = {key: value for key, value in given.items() if key != "additionalItems"}
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], given.get("additionalItems", True)
    if isinstance(node.get("dependencies"), Mapping):
        for name, needs in node.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            if isinstance(node.get(keyword, {}), Mapping):
                node[keyword] = {**node.get(keyword, {}), name: needs}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if node.keys().isdisjoint({"$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas"}):
        if "unevaluatedProperties" in node:
            node.setdefault("additionalProperties", node.pop("unevaluatedProperties"))
        if "unevaluatedItems" in node and "contains" not in node:
            node.setdefault("items", node.pop("unevaluatedItems"))
    return node


def _without_decimal_text(node: Node) -> Node:
    """pydantic exports a Decimal as a number, or as text whose pattern looks ahead. The number will do."""
    match node.get("anyOf"):
        case [{"type": "number"} as number, {"type": "string", "pattern": str(pattern)}, *others]:
            return node | {"anyOf": [number, *others]} if pattern.startswith(_DECIMAL_TEXT) else node
    return node


def _listed_keys(node: Node, references: References) -> list[str] | None:
    """The keys of a map that can have only some, such as dict[Colour, int]. Each is then an optional field."""
    names = node.get("propertyNames")
    if not isinstance(names, Mapping) or node.keys() & {"properties", "patternProperties"}:
        return None
    if names.keys() == {"allOf"} and isinstance(names["allOf"], list) and len(names["allOf"]) == 1:
        names = names["allOf"][0]
    if isinstance(names, Mapping) and names.keys() == {"$ref"}:
        names = references.target(names)
    if not isinstance(names, Mapping) or names.get("type", "string") != "string":
        return None
    if len((names.keys() & _KNOWN) - NOTES - {"type"}) != 1:
        return None
    values = [names["const"]] if "const" in names else names.get("enum")
    return values if isinstance(values, list) and all(isinstance(value, str) for value in values) else None
