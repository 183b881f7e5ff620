"""Turns an output's JSON Schema into one that llguidance's token masks can follow."""

import copy

from sayso.generate.json_schema import CHECKED, mask_pattern, output_schema, roots
from sayso.schema.jsonschema.keywords import NAMES, Node, descendants
from sayso.schema.jsonschema.repairs import write_names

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


def mask_schema(text: str, *, names: bool) -> Node:
    """The schema that llguidance compiles. With `names`, an enum's names are written in place of its numbers."""
    schema = copy.deepcopy(output_schema(text).root)
    if names:
        write_names(roots(schema))
    parts = [part for root in roots(schema) for part in descendants(root)]
    for part in parts:
        _loosen(part)
    parts = [part for root in roots(schema) for part in descendants(root)]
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
        part["pattern"] = mask_pattern(part)
    keys = part.get("propertyNames")
    if isinstance(keys, dict) and part.keys().isdisjoint({"properties", "patternProperties", "required"}):
        lengths = f"^.{{{int(keys.get('minLength', 0))},{int(keys.get('maxLength', 0)) or ''}}}$"
        pattern = mask_pattern(keys) or _KEY_PATTERNS.get(keys.get("format", ""), lengths)
        part["patternProperties"] = {pattern: part.get("additionalProperties", True)}
        part["additionalProperties"] = False
    for key in part.keys() & {*CHECKED, "title", NAMES}:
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


def _combines(part: Node) -> bool:
    beside = part.keys() & {"properties", "required", "minProperties", "patternProperties"}
    exclusive = "oneOf" in part and "discriminator" not in part
    return "allOf" in part or exclusive or bool(beside and part.keys() & {"anyOf", "oneOf", "$ref"})


def _may_hold_array(part: Node) -> bool:
    if "type" in part:
        return "array" in str(part["type"])
    return part.keys().isdisjoint({"enum", "const", "$ref", "anyOf", "oneOf", "allOf", "properties"})
