"""Readies a JSON Schema for llguidance, and checks what is written under it."""

import copy
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from sayso.errors import SchemaError
from sayso.generate.limits import check_json_schema
from sayso.messages import describe_error, show
from sayso.schema.documents import read_text
from sayso.schema.errors import at_pointer
from sayso.schema.jsonschema.keywords import NAMES, NOTES, Node, Part, descendants, map_children
from sayso.schema.jsonschema.normalise import normalise, warn_of_keywords, with_null
from sayso.schema.jsonschema.pydantic_export import NO_JSON, pydantic_document
from sayso.schema.jsonschema.references import References
from sayso.schema.jsonschema.repairs import named_values, repaired, write_names
from sayso.schema.jsonschema.validation import check_keywords, errors
from sayso.schema.limits import MAX_DEPTH, check_brackets
from sayso.schema.regexes import compiled_pattern, loosened

_CHECKED = {"uniqueItems", "propertyNames"}  # no mask can follow these, so they are checked on the output
_BOUNDS = {
    *("required", "minProperties", "maxProperties", "minItems", "maxItems", "uniqueItems"),
    *("minLength", "maxLength", "pattern"),
    *("multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_SUPPORTED = {
    *("properties", "patternProperties", "anyOf", "oneOf", "allOf", "prefixItems", "items", "discriminator"),
    *("additionalProperties", "type", "enum", "const", "$ref", "format"),
    *(_BOUNDS - _CHECKED),
}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri")
_UUID = "^[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-%d[0-9a-fA-F]{3}-[89abAB][0-9a-fA-F]{3}-[0-9a-fA-F]{12}$"
# llguidance's dates let through the year 0000, and 29 February in any year.
_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURS = "(?:0[48]|[2468][048]|[13579][26])"
_REAL_DAY = f"^(?:{_YEAR}-(?:0[13-9]|1[0-2]|02-[01]|02-2[0-8])|(?:[0-9]{{2}}{_FOURS}|{_FOURS}00)-02-29)"
# What a format asks of a string, beyond what llguidance knows of it. Any other format is an annotation.
_FORMAT_RULES: dict[str, Node] = {
    **{name: {"pattern": _REAL_DAY} for name in ("date", "date-time")},
    **{f"uuid{version}": {"pattern": _UUID % version} for version in range(1, 9)},
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
}
_KEY_PATTERNS = {
    "uuid": "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$",
    "date": "^[12][0-9]{3}-[01][0-9]-[0-3][0-9]$",
}


def schema_text(source: Any) -> str:
    """A JSON Schema given as data, as JSON text, as a file's `Path` or as a Python type, in JSON text."""
    try:
        if isinstance(source, Path | str):
            text = read_text(source) if isinstance(source, Path) else source
            check_brackets(text)
            source = json.loads(text)
        elif not isinstance(source, Mapping | bool):
            source = pydantic_document(source)
        return json.dumps({} if source is True else source, allow_nan=False, default=dict)
    except SchemaError as error:
        if not isinstance(source, Path | str):
            raise
        raise error.within("Cannot use this json_schema") from None
    except RecursionError:
        raise SchemaError(
            f"The JSON Schema is nested more than {MAX_DEPTH} levels deep.", "Flatten it."
        ) from None
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        cause = describe_error(error)
        raise SchemaError(f"json_schema must be a JSON Schema or a pydantic model ({cause}).") from None


def parse(source: Any, text: str) -> Any:
    """Finished output as data, or as an instance if the schema was a Python type."""
    if isinstance(source, Mapping | bool | str | Path):
        return json.loads(text)
    import pydantic

    try:
        return pydantic.TypeAdapter(source).validate_json(text)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise SchemaError(
            f"The output {text[:200]!r} fits the JSON Schema, but the type's own validator refused "
            f"{'.'.join(map(str, fault['loc'])) or 'it'}: {fault['msg']}.",
            "State that rule in the field's type.",
        ) from error


@dataclass(frozen=True)
class OutputSchema:
    """A user's schema, normalised, with the target of every reference in its `$defs`."""

    root: Node

    @cached_property
    def parts(self) -> list[Node]:
        return [part for root in _roots(self.root) for part in descendants(root)]

    @cached_property
    def rewrites(self) -> bool:
        """Whether `finish` may change a text."""
        return any("uniqueItems" in part or named_values(part) for part in self.parts)

    @cached_property
    def needs_check(self) -> bool:
        """Whether it has a rule that its mask does not follow."""
        return any(part.keys() & _CHECKED or _pattern(part) != part.get("pattern") for part in self.parts)

    def fault(self, text: str) -> SchemaError | None:
        try:
            fault = next(errors(json.loads(text), self.root), None)
        except (RecursionError, ValueError):
            return SchemaError("The output nests too deeply, or has too long a number, to be checked.")
        return fault and SchemaError(
            f"The model wrote {show(fault.instance)} at /{'/'.join(map(str, fault.path))}, which breaks the "
            f"schema's {fault.validator!r}. That rule can only be checked afterwards.",
            "Say it in the prompt, or state it with a pattern that does not look around.",
        )

    def finish(self, text: str) -> str:
        """What was written under `prepare(names=True)`, as JSON that validates."""
        if self.rewrites:
            with suppress(RecursionError, ValueError):  # which `fault` reports
                if (mended := repaired(json.loads(text), self.root)) != json.loads(text):
                    text = json.dumps(mended, ensure_ascii=False)
        if fault := self.fault(text):
            raise fault
        return text


@lru_cache(maxsize=64)
def output_schema(text: str) -> OutputSchema:
    document = json.loads(text)
    if not isinstance(document, dict):
        raise SchemaError(f"A JSON Schema must be an object that something can satisfy, not {text[:40]}.")
    check_json_schema(document)
    schema, definitions = _Translator(document).translate()
    warn_of_keywords(document)
    output = OutputSchema(schema | {"$defs": definitions} if definitions else schema)
    if output.rewrites or output.needs_check:
        # llguidance skips a keyword that is not for its schema's type, but the validator may apply it.
        for part in output.parts:
            check_keywords({key: part[key] for key in part.keys() & _BOUNDS})
    return output


def _roots(schema: Node) -> list[Any]:
    return [schema, *schema.get("$defs", {}).values()]


def _pattern(part: Node) -> Any:
    return loosened(given, whole=False) if isinstance(given := part.get("pattern"), str) else given


def prepare(text: str, *, names: bool) -> Node:
    """The schema that llguidance compiles. With `names`, an enum's names are written in place of its numbers."""
    schema = copy.deepcopy(output_schema(text).root)
    if names:
        write_names(_roots(schema))
    parts = [part for root in _roots(schema) for part in descendants(root)]
    for part in parts:
        _loosen(part)
    parts = [part for root in _roots(schema) for part in descendants(root)]
    # Closing objects keeps a model from inventing keys, but is sound only where no schemas are combined.
    closable = not any(map(_combines, parts))
    for part in parts:
        listed = part.get("properties")
        if closable and listed and part.keys().isdisjoint({"minProperties", "patternProperties"}):
            required = part.get("required", [])
            if isinstance(required, list) and all(isinstance(key, str) and key in listed for key in required):
                part.setdefault("additionalProperties", False)
        _include_bounds(part)
        if isinstance(name := part.get("format"), str):
            if name in _FORMAT_RULES:
                part.setdefault("allOf", []).append(_FORMAT_RULES[name])
            if name not in _FORMATS:
                del part["format"]
    # Fixed separators let the keys be forced, but a model that may not break the line after `[` closes it.
    if any(map(_may_hold_array, parts)):
        schema["x-guidance"] = {"whitespace_pattern": r"[ \n]{1,17}"}
    else:
        schema["x-guidance"] = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    return schema


def _loosen(part: Node) -> None:
    """Keep of each rule what a mask can follow."""
    if "pattern" in part:
        part["pattern"] = _pattern(part)
    keys = part.get("propertyNames")
    if isinstance(keys, dict) and part.keys().isdisjoint({"properties", "patternProperties", "required"}):
        lengths = f"^.{{{int(keys.get('minLength', 0))},{int(keys.get('maxLength', 0)) or ''}}}$"
        pattern = _pattern(keys) or _KEY_PATTERNS.get(keys.get("format", ""), lengths)
        part["patternProperties"] = {pattern: part.get("additionalProperties", True)}
        part["additionalProperties"] = False
    for key in part.keys() & {*_CHECKED, "title", NAMES}:
        del part[key]


def _include_bounds(part: Node) -> None:
    """Move each exclusive bound a hair inward and include it. llguidance lets 0 through for 0 < x < 1."""
    ends = (("exclusiveMinimum", "minimum", 1, max), ("exclusiveMaximum", "maximum", -1, min))
    bounds = [part[key] for end in ends for key in end[:2] if key in part]
    if part.get("type") == "integer" or not all(type(bound) in (int, float) for bound in bounds):
        return
    for exclusive, inclusive, inward, tighter in ends:
        if exclusive in part and abs(bound := part[exclusive]) < 1e9:
            places = 12 - max(len(str(int(abs(bound)))), 3)
            if not any(0 < abs(other - bound) < 1000 * 10**-places for other in bounds):
                moved = round(part.pop(exclusive) + inward * 10**-places, places)
                part[inclusive] = tighter(moved, part.get(inclusive, moved))


class _Translator:
    """Normalises a document, and gathers the targets of its references, wherever they stood."""

    def __init__(self, document: Node) -> None:
        self._document, self._references = document, References(document)
        self._names: dict[int, str] = {}  # by the target's id
        self._targets: list[tuple[Any, str]] = []

    def translate(self) -> tuple[Node, dict[str, Part]]:
        """The schema and its `$defs`."""
        root = self._part(self._document, "#")
        assert isinstance(root, dict)
        # The list grows while it is read, as targets name further targets.
        return root, {self._names[id(target)]: self._part(target, at) for target, at in self._targets}

    def _part(self, given: Any, where: str) -> Part:
        if isinstance(given, bool):
            return given
        if not isinstance(given, dict):
            raise SchemaError(f"The JSON Schema at {where} must be an object.")
        if given.get("$comment") == NO_JSON:
            raise SchemaError(f"{NO_JSON}: {where}.", "Use another.")
        node = normalise(given, self._references)
        nullable = node.pop("nullable", False)
        if node.get("uniqueItems") is False:
            del node["uniqueItems"]
        # Dropping repeats could leave too few items, or move one from its place.
        checked = (
            {"propertyNames"}
            if "prefixItems" in node or node.get("minItems") not in (None, 0, 1)
            else _CHECKED
        )
        if refused := sorted((node.keys() - _SUPPORTED - checked - NOTES) | (given.keys() & {"x-guidance"})):
            raise SchemaError(
                f"The JSON Schema keyword {refused[0]!r} at {where} is not supported.",
                "Remove it, or check it yourself on the output.",
            )
        node = {
            key: value for key, value in node.items() if key not in NOTES - {"title", "discriminator", NAMES}
        }
        with at_pointer(where):
            if _pattern(node) != node.get("pattern"):
                compiled_pattern(node["pattern"])
        for key in node.keys() & {"const", "enum"}:
            json.loads(json.dumps(node[key]), parse_int=lambda digits: _check_exact(digits, where))
        if "$ref" in node:
            with at_pointer(where):
                target = self._references.target(given)
            if id(target) not in self._names:
                self._names[id(target)] = f"type{len(self._names)}"
                self._targets.append((target, node["$ref"]))
            node["$ref"] = f"#/$defs/{self._names[id(target)]}"
        node = map_children(node, where, lambda child, at, _: self._part(child, at))
        if "propertyNames" in node:
            check_keywords(node["propertyNames"])
        return with_null(node, {}) if nullable else node


def _check_exact(digits: str, where: str) -> None:
    if abs(int(digits)) > 2**53:
        raise SchemaError(
            f"The number {digits} at {where} is too large to be kept exactly.", "Make it a string."
        )


def _combines(part: Node) -> bool:
    beside = part.keys() & {"properties", "required", "minProperties", "patternProperties"}
    exclusive = "oneOf" in part and "discriminator" not in part
    return "allOf" in part or exclusive or bool(beside and part.keys() & {"anyOf", "oneOf", "$ref"})


def _may_hold_array(part: Node) -> bool:
    if "type" in part:
        return "array" in str(part["type"])
    return part.keys().isdisjoint({"enum", "const", "$ref", "anyOf", "oneOf", "allOf", "properties"})
