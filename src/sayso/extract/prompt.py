"""The words that the model reads around a state when it points. They go on from the decider's.

So one KV cache of a state serves both. Fits of open fields rely on these words.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from sayso.decide.adapter.wording import PromptFormat
from sayso.extract.fields import Open
from sayso.schema.jsonschema.keywords import Part
from sayso.schema.jsonschema.merging import listed_values, merged, types, without_null
from sayso.schema.jsonschema.repairs import named_values

_FEW_OPTIONS = 40  # past this, they are not listed
_SHAPE_DEPTH = 4


@dataclass(frozen=True)
class FormPrompt:
    """`task` is what the schema says of itself. The cues are plain text, still to be escaped."""

    format: PromptFormat
    task: str

    def with_example(self, text: str) -> "FormPrompt":
        """`text` has been escaped."""
        return replace(self, format=replace(self.format, example=f"{self.format.example}{text}\n\n"))

    @property
    def trunk(self) -> str:
        """The start that all cues share."""
        return f" {_sentence(self.task)}".rstrip()

    def cue(self, field: Open, known: Iterable[tuple[str, Any]] = ()) -> str:
        """From the end of the state up to the field's value. `known` has the values that it comes after."""
        seen, asked = (
            "".join(f"{as_json(name)}: {as_json(value)}, " for name, value in known),
            field.instructions,
        )
        if types(field.schema) & {"array", "object"}:
            asked = f"{_sentence(asked)}Give all that the text has, in JSON: {_shape(field.schema)}"
        return f"{self.trunk} {asked}{self.format.after_question} {{{seen}{as_json(field.slot.key or 'answer')}: "


def _sentence(text: str) -> str:
    text = text.strip()
    return text and (f"{text} " if text[-1] in ".?!:" else f"{text}. ")


def _shape(part: Part, depth: int = 0) -> str:
    """A written value's form in few tokens, such as [{"name": string, "price": number}, ...]."""
    node, nullable = without_null(merged(part))
    variants = [*node.get("anyOf", []), *node.get("oneOf", [])]
    if (values := [*named_values(node)] or listed_values(node)) is not None:
        shape = " or ".join(map(as_json, values)) if len(values) <= _FEW_OPTIONS else "one of many"
        nullable = False
    elif "properties" in node and depth < _SHAPE_DEPTH:
        inner = (
            f"{as_json(key)}: {_shape(p, depth + 1)}"
            for key, p in node["properties"].items()
            if p is not False
        )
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
    return f"{shape} or null{note}" if nullable else shape + note


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
