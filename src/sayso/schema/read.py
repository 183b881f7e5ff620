"""Telling the notations apart."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from sayso.schema.fields import Schema
from sayso.schema.question_dicts import read_questions

SchemaLike: TypeAlias = Schema | Mapping[str, Any] | type[Any] | str | os.PathLike[str]


def read_schema(source: SchemaLike, *, files: bool = True) -> Schema:
    if isinstance(source, Schema):
        return source
    if not isinstance(source, Mapping):
        from sayso.schema.question_dicts import SchemaError

        raise SchemaError("Give the schema as a dict of questions.")
    inner = source.get("questions")
    wrapped = isinstance(inner, Mapping) and not isinstance(inner.get("type"), str)
    return read_questions(source["questions"] if wrapped else source)
