"""A JSON Schema with its references written out, in one dialect, and with no keyword that is unknown."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from sayso.errors import SchemaError
from sayso.extract.validation import check_keywords, compiled_pattern
from sayso.messages import did_you_mean, show
from sayso.schema import limits
from sayso.schema.json_schema import NO_JSON, follow

Node: TypeAlias = dict[str, Any]
Part: TypeAlias = Node | bool

MAX_RECURSION = 3
"""How many times a type may stand within itself."""
MAX_PARTS = 5_000

AFTER, VERBATIM = "x-after", "x-verbatim"
TYPE_NAME = "x-type-name"  # what a reference's target was called
NOTES = {"title", "description", "discriminator", AFTER, VERBATIM, TYPE_NAME}

_DROPPED = {
    *("$schema", "$id", "$anchor", "$comment", "$defs", "definitions", "default", "example", "examples"),
    *("deprecated", "readOnly", "writeOnly"),
}
_MAPS = {"properties", "patternProperties", "dependentSchemas"}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_SINGLES = {"items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else"}
_PLAIN = {
    *("type", "enum", "const", "required", "dependentRequired", "minProperties", "maxProperties"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
    *("minLength", "maxLength", "pattern", "format"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_DECIMAL_TEXT = "^(?!^[-+.]*$)"  # how pydantic's pattern for a Decimal in quotes begins


class _TooLargeError(SchemaError):
    pass


def inline(document: Node) -> tuple[Node, int | None]:
    """The schema, and the depth at which its recursion was cut, if it has any."""
    for depth in range(MAX_RECURSION, -1, -1):
        inliner = _Inliner(document, depth)
        try:
            schema = inliner.part(document, "#", (id(document),), negated=False)
        except _TooLargeError:
            if not depth:
                raise
            continue
        break
    if not isinstance(schema, dict):
        cause = ", since a required field contains itself without end" * inliner.cut
        raise SchemaError(f"No value satisfies the JSON Schema{cause}.", "Make a field optional.")
    check_keywords(schema)
    return schema, depth if inliner.cut else None


def children(node: Node) -> Iterator[Part]:
    for key, value in node.items():
        if key in _MAPS | _LISTS | _SINGLES:
            yield from value.values() if key in _MAPS else value if key in _LISTS else [value]


def descendants(part: Part) -> Iterator[Node]:
    """`part` and every schema within it."""
    if isinstance(part, dict):
        yield part
        for child in children(part):
            yield from descendants(child)


class _Inliner:
    def __init__(self, document: Node, depth: int) -> None:
        self.document, self.depth = document, depth
        self.parts, self.values, self.cut = 0, 0, False

    def part(self, given: Any, where: str, within: tuple[int, ...], negated: bool) -> Part:
        """`within` has the targets that are being written out. Cutting one that is `negated` would widen it."""
        if isinstance(given, bool):
            return given
        if not isinstance(given, Mapping):
            raise SchemaError(f"The JSON Schema at {where} must be an object, not {show(given)}.")
        self._count(given, where, within)
        if given.get("$comment") == NO_JSON:
            raise SchemaError(f"{NO_JSON}: {where}.", "Use another.")
        node: Node = {}
        modern = _modern(given)
        for key, value in (modern if negated else _without_decimal_text(modern)).items():
            inner, flipped = f"{where}/{key}", negated or key in ("not", "if")
            if key in _MAPS and isinstance(value, Mapping):
                node[key] = {k: self.part(v, f"{inner}/{k}", within, flipped) for k, v in value.items()}
            elif key in _LISTS and isinstance(value, list):
                node[key] = [self.part(v, f"{inner}/{i}", within, flipped) for i, v in enumerate(value)]
            elif key in _SINGLES:
                node[key] = self.part(value, inner, within, flipped)
            elif key in _MAPS | _LISTS:
                raise SchemaError(f"{key!r} at {where} must be {'an object' if key in _MAPS else 'a list'}.")
            elif key in _PLAIN | NOTES:
                node[key] = value
            elif key not in _DROPPED and key != "$ref" and not key.startswith("x-"):
                fix = did_you_mean(key, _PLAIN | _MAPS | _LISTS | _SINGLES) or " Remove it."
                raise SchemaError(f"The JSON Schema keyword {show(key)} at {where} cannot be honoured.{fix}")
        for pattern in (node.get("pattern"), *node.get("patternProperties", {})):
            try:
                if isinstance(pattern, str):
                    compiled_pattern(pattern)
            except SchemaError as error:
                raise SchemaError(f"At {where}, {error}") from None
        if (names := _listed_keys(node)) is not None:
            value, inner = modern.get("additionalProperties", True), f"{where}/additionalProperties"
            node["properties"] = {name: self.part(value, inner, within, negated) for name in names}
            node["additionalProperties"] = False
            del node["propertyNames"]
        if "$ref" in given:
            node["allOf"] = [self._target(given["$ref"], where, within, negated), *node.get("allOf", [])]
        return _with_null(node) if given.get("nullable") is True else _pruned(node)

    def _count(self, given: Mapping[str, Any], where: str, within: tuple[int, ...]) -> None:
        self.parts += 1
        self.values += sum(len(v) if isinstance(v, list) else limits.weight(v) for v in given.values())
        if self.parts > MAX_PARTS:
            raise _TooLargeError(f"The JSON Schema has more than {MAX_PARTS:,} parts.", "Split it.")
        if self.values > limits.MAX_REPEATED:
            raise _TooLargeError(f"In the JSON Schema, {limits.TOO_REPEATED}")
        if len(within) > limits.MAX_DEPTH or where.count("/") > 2 * limits.MAX_DEPTH:
            raise _TooLargeError(
                f"The JSON Schema nests more than {limits.MAX_DEPTH} levels deep.", "Flatten it."
            )
        if "$id" in given and given is not self.document and "$ref" in repr(given):
            raise SchemaError(
                f"A '$ref' within the '$id' at {where} cannot be honoured.", "Remove the '$id'."
            )

    def _target(self, reference: Any, where: str, within: tuple[int, ...], negated: bool) -> Part:
        try:
            target = follow(self.document, reference)
        except SchemaError as error:
            raise SchemaError(f"At {where}, {error}") from None
        if within.count(id(target)) > self.depth:
            if negated:
                raise SchemaError(f"A recursive '$ref' under 'not' or 'if' cannot be honoured, at {where}.")
            self.cut = True
            return False
        part = self.part(target, where, (*within, id(target)), negated)
        if isinstance(part, dict):
            part[TYPE_NAME] = part.pop("title", reference.rpartition("/")[2])
        return part


def _modern(given: Mapping[str, Any]) -> Node:
    """Earlier drafts' keywords as those of 2020-12."""
    node = {key: value for key, value in given.items() if key not in ("nullable", "additionalItems")}
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], given.get("additionalItems", True)
    if isinstance(node.get("dependencies"), Mapping):
        for name, needs in node.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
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


