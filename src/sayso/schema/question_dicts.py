"""Questions written as plain data: System One's, the enum/boolean notation, and what `to_json` writes."""

import json
import re
from collections.abc import Mapping, Set
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from sayso.errors import SchemaError
from sayso.messages import did_you_mean, show
from sayso.schema.errors import in_field
from sayso.schema.fields import Schema
from sayso.schema.limits import check_field_count, check_shape
from sayso.schema.questions import Choice, Option, Question, Score, Tags, YesNo

_KINDS: dict[str, type[Question]] = {
    "choice": Choice,
    "enum": Choice,
    "boolean": YesNo,
    "bool": YesNo,
    "yesno": YesNo,
    "noul": YesNo,
    "predicate": YesNo,
    "score": Score,
    "tags": Tags,
}
_OPEN_TYPES = ("text", "number", "integer", "date", "list", "object")
_TYPES_HINT = "Use choice, boolean, score or tags. To extract, there are text, number, date and list too."
INSTRUCTION_KEYS = ("instructions", "description")
_OPTION_KEYS = ("criteria", "choices", "options", "levels")
_KEYS = ("type", *INSTRUCTION_KEYS, *_OPTION_KEYS, "ordered")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_YES_NO_KEYS = {"true": "yes", "yes": "yes", "false": "no", "no": "no"}


def read_questions(fields: Mapping[Any, Any]) -> Schema:
    """A schema from `{name: question}`, where each question is an object or plain data."""
    check_field_count(len(fields))
    questions = {}
    for name, given in fields.items():
        with in_field(name):
            questions[name] = read_question(name, given)
    return Schema(questions)


def words(name: object) -> str:
    """Instructions for a field that has none: 'wants_refund' and 'wantsRefund' give 'Wants refund'."""
    if not isinstance(name, str):
        return ""  # the name itself is refused when the schema is built
    spaced = re.sub(r"(?<=[a-z])[A-Z](?=[a-z])", lambda match: " " + match[0].lower(), name)
    spaced = spaced.replace("_", " ").strip() or name
    return spaced[:1].upper() + spaced[1:]


def question_kind(name: object) -> type[Question] | None:
    return _KINDS.get(folded_type(name))


def is_open(given: object) -> bool:
    """Whether the field is a value to extract, such as a date. A list that has options is `Tags`."""
    if not isinstance(given, Mapping):
        return folded_type(given) in _OPEN_TYPES
    return folded_type(given.get("type")) in _OPEN_TYPES and given.keys().isdisjoint(_OPTION_KEYS)


def folded_type(name: object) -> str:
    """Without its case and punctuation, as in 'Boolean' or 'yes/no'."""
    return "bool" if name is bool else re.sub("[ /_-]", "", name.lower()) if isinstance(name, str) else ""


def _closed_type(kind: Any) -> list[Any] | None:
    """The values of bool, an Enum, a Literal, or a union of those and None."""
    if get_origin(kind) in (Union, UnionType):
        parts = list(map(_closed_type, get_args(kind)))
        return None if None in parts else [value for part in parts for value in part or ()]
    if isinstance(kind, type) and issubclass(kind, Enum):
        return list(kind)
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [False, True] if kind is bool else [None] if kind is NoneType else None


def _written_out(name: object, given: object) -> Mapping[Any, Any]:
    """A question that is given by its type or its options alone, as a dict."""
    if isinstance(given, Mapping):
        return given
    if get_origin(given) in (list, set, frozenset) and (tags := _closed_type(get_args(given)[0])):
        return {"type": "tags", "options": tags}
    options = given if isinstance(given, list | tuple | range | Set) else _closed_type(given)
    if question_kind(given) is YesNo or (isinstance(options, list | tuple) and _is_both_answers(options)):
        return {"type": "boolean"}
    if options is None or name == "questions":
        raise SchemaError(
            f"{show(given)} is not a question.",
            "Use Choice, YesNo, Score or Tags, a list of options, "
            "or {type: choice, instructions: ..., options: [...]}.",
        )
    return {"type": "enum", "options": options, "ordered": isinstance(options, range)}


