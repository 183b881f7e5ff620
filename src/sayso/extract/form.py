"""A schema for extracting, read from any notation."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from sayso.errors import SchemaError
from sayso.extract.fields import Closed, Field, Labels, Open, Record, Union
from sayso.extract.logic import Demand, all_of, atoms, implies, satisfiable
from sayso.extract.ordering import set_turns
from sayso.extract.splitting import closed_field, split
from sayso.messages import show
from sayso.schema import Schema, SchemaLike, Tags, to_json, to_json_schema
from sayso.schema.errors import FieldError
from sayso.schema.jsonschema.inlining import inline
from sayso.schema.jsonschema.keywords import Node
from sayso.schema.jsonschema.options import read_json_schema
from sayso.schema.jsonschema.pydantic_export import pydantic_document
from sayso.schema.limits import MAX_FIELDS
from sayso.schema.read import is_pydantic, read_notation


class Form:
    """A schema split into fields, with the rule that ties their answers. It does not change once made."""

    def __init__(self, source: Schema | str, model: Any = None) -> None:
        """`source` is questions, or a JSON Schema's text. `model` is the pydantic class that it came from."""
        self.source, self.model = source, model
        self.notes: list[str] = []
        self.schema: Node
        self.root: Field
        if isinstance(source, Schema):
            self.schema = to_json_schema(source)
            fields: dict[str, Field] = {name: closed_field(name, q) for name, q in source.items()}
            self.root = Record(path=(), key="", fields=fields)
        else:
            self.schema, depth = inline(json.loads(source))
            self.root = split(self.schema)
            if depth is not None:
                self.notes.append(f"A type that contains itself does so at most {depth} deep.")
        self.fields = list(self.root.walk())
        self.variables = {variable: field for field in self.fields for variable in field.variables}
        self._check_names()
        self.named: dict[str, list[Field]] = {}
        """The fields that have an answer of their own. Only those in different variants share a name."""
        for field in self.fields:
            if field.presence or not isinstance(field, Record):
                self.named.setdefault(field.name, []).append(field)
        self.questions = {variable.name: variable.in_context(f) for variable, f in self.variables.items()}
        if self.questions:
            Schema(self.questions)  # checks them as for deciding
        set_turns(self.root)
        for field in self.fields:
            for index, part in enumerate(field.parts):
                picked = [field.picks(index)] if isinstance(field, Union) else []
                part.reached = all_of(field.reached, field.given, *picked)
        self.rule = all_of(*(implies(all_of(f.reached, f.given), f.rule) for f in self.fields))
        if not satisfiable(self.rule):
            raise SchemaError(
                "No combination of answers satisfies all the rules of the JSON Schema.", "Loosen one."
            )
        self.open = [field for field in self.fields if isinstance(field, Open)]
        self.asked = self.variables | {f.given_anyway: f for f in self.open if f.given_anyway}
        """All that is decided: the rules' variables, and whether the text gives each required open field."""
        self.task: str = self.schema.get("description", "") if self.root.parts else ""
        self.demands = [atom for atom in atoms(self.rule) if isinstance(atom, Demand)]
        self.demanded = {demand.field for demand in self.demands}
        self.turns = 1 + max(field.turn for field in self.fields)

    def __reduce__(self) -> tuple[type["Form"], tuple[Schema | str, Any]]:
        return Form, (self.source, self.model)

    @property
    def tags(self) -> dict[str, Tags]:
        return {field.name: field.question for field in self.fields if isinstance(field, Labels)}

    @property
    def plain(self) -> bool:
        """Whether `decide` can ask it all: it has only closed fields, and each is always there."""
        return self.turns == 1 and all(isinstance(f, Record | Closed) and not f.presence for f in self.fields)

    @property
    def fallback(self) -> str | None:
        """What could not be split, and why."""
        reasons = [
            f"{f'Field {show(field.name)}' if field.path else 'The schema'} {field.unsplit}, so it is written "
            "whole by constrained generation."
            for field in self.open
            if field.unsplit
        ]
        return " ".join(dict.fromkeys(reasons)) or None

    @property
    def notices(self) -> list[str]:
        """All that a user should be told about how the schema was read."""
        return [*filter(None, [self.fallback]), *self.notes]

    def __iter__(self) -> Iterator[str]:
        return iter(self.named)

    def __len__(self) -> int:
        return len(self.named)

    def __contains__(self, name: object) -> bool:
        return name in self.named

    def _check_names(self) -> None:
        if (count := len(self.variables) + sum(isinstance(f, Open) for f in self.fields)) > MAX_FIELDS:
            raise SchemaError(
                f"The schema has {count:,} open fields and questions, counting one for each label and each "
                f"optional field. The limit is {MAX_FIELDS:,}.",
                "Split it.",
            )
        paths: dict[str, object] = {} if isinstance(self.root, Record) else {self.root.name: ()}
        owners: dict[str, object] = {}
        clashes = [f.name for f in self.fields if f.path and paths.setdefault(f.name, f.path) != f.path]
        anyway = [f.given_anyway for f in self.fields if isinstance(f, Open) and f.given_anyway]
        clashes += [v.name for v in (*self.variables, *anyway) if owners.setdefault(v.name, v) is not v]
        if clashes:
            raise FieldError(clashes[0], "two fields would both go by this name.", "Rename one.")


def read_form(source: SchemaLike | Form, *, files: bool = True) -> Form:
    """As `read_schema`, but a JSON Schema or a pydantic model may be nested, and have open fields and rules."""
    if isinstance(source, Form):
        return source
    if is_pydantic(source):
        return _of_model(source)  # type: ignore[arg-type]
    found = read_notation(source, files, lambda document: _of(_text(document)))
    return found if isinstance(found, Form) else _of(found)


def stored(schema: Schema | Form) -> Any:
    """Plain JSON data that `read_either` reads back."""
    source = schema.source if isinstance(schema, Form) else schema
    return to_json(source) if isinstance(source, Schema) else json.loads(source)


def read_either(source: SchemaLike | Form, *, files: bool = True) -> Schema | Form:
    """Questions if `decide` can take the schema, and otherwise a form."""

    def read(document: Mapping[str, Any]) -> Schema | Form:
        with suppress(SchemaError):
            schema = read_json_schema(document)
            # Beside an array, a field that is not required is one that the text may lack.
            if not schema.tags or len(document.get("required", ())) == len(schema):
                return schema
        return _of(_text(document))

    if isinstance(source, Form):
        return source
    if not is_pydantic(source):
        return read_notation(source, files, read)
    found = read(pydantic_document(source))
    return read_form(source) if isinstance(found, Form) else found


@lru_cache(maxsize=32)
def _of(source: Schema | str) -> Form:
    return Form(source)


@lru_cache(maxsize=32)
def _of_model(model: type[Any]) -> Form:
    return Form(_text(pydantic_document(model)), model)


def _text(document: Mapping[str, Any]) -> str:
    try:
        return json.dumps(document, ensure_ascii=False, allow_nan=False, default=dict).encode().decode()
    except (TypeError, ValueError) as error:
        raise SchemaError(
            f"The JSON Schema holds something that is not JSON ({error}).", "Remove it."
        ) from None
