"""A model writes an option's name for its value, and may repeat an item of a set. Both are put right afterwards."""

import json
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from sayso.schema.jsonschema.keywords import NAMES, Node, descendants
from sayso.schema.jsonschema.merging import types
from sayso.schema.jsonschema.validation import check_keywords, errors
from sayso.schema.option_names import telling_names
from sayso.schema.questions import SCALARS, Value

_Repairs = dict[tuple[str | int, ...], Any]  # by place: the value of a name, or _REPEATS
_COMBINING = {"$ref", "allOf", "anyOf", "oneOf"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "enum", "const"}
_REPEATS, _OPEN = object(), object()


def named_values(node: Node) -> dict[str, Value]:
    """The values that a normalised schema lists, by name, if their names tell a model more than they do."""
    values, names = node.get("enum"), node.get(NAMES)
    branches = node.get("oneOf") or node.get("anyOf")
    if values is None and isinstance(branches, list) and all(isinstance(part, dict) for part in branches):
        branches = [part for part in branches if part.get("type") != "null"]
        values = [part["const"] if "const" in part else _only(part.get("enum")) for part in branches]
        names = [part.get("title") for part in branches]
    if not isinstance(values, list) or not isinstance(names, list) or len(values) < 2 or _OPEN in values:
        return {}
    if len(names) < len(values):  # OpenAPI lists null, and gives it no name
        values = [value for value in values if value is not None]
    named = dict(zip(telling_names(names, values) or (), values, strict=False))
    texts = {value for value in values if isinstance(value, str)}
    if any(name in texts and name != value for name, value in named.items()):
        return {}
    return {name: value for name, value in named.items() if value is not None}


def _only(values: object) -> Any:
    return (
        values[0]
        if isinstance(values, list) and len(values) == 1 and isinstance(values[0], SCALARS)
        else _OPEN
    )


def write_names(schemas: Sequence[Node]) -> None:
    """Put the names in the place of the values throughout `schemas`."""
    parts = [part for schema in schemas for part in descendants(schema)]
    named = [(part, names) for part in parts if (names := named_values(part))]
    if named and any(_bounds_another(part) for part in parts if not named_values(part)):
        return
    for part, names in named:
        check_keywords(part)
        branches = [*part.get("oneOf", []), *part.get("anyOf", [])]
        listed = None in part.get("enum", []) or any("null" in types(branch) for branch in branches)
        nullable = listed and not any(errors(None, _beside(part)))
        allowed = [name for name, value in names.items() if not any(errors(value, _beside(part)))]
        definitions = {key: part[key] for key in part.keys() & {"$defs"}}
        part.clear()
        part.update(definitions, enum=[*allowed, *([None] if nullable else [])])


def _bounds_another(part: Node) -> bool:
    """Whether it sets a number's rule on another schema, which no name written there would pass."""
    together = part.get("allOf", [])
    sides = [part, *(together if len(together) > 1 else ())] if part.keys() & _COMBINING else []
    return any(
        isinstance(s, dict) and (s.keys() & _BOUNDS or s.get("type") in ("integer", "number")) for s in sides
    )


def _beside(part: Node) -> Node:
    """The keywords beside a list of values, which may rule some of them out."""
    return {key: value for key, value in part.items() if key not in {"enum", *_COMBINING}}


def repaired(value: Any, schema: Node) -> Any:
    """`value` with each name replaced by what it stands for, and the first of equal items in each set."""
    root = [value]
    # A repair can make an item equal to its neighbour, which calls for another.
    while repairs := {
        p: r for fault in errors(root[0], schema) for p, r in (_repairs([fault], (0,)) or {}).items()
    }:
        for path in sorted(repairs, key=len, reverse=True):
            holder: Any = root
            for step in path[:-1]:
                holder = holder[step]
            holder[path[-1]] = _firsts(holder[path[-1]]) if repairs[path] is _REPEATS else repairs[path]
    return root[0]


def _repairs(faults: Iterable[Any], within: tuple[str | int, ...]) -> _Repairs | None:
    """What would mend all of jsonschema's `faults`. In a union, that is for the first branch that can be mended."""
    found: _Repairs = {}
    for fault in sorted(faults, key=lambda fault: bool(fault.context)):  # a wrong tag ends it at once
        path, given = (*within, *fault.path), fault.instance
        names = (
            named_values(fault.schema) if isinstance(given, str) and isinstance(fault.schema, dict) else {}
        )
        if fault.validator == "uniqueItems":
            found[path] = _REPEATS
        elif names and names.get(given, given) != given:
            found[path] = names[given]
        else:
            branches = groupby(
                fault.context, key=lambda inner: inner.schema_path[0] if inner.schema_path else None
            )
            if not (mended := next(filter(None, (_repairs(own, path) for _, own in branches)), None)):
                return None
            found |= mended
    return found


def _firsts(items: list[Any]) -> list[Any]:
    firsts: dict[str, Any] = {}
    for item in items:
        same = json.loads(json.dumps(item), parse_float=lambda n: int(f) if (f := float(n)) % 1 == 0 else f)
        firsts.setdefault(json.dumps(same, sort_keys=True), item)
    return list(firsts.values())
