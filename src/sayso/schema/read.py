"""Telling the notations apart, and finding a schema by its name or path."""

import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar, cast

from sayso.errors import SchemaError
from sayso.messages import did_you_mean, show
from sayso.schema.documents import Document, parse_json, read_text
from sayso.schema.errors import FieldError, LineError
from sayso.schema.fields import Schema
from sayso.schema.jsonschema.keywords import TYPES
from sayso.schema.jsonschema.normalise import keyword_notices
from sayso.schema.jsonschema.options import read_json_schema, read_pydantic
from sayso.schema.limits import MAX_FIELDS, check_field_count, check_shape
from sayso.schema.question_dicts import is_open, question_kind, read_questions
from sayso.schema.questions import Question
from sayso.schema.write import FORMAT_KEY, FORMAT_VERSIONS

SchemaLike: TypeAlias = Schema | Mapping[str, Any] | type[Any] | str | os.PathLike[str]

PRESETS: Mapping[str, str] = MappingProxyType(
    {
        "support-triage": "Route a support ticket: team, urgency, mood, and what the customer wants.",
        "fraud-review": "Review a transaction or an account for signs of fraud.",
        "code-security": "Review a piece of code for security flaws.",
        "categories-255": "Put a product in one of 255 categories.",
    }
)

_SUFFIXES = (".json", ".yaml", ".yml")
_MARKS = ("$schema", "$ref", "anyOf", "oneOf", "allOf")

T = TypeVar("T")
JsonReader: TypeAlias = Callable[[Mapping[str, Any]], T]


def read_schema(source: SchemaLike, *, files: bool = True) -> Schema:
    """Read a schema in any notation, or raise `SchemaError`.

    Text is a preset's name, JSON or YAML, or the path of a file of either. With `files=False` no
    path is ever opened or looked up, which is right for a schema that comes from someone else.
    """
    if is_pydantic(source):
        return read_pydantic(cast(Any, source))
    return read_notation(source, files, read_json_schema)


def is_pydantic(source: object) -> bool:
    return isinstance(source, type) and hasattr(source, "model_json_schema")


def read_notation(source: object, files: bool, read_json: JsonReader[T]) -> Schema | T:
    """As `read_schema`, but a JSON Schema, wherever it is found, goes to `read_json`."""
    if isinstance(source, Schema):
        return source
    if isinstance(source, str | os.PathLike):
        return _read_named(source, files, read_json)
    return _read_data(source, read_json)


def _read_data(data: object, read_json: JsonReader[T]) -> Schema | T:
    if _is_lone_question(data):
        raise SchemaError("A question alone is not a schema.", "Give it a field name: {'name': question}.")
    if hasattr(type(data), "model_json_schema"):
        raise SchemaError(f"Pass the pydantic class {type(data).__name__} itself, not an instance of it.")
    if not isinstance(data, Mapping):
        raise SchemaError(
            f"{show(data)} is not a schema.",
            "Give a mapping of field names to questions, "
            "a pydantic model, a JSON Schema, a preset's name or a file.",
        )
    if len(data) > MAX_FIELDS:
        check_field_count(len(data))
    try:
        check_shape(data)
    except SchemaError as error:
        raise SchemaError(error.cause.capitalize(), error.fix) from None
    if _holds_fields(data.get("questions")):
        data = _unwrap(data)
    elif _is_json_schema(data):
        return read_json(data)
    if not any(map(is_open, data.values())):
        return read_questions(data)
    from sayso.schema.open_fields import object_schema

    return read_json(object_schema(data))


def schema_notices(data: object) -> list[str]:
    """What reading `data` warns of, for a caller whose user sees no warnings. It may be in any notation."""
    return keyword_notices(data) if isinstance(data, Mapping) and _is_json_schema(data) else []


def _is_json_schema(data: Mapping[Any, Any]) -> bool:
    kind = data.get("type")  # a field of that name may list its options
    typed = isinstance(kind, str) or (isinstance(kind, list) and all(name in TYPES for name in kind))
    marked = any(isinstance(data.get(key), str | list) for key in _MARKS)
    return typed or marked or _holds_fields(data.get("properties"))


def _is_question(value: object) -> bool:
    # A field named 'type' holds a question, never text, so this also tells fields from a single question.
    return isinstance(value, Question) or (isinstance(value, Mapping) and isinstance(value.get("type"), str))


def _is_lone_question(value: Any) -> bool:
    return isinstance(value, Question) or (_is_question(value) and question_kind(value["type"]) is not None)


