"""How an open value is found, as its schema tells: pointed at, built from parts, or written."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from sayso.errors import SchemaError
from sayso.extract.new_words import asks_for_new_words
from sayso.schema import Option, Value
from sayso.schema.jsonschema.keywords import (
    NOTES,
    TYPE_NAME,
    VERBATIM,
    ZONE_OPTIONAL,
    Node,
    Part,
    descendants,
)
from sayso.schema.jsonschema.merging import listed_values, merged, types, without_null
from sayso.schema.jsonschema.repairs import named_values
from sayso.schema.jsonschema.validation import is_valid
from sayso.schema.questions import SCALARS

Method = Literal["text", "number", "date", "option", "array", "object", "union", "written"]

UNIONS = ("anyOf", "oneOf")
DATE_FORMATS = {"date", "time", "date-time"}


@dataclass(frozen=True, eq=False)
class Slot:
    """An open value, or a part of one."""

    method: Method
    schema: Node  # merged, and without null
    key: str
    description: str
    nullable: bool = False
    required: bool = True
    verbatim: bool | None = None  # what it, or what holds it, says of that
    parts: tuple["Slot", ...] = ()  # an object's fields, a union's variants, or an array's kinds of item
    options: tuple[Option, ...] = ()  # for a union, its variants' names
    tag: str | None = None  # the key that tells a union's variants apart
    formats: frozenset[str] = field(default_factory=frozenset)
    needs_zone: bool = False
    stated: "Slot | None" = None  # for a written number: how to find it, should the text state it

    def walk(self) -> Iterator["Slot"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def may_be_absent(self) -> bool:
        return self.nullable or not self.required

    @property
    def is_pointed(self) -> bool:
        """Whether it is one value with a span."""
        return self.method in ("text", "number", "date")


def read_slot(
    part: Part, key: str, description: str = "", verbatim: bool | None = None, required: bool = True
) -> Slot:
    """`description` and `verbatim` are those of what holds it, and stand where it has none of its own."""
    whole = merged(part)
    node, nullable = without_null(whole)
    if not isinstance(node.get(VERBATIM, False), bool):
        raise SchemaError(f"'{VERBATIM}' must be true or false.")
    description, verbatim = node.get("description", description), node.get(VERBATIM, verbatim)
    kinds = types(node) - {"null"}
    variants = [merged(variant) for keyword in UNIONS for variant in node.get(keyword, [])]

    def slot(method: Method, **further: Any) -> Slot:
        return Slot(method, node, key, description, nullable, required, verbatim, **further)

    if options := _options(whole):
        return Slot("option", whole, key, description, False, required, options=options)
    if any("properties" in variant or "items" in variant for variant in variants):
        keyword = next(keyword for keyword in UNIONS if keyword in node)
        nodes = variant_nodes(node, keyword)
        tag, names = find_tag(nodes) or (None, variant_names(nodes))
        parts = tuple(read_slot(inner, key, description, verbatim) for inner in nodes)
        return slot("union", parts=parts, options=tuple(map(Option, names)), tag=tag)
    if kinds == {"array"} and listed_values(node) is None and node.keys() & {"items", "prefixItems"}:
        items = [
            *node.get("prefixItems", []),
            *([] if node.get("items") is False else [node.get("items", {})]),
        ]
        return slot("array", parts=tuple(read_slot(item, key, description, verbatim) for item in items))
    if _lists_its_keys(node):
        needed = node.get("required", ())
        listed = {name: inner for name, inner in node["properties"].items() if inner is not False}
        return slot("object", parts=tuple(read_slot(listed[n], n, "", verbatim, n in needed) for n in listed))
    # A Decimal is exported as a number or a string.
    if kinds and (kinds <= {"number", "integer"} or (variants and kinds == {"number", "integer", "string"})):
        if verbatim is None and asks_for_new_words(key, description, number=True):
            return slot("written", stated=slot("number"))
        return slot("written" if verbatim is False else "number")
    named = {each["format"] for each in (node, *variants) if "format" in each}
    formats = frozenset(name.removesuffix("-local") for name in named)
    if "string" in kinds and kinds <= {"string", "number", "integer"}:
        if formats & DATE_FORMATS and verbatim is not False:
            local = named != formats or any(each.get(ZONE_OPTIONAL) for each in (node, *variants))
            return slot("date", formats=formats, needs_zone=not local)
        pointed = not asks_for_new_words(key, description, number=False) and "duration" not in formats
        if pointed if verbatim is None else verbatim:
            return slot("text", formats=formats)
    elif any(inner.get(VERBATIM) for inner in descendants(node)):
        raise SchemaError(
            f"'{VERBATIM}' cannot be honoured in a value that is written whole, as under keys that are not listed.",
            "Remove it.",
        )
    return slot("written")


def _options(node: Node) -> tuple[Option, ...]:
    inner, _ = without_null(node)
    named = {repr(value): name for name, value in (named_values(node) or named_values(inner)).items()}
    lists = [listed_values(merged(v)) for keyword in UNIONS for v in inner.get(keyword, [])]
    values = listed_values(inner) or ([v for own in lists for v in own or ()] if all(lists) else [])
    values = values or ([True, False] if types(inner) == {"boolean"} else [])
    values = [*values, None] if None not in values and (values or types(node) == {"null"}) else values
    if not all(isinstance(value, SCALARS) for value in values):
        return ()
    return tuple(Option(value, label=named.get(repr(value))) for value in values if is_valid(value, node))


def _lists_its_keys(node: Node) -> bool:
    others, listed = node.get("additionalProperties"), node.get("properties", {})
    return (
        bool(listed)
        and (types(node) - {"null"} == {"object"} or "type" not in node)
        and not (isinstance(others, dict) and others)
        and not node.keys() & {"patternProperties", "minProperties", "maxProperties", "const", "enum"}
        and listed.keys() >= set(node.get("required", ()))
    )


def variant_nodes(node: Node, keyword: str) -> list[Node]:
    """A union's variants, each with the keywords that stand beside them."""
    shared = {key: value for key, value in node.items() if key != keyword and key not in NOTES}
    return [without_null(merged({"allOf": [part, shared]}))[0] for part in node[keyword]]


def find_tag(nodes: list[Node]) -> tuple[str, list[Value]] | None:
    """The key that has another constant in each variant, and those constants."""
    for key in nodes[0].get("properties", {}):
        lists = [listed_values(merged(node.get("properties", {}).get(key, True))) or [] for node in nodes]
        values = [found[0] for found in lists if len(found) == 1 and isinstance(found[0], SCALARS)]
        if len(set(values)) == len(nodes):
            return key, values
    return None


def variant_names(nodes: list[Node]) -> list[Value]:
    names = [
        node.get("title") or node.get(TYPE_NAME) or ", ".join(node.get("properties") or sorted(types(node)))
        for node in nodes
    ]
    return [name if names.count(name) == 1 else f"{name} {number}" for number, name in enumerate(names, 1)]