def _listed_keys(node: Node) -> list[str] | None:
    """The keys of a map that can have only some, such as dict[Colour, int]. Each is then an optional field."""
    names = node.get("propertyNames")
    if isinstance(names, dict) and names.keys() == {"allOf"} and len(names["allOf"]) == 1:
        names = names["allOf"][0]
    if not isinstance(names, dict) or node.keys() & {"properties", "patternProperties"}:
        return None
    if names.get("type", "string") != "string" or len(names.keys() - NOTES - {"type"}) != 1:
        return None
    values = [names["const"]] if "const" in names else names.get("enum")
    return values if isinstance(values, list) and all(isinstance(value, str) for value in values) else None


def _with_null(node: Node) -> Node:
    """OpenAPI's `nullable`."""
    notes = {key: node.pop(key) for key in list(node) if key in NOTES}
    return notes | {"anyOf": [_pruned(node), {"type": "null"}]}


def _pruned(node: Node) -> Part:
    """`node` without the parts that nothing satisfies, which is how a recursion ends."""
    if False in node.get("allOf", []):
        return False
    for key in ("anyOf", "oneOf"):
        if node.get(key):
            node[key] = [part for part in node[key] if part is not False]
            if not node[key]:
                return False
    required = node.get("required") if isinstance(node.get("required"), list) else []
    if node.get("type") == "object":
        return (
            not any(p is False and k in (required or ()) for k, p in node.get("properties", {}).items())
            and node
        )
    if node.get("type") == "array" and node.get("items") is False and "prefixItems" not in node:
        return not node.get("minItems") and node
    return node