def _holds_fields(value: object) -> bool:
    return isinstance(value, Mapping) and not _is_question(value)


def _unwrap(wrapper: Mapping[Any, Any]) -> Any:
    """The `questions` of a request, a workload or `to_json`. What stands beside them is not schema."""
    version = wrapper.get(FORMAT_KEY, 1)
    if version not in FORMAT_VERSIONS:
        raise SchemaError(
            f"'{FORMAT_KEY}' is {show(version)}, and this release reads up to {FORMAT_VERSIONS[-1]}.",
            "Upgrade sayso if a later release wrote the schema.",
        )
    for key, value in wrapper.items():
        if key != "state" and _is_lone_question(value):
            raise FieldError(
                key, "it stands beside 'questions', where it would be ignored.", "Move it inside."
            )
    return wrapper["questions"]


def _read_named(source: str | os.PathLike[str], files: bool, read_json: JsonReader[T]) -> Schema | T:
    name = os.fsdecode(source)
    if name in PRESETS and (isinstance(source, str) or not (files and os.path.isfile(name))):  # noqa: PTH113
        return _preset(name)
    if isinstance(source, str) and name.lstrip().startswith("{"):
        return _read_document("The schema", name, True, read_json)
    if isinstance(source, str) and re.search(r":\s", name) and ("\n" in name or not files):
        return _read_document("The schema", re.sub("\r\n?", "\n", name), False, read_json)
    if not files:
        raise SchemaError(
            f"There is no preset {show(name)}, and files are not read here.", _presets_hint(name)
        )
    return _read_file(name, read_json)


@cache
def _preset(name: str) -> Schema:
    return _read_file(str(Path(__file__).with_name("presets") / f"{name}.json"), read_json_schema)


def _read_file(name: str, read_json: JsonReader[T]) -> Schema | T:
    where = name if name.isprintable() and len(name) < 300 else show(name)
    path = Path(os.path.expanduser(name))  # noqa: PTH111  (Path's own raises for an unknown user)
    try:
        text = read_text(path)
    except SchemaError as error:
        raise _located(where, error) from None
    except (FileNotFoundError, NotADirectoryError, ValueError):
        hint = _files_hint(path) or _presets_hint(name)
        raise SchemaError(f"There is no preset or file named {show(name)}.", hint) from None
    except OSError as error:
        hint = _files_hint(path) if isinstance(error, IsADirectoryError) else ""
        raise SchemaError(
            f"Cannot read the schema {show(name)}: {error.strerror}.",
            hint or "Name a JSON or YAML file, or a preset.",
        ) from None
    suffix = path.suffix.lower()
    is_json = suffix == ".json" if suffix in _SUFFIXES else text.lstrip().startswith("{")
    return _read_document(where, text, is_json, read_json)


def _read_document(where: str, text: str, is_json: bool, read_json: JsonReader[T]) -> Schema | T:
    document = Document(None, {})
    try:
        if text.startswith("```"):
            raise LineError(1, "this is a Markdown code fence.", "Remove the lines with ```.")
        if not is_json:
            from sayso.schema.yaml_document import parse_yaml

            document = parse_yaml(text)
        elif text.strip():
            document = parse_json(text)
        if document.data is None:
            raise SchemaError("it is empty.", "Add a question, or start from a preset with `sayso init`.")
        return _read_data(document.data, read_json)
    except FieldError as error:
        name = error.field if isinstance(error.field, str | int | float | None) else None
        paths = [("questions", name), ("properties", name), (name,)]
        line = next((document.lines[path] for path in paths if path in document.lines), None)
        raise _located(where, error if line is None else LineError(line, error.cause, error.fix)) from None
    except SchemaError as error:
        raise _located(where, error) from None


def _located(where: str, error: SchemaError) -> SchemaError:
    return SchemaError(f"{where}{', ' if isinstance(error, LineError) else ': '}{error.cause}", error.fix)


def _presets_hint(name: str) -> str:
    return f"{did_you_mean(name, PRESETS)} The presets are {', '.join(PRESETS)}.".lstrip()


def _files_hint(path: Path) -> str:
    from difflib import get_close_matches

    try:
        names = [entry.name for entry in path.parent.iterdir() if entry.suffix.lower() in _SUFFIXES]
    except (OSError, ValueError):
        return ""
    near = get_close_matches(path.name[:200], names, n=1, cutoff=0.7)
    return f"Did you mean {show(str(path.with_name(near[0])))}?" if near else ""
