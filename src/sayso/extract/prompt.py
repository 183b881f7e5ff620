"""The words that the model reads around a state when it extracts."""

import json
from collections.abc import Iterable
from typing import Any

from sayso.decide.prompt import canonical_options, option_literal
from sayso.extract.fields import Closed, Field, Labels, Open, Path, Record, Union
from sayso.extract.form import Form
from sayso.extract.inlining import Part
from sayso.extract.merging import listed_values, merged, types, without_null
from sayso.runtime.chat import Message
from sayso.schema import Option, YesNo

_TASK = "Extract these fields from the text as one JSON object. Use null for what the text does not give."
_FEW_OPTIONS = 40  # past this, only options that have a description are shown
_SHAPE_DEPTH = 4


def briefing(form: Form) -> list[Message]:
    """All that depends only on the schema, so that it is cached."""
    if isinstance(form.root, Open):
        task = f"Extract this from the text, as JSON. {form.root.instructions}".rstrip()
        return [{"role": "system", "content": f"{task}\n{_shape(form.root.schema)}"}]
    fields = sorted(form.fields, key=lambda field: field.path)
    lines = dict.fromkeys(_line(field) for field in fields if field.presence or not isinstance(field, Record))
    return [{"role": "system", "content": "\n".join([_TASK, *lines])}]


def cue(path: Path, known: Iterable[tuple[Path, Any]] = ()) -> str:
    """A JSON object, up to the colon after the last key of `path`, that begins with the `known` values."""
    inside: dict[str, Any] = {}
    for place, value in sorted(known, key=lambda pair: len(pair[0])):
        parent = inside
        for key in place[:-1]:
            parent[key] = dict(parent[key]) if isinstance(parent.get(key), dict) else {}
            parent = parent[key]
        parent[place[-1]] = value
    opened = []
    for key in path:
        before = "".join(f"{_json(other)}: {_json(value)}, " for other, value in inside.items() if other != key)
        opened.append(f"{{{before}{_json(key)}:")
        inside = inside[key] if isinstance(inside.get(key), dict) else {}
    return " ".join(opened)


def _line(field: Field) -> str:
    name = field.name
    if isinstance(field, Closed | Union):
        question = field.variable.question
        options = canonical_options(question)
        kind = _options(options[::-1] if isinstance(question, YesNo) else options)
        name = ".".join(field.variable.path)
    elif isinstance(field, Labels):
        kind = f"true or false for each of {_options(sorted(field.options, key=option_literal), ', ')}"
    else:
        kind = "object" if isinstance(field, Record) else _shape(field.schema)
    return f"{name}: {field.instructions} ({kind}{' or null' * bool(field.presence)})"


def _options(options: Iterable[Option], between: str = " or ") -> str:
    options = list(options)
    shown = options if len(options) <= _FEW_OPTIONS else [option for option in options if option.description]
    listed = [option_literal(option) + (f" for {option.description}" if option.description else "") for option in shown]
    return between.join([*listed, *["others" if shown else "one of many"] * (len(shown) < len(options))])


def _shape(part: Part, depth: int = 0) -> str:
    """A written value's form in few tokens, such as [{"name": string, "price": number}, ...]."""
    node, nullable = without_null(merged(part))
    variants = [*node.get("anyOf", []), *node.get("oneOf", [])]
    if (values := listed_values(node)) is not None:
        shape, nullable = " or ".join(map(_json, values)) if len(values) <= _FEW_OPTIONS else "one of many", False
    elif "properties" in node and depth < _SHAPE_DEPTH:
        inner = (f"{_json(key)}: {_shape(p, depth + 1)}" for key, p in node["properties"].items() if p is not False)
        shape = f"{{{', '.join(inner)}}}"
    elif "array" in types(node) and ("items" in node or "prefixItems" in node) and depth < _SHAPE_DEPTH:
        items = [_shape(item, depth + 1) for item in node.get("prefixItems", [])]
        items += [_shape(node["items"], depth + 1), "..."] if isinstance(node.get("items"), dict) else []
        shape = f"[{', '.join(items)}]"
    elif variants:
        shape = " or ".join(_shape(variant, depth) for variant in variants)
    else:
        named = node.get("format") or node.get("type", "anything")
        shape = named if isinstance(named, str) else " or ".join(named)
    note = f" ({node['description']})" if depth and node.get("description") else ""
    return shape + " or null" * nullable + note


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