def read_question(name: object, source: object) -> Question:
    if isinstance(source, Question):
        return source
    given = _written_out(name, source)
    named = "tags" if folded_type(given.get("type")) == "list" else given.get("type")
    if (kind := question_kind(named)) is None:
        cause = "it has no 'type'." if named is None else f"the type {show(named)} is unknown."
        fix = did_you_mean(named, [*_KINDS, *_OPEN_TYPES]) or _TYPES_HINT
        if folded_type(named) in _OPEN_TYPES:
            cause, fix = f"the type {show(named)} takes no options.", "Remove them, or use the type choice."
        elif "enum" in given or folded_type(named) in ("string", "array"):
            fix = f"{_TYPES_HINT} In a JSON Schema, the fields go under 'properties'."
        raise SchemaError(cause, fix.lstrip())
    check_keys(given, _KEYS)
    options = one_of(given, _OPTION_KEYS)
    instructions = _text(one_of(given, INSTRUCTION_KEYS))
    if instructions is None:
        # System One promises that an answer does not depend on the question's key.
        instructions = (
            words(name) if folded_type(named) in ("enum", "boolean", "bool", "yesno", "tags") else ""
        )
    if "ordered" in given and kind is not Choice:
        raise SchemaError("'ordered' is true or false, and only a choice takes it.", "Correct or remove it.")
    if kind is YesNo:
        return YesNo(instructions, **_yes_no(options))
    if options is None:
        raise SchemaError(
            "it has no options.", f"List them under '{'levels' if kind is Score else 'options'}'."
        )
    if kind is Choice:
        return Choice(instructions, _options(options, "value"), ordered=read_flag(given, "ordered"))
    if kind is Tags:
        return Tags(instructions, _options(options, "value"))
    if given.get("criteria") is not None and isinstance(options, list | tuple):
        # System One's levels are free content, so an object there is not {label, description}.
        return Score(instructions, map(_text, options))
    return Score(instructions, _options(options, "label"))


def read_flag(given: Mapping[Any, Any], key: str) -> bool:
    flag = given.get(key, False)
    flag = _TRUTHS.get(flag.lower()) if isinstance(flag, str) else flag
    if not isinstance(flag, bool):
        raise SchemaError(f"'{key}' is true or false, not {show(given[key])}.", "Correct or remove it.")
    return flag


def check_keys(given: Mapping[Any, Any], known: tuple[str, ...]) -> None:
    for key in given:
        if key not in known:
            meant = "instructions" if key in ("question", "prompt") else key
            fix = did_you_mean(meant, known) or f" The keys are {', '.join(known)}."
            raise SchemaError(f"the key {show(key)} is unknown.", fix.lstrip())


def one_of(given: Mapping[Any, Any], synonyms: tuple[str, ...]) -> Any:
    used = [key for key in synonyms if given.get(key) is not None]
    if len(used) > 1:
        raise SchemaError(f"it has both '{used[0]}' and '{used[1]}', which mean the same.", "Keep one.")
    return given[used[0]] if used else None


def _options(given: Any, value_key: str) -> Any:
    if not isinstance(given, list | tuple | Mapping):
        return _closed_type(given) or given  # the question takes it or reports it
    if isinstance(given, Mapping):
        return (Option(value, _text(description)) for value, description in given.items())
    return (_described(item, value_key) if isinstance(item, Mapping) else item for item in given)


def _described(item: Mapping[Any, Any], value_key: str) -> Option:
    if value_key not in item:
        raise SchemaError(
            f"the option {show(item)} has no '{value_key}'.",
            f"Write {{{value_key}: ..., description: ...}}, "
            "or put the option in quotes if it is text with a colon.",
        )
    check_keys(item, tuple(dict.fromkeys((value_key, "label", "description"))))
    label = item.get("label") if value_key == "value" else None
    return Option(item[value_key], _text(item.get("description")), label=label)


def _yes_no(given: object) -> dict[str, Any]:
    if given is None or (isinstance(given, list | tuple) and _is_both_answers(given)):
        return {}
    if not isinstance(given, Mapping):
        raise SchemaError("a yes/no question takes no list of options.", "Remove it, or use the type choice.")
    described: dict[str, Any] = {}
    for key, description in given.items():
        answer = _YES_NO_KEYS.get(str(key).lower()) if isinstance(key, str | bool) else None
        if answer is None or answer in described:
            raise SchemaError(f"a yes/no question describes 'true' and 'false' once each, not {show(key)}.")
        described[answer] = _text(description)
    return described


def _is_both_answers(given: list[Any] | tuple[Any, ...]) -> bool:
    return len(given) == 2 and all(type(value) is bool for value in given) and given[0] != given[1]


def _text(content: Any) -> Any:
    """System One allows an object or an array wherever it allows text; the model reads it as JSON."""
    if not isinstance(content, list | tuple | Mapping):
        return content
    check_shape(content)
    try:
        return json.dumps(content, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        raise SchemaError(f"{show(content)} is neither text nor JSON.", "Write it as text.") from None
