"""The kinds of field that a schema is split into, and the variables that are decided about them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal

from sayso.extract.logic import FALSE, TRUE, Formula, all_of, is_in, negate
from sayso.schema import Option, Question, Tags, Value
from sayso.schema.jsonschema.keywords import Node

Path = tuple[str, ...]
ROOT_NAME = "root"  # of a schema that is not an object with fields


class Missing(Enum):
    KEY = "missing"


MISSING = Missing.KEY
"""A field that is left out of its object, which is not the same as null."""


@dataclass(frozen=True, eq=False)
class Variable:
    """One closed question. Its states are the question's options, but that null and `MISSING` share one."""

    name: str  # unique in the schema
    kind: Literal["option", "label", "variant", "presence"]
    question: Question
    states: tuple[Value | Missing, ...]
    path: Path  # the keys that cue it

    def answer(self, state: int) -> Value:
        """The option that a state stands for."""
        value = self.states[state]
        if self.kind == "presence":
            return value is True
        return None if value is MISSING else value

    def where(self, test: Callable[[Any], bool]) -> Formula:
        return is_in(self, [test(state) for state in self.states])


@dataclass(eq=False, kw_only=True)
class Field:
    path: Path
    key: str  # its name, with the variant of each union that it is in
    instructions: str = ""
    schema: Node = field(default_factory=dict)  # of its value; without null, unless that is an option
    presence: Variable | None = None  # its states are True, and None or MISSING or both
    rule: Formula = TRUE  # what must hold among its parts
    reached: Formula = TRUE  # the object or variant that holds it is there
    tags: tuple[tuple[Path, Value], ...] = ()  # what marks the variants that it is in
    after: list[Field] = field(default_factory=list)
    turn: int = 0  # it is answered once every field of an earlier turn is

    @property
    def name(self) -> str:
        return ".".join(self.path) if self.path else ROOT_NAME

    @property
    def parts(self) -> Sequence[Field]:
        return ()

    @property
    def questions(self) -> Sequence[Variable]:
        """The variables of its value."""
        return ()

    @property
    def variables(self) -> list[Variable]:
        return [*filter(None, [self.presence]), *self.questions]

    @property
    def exists(self) -> Formula:
        """Its key is in its object."""
        return all_of(*(negate(v.where(lambda state: state is MISSING)) for v in self.variables))

    @property
    def null(self) -> Formula:
        return self.presence.where(lambda state: state is None) if self.presence else FALSE

    @property
    def given(self) -> Formula:
        """It was decided to be present, or always is."""
        return self.presence.where(lambda state: state is True) if self.presence else TRUE

    def walk(self) -> Iterator[Field]:
        yield self
        for part in self.parts:
            yield from part.walk()


@dataclass(eq=False, kw_only=True)
class Closed(Field):
    variable: Variable

    @property
    def questions(self) -> Sequence[Variable]:
        return (self.variable,)


@dataclass(eq=False, kw_only=True)
class Labels(Field):
    """An array of options: a yes/no question for each."""

    question: Tags
    options: Sequence[Option]
    labels: Sequence[Variable]

    @property
    def questions(self) -> Sequence[Variable]:
        return self.labels

    @property
    def chosen(self) -> list[Formula]:
        return [label.where(lambda state: state is True) for label in self.labels]


@dataclass(eq=False, kw_only=True)
class Open(Field):
    """A value that is written, a token at a time."""

    verbatim: dict[tuple[str | None, ...], Node] = field(default_factory=dict)  # by path; None is any index
    unsplit: str | None = None  # why an object is written whole


@dataclass(eq=False, kw_only=True)
class Record(Field):
    fields: dict[str, Field]

    @property
    def parts(self) -> Sequence[Field]:
        return list(self.fields.values())


@dataclass(eq=False, kw_only=True)
class Union(Field):
    variable: Variable
    variants: Sequence[Field]  # each has the union's own path

    @property
    def parts(self) -> Sequence[Field]:
        return self.variants

    @property
    def questions(self) -> Sequence[Variable]:
        return (self.variable,)

    def picks(self, index: int) -> Formula:
        return is_in(self.variable, [other == index for other in range(len(self.variants))])
