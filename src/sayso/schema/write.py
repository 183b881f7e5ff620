"""Writing a schema out: as stored JSON, as a JSON Schema, and as YAML to edit."""

import json
import re
from typing import Any

from sayso.schema.fields import Schema
from sayso.schema.questions import Choice, Option, Question, Score, Tags, Value, YesNo

FORMAT_KEY = "schema_format"
FORMAT_VERSIONS = 1, 2  # the second has tags, and lets a choice's options have labels

_YAML_HEADER = """\
# A sayso schema. Try it with: sayso decide "some text" --schema THIS_FILE
#
# Each entry is a field: a name, and a question that the model answers about the text.
# The model reads the instructions in place of the name, so write short ones that stand alone.
#
#   type: choice    picks one of its `options`
#   type: boolean   answers true or false
#   type: score     picks one of its `levels`; the answer is the level's index, from 0
#   type: tags      picks any number of its `options`
#
# `sayso extract` and `sayso label` also take the types text, number, date and list.
# To say what options or levels mean, write `name: description` lines in place of `- name` lines.
# Put text in quotes if it holds a colon or a #, or could pass for a number, true, false or null.
"""
_TYPES = {Choice: "choice", YesNo: "boolean", Score: "score", Tags: "tags"}
_PLAIN = re.compile(r"[^\W\d_][\w ,.?'()/&-]*(?<! )")
# Our reader takes yes, no, on and off as text, but the user's other tools may not.
_RESERVED = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}
_LONGEST_PLAIN_KEY = 250  # YAML wants a '?' before a key of over 1,024 bytes


def to_json(schema: Schema) -> dict[str, Any]:
    """Plain JSON data that `read_schema`, in this and every later release, reads back as an equal schema."""
    version = 2 if schema.tags or any(map(_has_labels, schema.values())) else 1
    return {FORMAT_KEY: version, "questions": {name: _stored(q) for name, q in schema.items()}}


def type_name(question: Question) -> str:
    return next(name for kind, name in _TYPES.items() if isinstance(question, kind))


def _has_labels(question: Question) -> bool:
    return isinstance(question, Choice | Tags) and any(
        option.label is not None for option in question.options
    )


def _entry(option: Option, question: Question) -> dict[str, Any]:
    entry = {} if isinstance(question, Score) else {"value": option.value}
    notes = {"label": option.label, "description": option.description}
    return entry | {key: text for key, text in notes.items() if text is not None}


def _stored(question: Question) -> dict[str, Any]:
    if isinstance(question, YesNo):
        described = {"true": question.yes, "false": question.no}
        criteria = {answer: text for answer, text in described.items() if text is not None}
        stored = {"type": "boolean", "instructions": question.instructions}
        return {**stored, "criteria": criteria} if criteria else stored
    kind, key = type_name(question), "levels" if isinstance(question, Score) else "options"
    # A list, because the keys of a JSON object are all text.
    options = [entry if len(entry := _entry(o, question)) > 1 else o.shown for o in question.options]
    ordered = {"ordered": True} if kind == "choice" and question.ordered else {}
    return {"type": kind, "instructions": question.instructions, key: options, **ordered}


def to_json_schema(schema: Schema) -> dict[str, Any]:
    """The JSON Schema of a decision's `values`: every field is required, and no other is allowed."""
    return {
        "type": "object",
        "properties": {name: _property(question) for name, question in schema.items()},
        "required": list(schema),
        "additionalProperties": False,
    }


def _property(question: Question) -> dict[str, Any]:
    described: dict[str, Any] = {"description": question.instructions} if question.instructions else {}
    options = question.options
    if isinstance(question, Tags):
        return {"type": "array", **described, "items": _property(Choice("", options)), "uniqueItems": True}
    if any(option.label is not None or option.description is not None for option in options):
        branches = [
            {"const": option.value}
            | ({} if option.label is None else {"title": option.label})
            | ({} if option.description is None else {"description": option.description})
            for option in options
        ]
        described["anyOf"] = branches
    elif not isinstance(question, YesNo):
        described["enum"] = [option.value for option in options]
    kinds = {type(option.value) for option in options}
    name = {str: "string", int: "integer", bool: "boolean"}.get(kinds.pop()) if len(kinds) == 1 else None
    return {"type": name, **described} if name else described


def to_yaml(schema: Schema) -> str:
    """The schema as commented YAML for a person to edit. `read_schema` reads it back as an equal schema."""
    # Written by hand because PyYAML writes no comments, and quotes by other rules than our reader's.
    blocks = ["\n".join([_key(name, ""), *_yaml_lines(question)]) + "\n" for name, question in schema.items()]
    return "\n".join([_YAML_HEADER, *blocks])


def _yaml_lines(question: Question) -> list[str]:
    lines = [f"  type: {type_name(question)}", f"  instructions: {_scalar(question.instructions)}"]
    described = any(option.description is not None for option in question.options)
    if isinstance(question, YesNo):
        if not described:
            return lines
        lines.append("  criteria:  # what each answer means")
    elif isinstance(question, Score):
        lines.append("  levels:  # lowest first")
    else:
        lines += ["  ordered: true  # the options form a scale"] if question.ordered else []
        lines.append("  options:")
    labelled = _has_labels(question)
    for option in question.options:
        if labelled:
            lines.append(
                "    - " + "\n      ".join(f"{k}: {_scalar(v)}" for k, v in _entry(option, question).items())
            )
        elif described:
            text = "" if option.description is None else f" {_scalar(option.description)}"
            lines.append(_key(option.shown, "    ") + text)
        else:
            lines.append(f"    - {_scalar(option.shown)}")
    return lines


def _key(value: Value, indent: str) -> str:
    text = _scalar(value)
    return f"{indent}{text}:" if len(text) <= _LONGEST_PLAIN_KEY else f"{indent}? {text}\n{indent}:"


def _scalar(value: Value) -> str:
    if isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _RESERVED:
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(
        character if character.isprintable() else f"\\U{ord(character):08x}" for character in quoted
    )
