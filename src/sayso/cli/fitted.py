"""Lets a command leave out --schema when --model is a fitted folder."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from sayso.checkpoint.source import chosen_model
from sayso.decide.fit_folder import is_fit_folder, read_fit
from sayso.errors import SaysoError, SchemaError
from sayso.messages import show
from sayso.schema import Schema

Read = TypeVar("Read")


def given_schema(schema: str | None, model: str | None, read: Callable[[str], Read]) -> Read | Schema | None:
    """The schema that was named, or else the fitted folder's. No model is loaded."""
    if schema is not None:
        return read(schema)
    if not is_fit_folder(name := chosen_model(model)):
        return None
    fit = read_fit(name)
    with suppress(SchemaError):  # a command that only decides takes the fit's questions
        if fit.form is not None:
            return read(json.dumps(fit.form))
    return fit.schema


def text_columns(model: str | None) -> tuple[str, ...]:
    """Where a fitted folder's examples had their text."""
    return read_fit(name).columns if is_fit_folder(name := chosen_model(model)) else ()


def needed_schema(schema: str | None, model: str | None, read: Callable[[str], Read]) -> Read | Schema:
    found = given_schema(schema, model, read)
    if found is None:
        named = "" if model is None else f", and {show(model)} is not a fitted model's folder"
        raise SaysoError(
            f"There is no schema{named}.", "Give --schema, or a fitted model's folder as --model."
        )
    return found
