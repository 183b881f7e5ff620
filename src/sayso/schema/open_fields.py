"""Open fields in the notation of questions: text, numbers, dates, lists and objects. They become a JSON Schema."""

from collections.abc import Mapping
from typing import Any

from sayso.errors import SchemaError
from sayso.messages import show
from sayso.schema.errors import in_field
from sayso.schema.fields import Schema
from sayso.schema.jsonschema.keywords import QUESTION, VERBATIM, Node
from sayso.schema.question_dicts import (
    INSTRUCTION_KEYS,
    check_keys,
    folded_type,
    is_open,
    one_of,
    read_flag,
    read_question,
)
from sayso.schema.questions import Question
from sayso.schema.write import to_json, to_json_schema

_VALUES: dict[str, Node] = {
    "text": {"type": "string"},
    "number": {"type": "number"},
    "integer": {"type": "integer"},
    "date": {"type": "string", "format": "date"},
}
_ITEM_KEYS = ("of", "items")
_OWN_KEYS = {"text": ("verbatim",), "list": (*_ITEM_KEYS, "fields"), "object": ("fields",)}


def object_schema(fields: object) -> Node:
    """The JSON Schema of `{name: field}`. Every key is required: an optional field is one that may be null."""
    if not isinstance(fields, Mapping) or not fields:
        raise SchemaError(f"its fields are {show(fields)}.", "Write `name: field` lines under 'fields'.")
    properties = {}
    for name, given in fields.items():
        with in_field(name):
            if not isinstance(name, str):
                raise SchemaError(f"its name must be text, not {show(name)}.", "Write it in quotes.")
            properties[name] = _field(name, given)
    return {"type": "object", "properties": properties, "required": [*fields], "additionalProperties": False}


def _field(name: str, source: object) -> Node:
    if not is_open(source):
        return _closed(read_question(name, source))
    given = source if isinstance(source, Mapping) else {"type": source}
    kind = folded_type(given["type"])
    check_keys(given, ("type", *INSTRUCTION_KEYS, "optional", *_OWN_KEYS.get(kind, ())))
    if kind in _VALUES:
        node = dict(_VALUES[kind])
    elif kind == "object":
        node = object_schema(given.get("fields"))
    elif "fields" in given and one_of(given, (*_ITEM_KEYS, "fields")) is given["fields"]:
        node = {"type": "array", "items": object_schema(given["fields"])}
    else:
        item = one_of(given, _ITEM_KEYS)
        node = {"type": "array", "items": _field(name, "text" if item is None else item)}
    if (instructions := one_of(given, INSTRUCTION_KEYS)) is not None:
        if not isinstance(instructions, str):
            raise SchemaError(f"its instructions must be text, not {show(instructions)}.", "Use quotes.")
        node["description"] = instructions
    if read_flag(given, "optional"):
        node["type"] = [node["type"], "null"]
    return node | ({VERBATIM: read_flag(given, "verbatim")} if "verbatim" in given else {})


def _closed(question: Question) -> Node:
    """JSON Schema has no word for a scale, so the question itself travels along."""
    try:
        alone = Schema({"field": question})
    except SchemaError as error:
        raise SchemaError(getattr(error, "fault", error.cause), error.fix) from None
    node: dict[str, Any] = to_json_schema(alone)["properties"]["field"]
    return node | {QUESTION: to_json(alone)["questions"]["field"]}
