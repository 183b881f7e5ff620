"""A schema as the page's editor has it, and what an edit renames."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from sayso.errors import SchemaError
from sayso.label.draft import draft_schema
from sayso.messages import show
from sayso.schema import PRESETS, Choice, Option, Question, Schema, Score, Tags, YesNo, read_schema
from sayso.schema.write import to_json, type_name
from sayso.tables.table import Table, TableError
from sayso.teach.answers import option_ids

Described = dict[str, Any]


@dataclass(frozen=True)
class Edit:
    schema: Schema
    fields: Mapping[str, str] = field(default_factory=dict)  # the new name of each field that has one
    options: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The same for each field's option ids, with "" for one that is gone."""


def describe(schema: Schema) -> list[Described]:
    return [
        {
            "name": name,
            "type": type_name(question),
            "question": question.instructions,
            "options": [
                {"id": own, "name": option.label or own, "description": option.description}
                for own, option in option_ids(question).items()
            ],
        }
        for name, question in schema.items()
    ]


def describe_new(schema: Schema) -> list[Described]:
    """Each field has a `source`, which the page sends back, with all that the editor does not show.

    That is text, since a browser would change some numbers.
    """
    return [
        each | {"source": json.dumps(to_json(Schema({name: question})))}
        for each, (name, question) in zip(describe(schema), schema.items(), strict=True)
    ]


def starters(table: Table, text_columns: Sequence[str]) -> list[Described]:
    """Schemas to begin from."""
    found = [(name, about, read_schema(name, files=False)) for name, about in PRESETS.items()]
    with suppress(TableError, SchemaError):  # no column looks like labels
        about = "A question for each of its columns that has a few repeated values."
        found.insert(0, (table.name, about, draft_schema(table, text=text_columns)[0]))
    return [
        {"name": name, "description": about, "fields": describe_new(schema)} for name, about, schema in found
    ]


def read_edit(fields: Sequence[Described], current: Schema | None) -> Edit:
    """What `was` in the current schema keeps its labels, and all that the editor does not show."""
    _check_distinct("field", [each["name"].strip() for each in fields])
    _check_distinct("field", [each["was"] for each in fields if each["was"] is not None])
    questions, renamed, options = {}, dict[str, str](), {}
    for each in fields:
        name = each["name"] if each["name"] == each["was"] else each["name"].strip()
        old = current.get(each["was"]) if current and each["was"] is not None else None
        questions[name] = _question(each, old)
        if old and name != each["was"]:
            renamed[each["was"]] = name
        if not name:
            raise SchemaError("A field has no name.", "Give it a short one, for its column.")
    schema = Schema(questions)
    for each, (name, question) in zip(fields, schema.items(), strict=True):
        old = current.get(each["was"]) if current else None
        if old and each["options"] and not isinstance(question, YesNo):
            pairs = list(zip(each["options"], option_ids(question), strict=True))
            moved = [(was, new) for o, new in pairs for was in (o["was"], *o["merged"]) if was is not None]
            _check_distinct("option", [was for was, _ in moved])
            # One that is typed again under its old name is the same option.
            retyped = {new for o, new in pairs if o["was"] is None}
            gone = [own for own in option_ids(old) if own not in retyped]
            options[name] = dict.fromkeys(gone, "") | dict(moved)
    return Edit(schema, renamed, options)


def _question(given: Described, old: Question | None) -> Question:
    words, kind = given["question"].strip(), given["type"]
    meanings = [(each["description"] or "").strip() or None for each in given["options"]]
    if kind == "boolean":
        if not (words or any(meanings)):
            raise SchemaError(
                f"Field {show(given['name'])} has no question.", "Write one that yes or no answers."
            )
        described = dict(zip((each["name"] for each in given["options"]), meanings, strict=True))
        return YesNo(words, described.get("yes"), described.get("no"))
    known_as = "was"
    if source := given.get("source"):
        old, known_as = next(iter(read_schema(source, files=False).values())), "id"
    earlier = option_ids(old) if isinstance(old, Choice | Tags) and kind != "score" else {}
    options = [
        _option(each["name"], meaning, each[known_as], earlier.get(each[known_as]))
        for each, meaning in zip(given["options"], meanings, strict=True)
    ]
    if kind == "choice":
        return Choice(words, options, ordered=isinstance(old, Choice) and old.ordered)
    return Score(words, options) if kind == "score" else Tags(words, options)


def _option(name: str, description: str | None, was: str | None, old: Option | None) -> Option:
    """A number stays a number until it is renamed, and a code keeps its value under any name."""
    if old is not None and old.label is not None:
        return replace(old, description=description, label=name.strip())
    return replace(old, description=description) if old and name == was else Option(name.strip(), description)


def _check_distinct(kind: str, names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise SchemaError(f"The {kind} {show(name)} is there twice.", "Remove or rename one.")
        seen.add(name)
