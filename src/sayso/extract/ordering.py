"""Which fields wait for which, from `x-after`."""

from graphlib import CycleError, TopologicalSorter

from sayso.extract.fields import Field
from sayso.messages import did_you_mean, show
from sayso.schema.errors import FieldError
from sayso.schema.jsonschema.keywords import AFTER


def set_turns(root: Field) -> None:
    """Give each field the fields that it comes after, which include its object's, and then its turn."""
    fields = list(root.walk())
    for field in fields:
        field.after = field.after + [found for name in _names(field) for found in _find(name, field, fields)]
        for part in field.parts:
            part.after = field.after
    waits = {field: [part for other in field.after for part in other.walk()] for field in fields}
    try:
        for field in TopologicalSorter(waits).static_order():
            field.turn = 1 + max((other.turn for other in waits[field]), default=-1)
    except CycleError as error:
        names = [field.name for field in reversed(error.args[1])]
        circle = " after ".join(map(show, names))
        raise FieldError(names[0], f"'{AFTER}' goes in a circle: {circle}.", "Remove one.") from None


def _names(field: Field) -> list[str]:
    given = field.schema.get(AFTER, [])
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise FieldError(
            field.name, f"'{AFTER}' must be a field's name or a list of them, not {show(given)}."
        )
    return names


def _find(name: str, field: Field, fields: list[Field]) -> list[Field]:
    """The nearest of that name: beside the field, else beside its object, and so on. Variants can share one."""
    for depth in reversed(range(len(field.path))):
        whole = ".".join((*field.path[:depth], name))
        if found := [other for other in fields if other.path and other.name == whole]:
            return found
    near = did_you_mean(name, (other.name for other in fields if other.path)) or " Correct it."
    raise FieldError(field.name, f"'{AFTER}' names {show(name)}, which is no field.", near.lstrip())
