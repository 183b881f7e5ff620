"""Checks a JSON Schema for keywords that would be ignored, and readies it for llguidance."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sayso.errors import SchemaError

MAX_DEPTH = 32
MAX_PARTS = 50_000

_NOTES = {
    *("$schema", "$id", "$anchor", "$comment", "title", "description", "default", "examples"),
    *("deprecated", "readOnly", "writeOnly", "discriminator"),
}
_MAPS = {"properties", "patternProperties", "$defs", "definitions"}
_LISTS = {"anyOf", "oneOf", "allOf", "prefixItems"}
_SINGLES = {"items", "additionalProperties", "additionalItems"}
_RULES = {
    *("type", "enum", "const", "$ref", "required", "minProperties", "maxProperties", "minItems", "maxItems"),
    *("minLength", "maxLength", "pattern", "format", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
# llguidance's dates let through the year 0000, and 29 February in any year.
_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURS = "(?:0[48]|[2468][048]|[13579][26])"
_REAL_DAY = f"^(?:{_YEAR}-(?:0[13-9]|1[0-2]|02-[01]|02-2[0-8])|(?:[0-9]{{2}}{_FOURS}|{_FOURS}00)-02-29)"

Schema = dict[str, Any]


def schema_text(source: Any) -> str:
    """A JSON Schema given as data, as JSON text, as a file's `Path` or as a Python type, in JSON text."""
    try:
        if isinstance(source, Path):
            source = json.loads(source.read_bytes())
        elif isinstance(source, str):
            source = json.loads(source)
        elif not isinstance(source, Mapping | bool):
            source = _adapter(source).json_schema()
        return json.dumps({} if source is True else source, allow_nan=False, default=dict)
    except RecursionError:
        raise SchemaError(
            f"The JSON Schema is nested more than {MAX_DEPTH} levels deep.", "Flatten it."
        ) from None
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise SchemaError(f"json_schema must be a JSON Schema or a pydantic model ({cause}).") from None


def parse(source: Any, text: str) -> Any:
    """Finished output as data, or as an instance if the schema was a Python type."""
    if isinstance(source, Mapping | bool | str | Path):
        return json.loads(text)
    import pydantic

    try:
        return _adapter(source).validate_json(text)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise SchemaError(
            f"The output {text[:200]!r} fits the JSON Schema, but the type's own validator refused "
            f"{'.'.join(map(str, fault['loc'])) or 'it'}: {fault['msg']}.",
            "State that rule in the field's type.",
        ) from error


def prepare(text: str) -> Schema:
    """The schema that llguidance compiles. Whatever fits it fits the user's schema too."""
    schema = json.loads(text)
    if not isinstance(schema, dict):
        raise SchemaError(f"A JSON Schema must be an object that something can satisfy, not {text[:40]}.")
    parts = []
    for part in _parts(schema, "#", 0):
        parts.append(part)
        if len(parts) > MAX_PARTS:
            raise SchemaError(f"The JSON Schema has more than {MAX_PARTS:,} parts.", "Split it.")
    # Closing objects keeps a model from inventing keys, but is sound only where no schemas are combined.
    closable = not any(map(_combines, parts))
    for part in parts:
        listed = part.get("properties")
        if closable and listed and part.keys().isdisjoint({"minProperties", "patternProperties"}):
            required = part.get("required", [])
            if isinstance(required, list) and all(isinstance(key, str) and key in listed for key in required):
                part.setdefault("additionalProperties", False)
        _include_bounds(part)
        if part.get("format") in ("date", "date-time"):
            part.setdefault("allOf", []).append({"pattern": _REAL_DAY})
    # Fixed separators let the keys be forced, but a model that may not break the line after `[` closes it.
    if any(map(_may_hold_array, parts)):
        schema["x-guidance"] = {"whitespace_pattern": r"[ \n]{1,17}"}
    else:
        schema["x-guidance"] = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    return schema


def _include_bounds(part: Schema) -> None:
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


def _adapter(source: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(source)


def _parts(schema: Any, where: str, depth: int) -> Iterator[Schema]:
    if isinstance(schema, bool):
        return
    if not isinstance(schema, dict):
        raise SchemaError(f"The JSON Schema at {where} must be an object.")
    if depth > MAX_DEPTH:
        raise SchemaError(f"The JSON Schema is nested more than {MAX_DEPTH} levels deep.", "Flatten it.")
    for key in [key for key in schema if key.startswith("x-") and key != "x-guidance"]:
        del schema[key]  # by convention, notes for other tools
    if schema.get("uniqueItems") is False:
        del schema["uniqueItems"]
    yield schema
    for key, value in schema.items():
        if key in _MAPS and isinstance(value, dict):
            for name, part in value.items():
                yield from _parts(part, f"{where}/{key}/{name}", depth + 1)
        elif (key in _LISTS or key == "items") and isinstance(value, list):
            for index, part in enumerate(value):
                yield from _parts(part, f"{where}/{key}/{index}", depth + 1)
        elif key in _SINGLES:
            yield from _parts(value, f"{where}/{key}", depth + 1)
        elif key in _MAPS | _LISTS:
            raise SchemaError(f"{key!r} at {where} must be {'an object' if key in _MAPS else 'a list'}.")
        elif key not in _RULES | _NOTES:
            raise SchemaError(
                f"The JSON Schema keyword {key!r} at {where} is not supported.",
                "Remove it, or check it yourself on the output.",
            )
        elif key in ("const", "enum"):
            json.loads(json.dumps(value), parse_int=lambda digits: _check_exact(digits, where))


def _check_exact(digits: str, where: str) -> None:
    if abs(int(digits)) > 2**53:
        raise SchemaError(
            f"The number {digits} at {where} is too large to be kept exactly.", "Make it a string."
        )


def _combines(part: Schema) -> bool:
    beside = part.keys() & {"properties", "required", "minProperties", "patternProperties"}
    exclusive = "oneOf" in part and "discriminator" not in part
    return "allOf" in part or exclusive or bool(beside and part.keys() & {"anyOf", "oneOf", "$ref"})


def _may_hold_array(part: Schema) -> bool:
    if "type" in part:
        return "array" in str(part["type"])
    return part.keys().isdisjoint({"enum", "const", "$ref", "anyOf", "oneOf", "allOf", "properties"})
