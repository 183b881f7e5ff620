"""The kinds of field that a schema is split into, and the variables that are decided about them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, Literal

from sayso.extract.logic import FALSE, TRUE, Formula, all_of, is_in, negate
from sayso.extract.methods import Slot
from sayso.schema import Choice, Option, Question, Tags, Value, YesNo
from sayso.schema.jsonschema.keywords import Node

Path = tuple[str, ...]
ROOT_NAME = "root"  # of a schema that is not an object with fields
_KEYS_ASKED = 6  # of the items in an array that has no description


class Missing(Enum):
    KEY = "missing"


MISSING = Missing.KEY
"""A field that is left out of its object, which is not the same as null."""


def presence_question(instructions: str) -> YesNo:
    """Fits hold these words, and the decision adapter was trained on them."""
    return YesNo(f"Does the text give this? {instructions}")


def reworded(question: Question, inserted: str, at: int = 0) -> Question:
    if not inserted:
        return question
    instructions = question.instructions[:at] + inserted + question.instructions[at:]
    if isinstance(question, YesNo):
        return YesNo(instructions, question.yes, question.no)
    return Choice(instructions, question.options, ordered=question.ordered)


@dataclass(frozen=True, eq=False)
class Variable:
    """One closed question. Its states are the question's options, but that null and `MISSING` share one."""

    name: str  # unique in the schema
    kind: Literal["option", "label", "variant", "presence"]
    question: Question
    states: tuple[Value | Missing, ...]
    path: Path

    def answer(self, state: int) -> Value:
        """The option that a state stands for."""
        value = self.states[state]
        if self.kind == "presence":
            return value is True
        return None if value is MISSING else value

    def in_context(self, field: Field) -> Question:
        """The question as it is asked alone. Where a nested field has no description, "Name" becomes "Seller: Name"."""
        own, said = field.instructions.removeprefix(field.context), self.question.instructions
        at = said.rfind(own) if self.kind == "presence" else said.find(own)
        return self.question if at < 0 else reworded(self.question, field.context, at)

    def where(self, test: Callable[[Any], bool]) -> Formula:
        return is_in(self, [test(state) for state in self.states])


@dataclass(eq=False, kw_only=True)
class Field:
    path: Path
    key: str  # its name, with the variant of each union that it is in
    instructions: str = ""
    context: str = ""  # such as "Seller: ", before the instructions of a nested field with no description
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
    """A value that is pointed at in the text, or else written."""

    slot: Slot
    verbatim: bool = False  # its schema says so, of itself or of a part
    unsplit: str | None = None  # why an object is written whole

    @cached_property
    def given_anyway(self) -> Variable | None:
        """For one that must be there, whether the text gives it at all. No rule sees this."""
        if self.presence or self.slot.method == "written" or not self.instructions:
            return None
        keys = [part.key.replace("_", " ") for item in self.slot.parts for part in item.parts]
        listed = f" ({', '.join(keys[:_KEYS_ASKED])})" if keys and "description" not in self.schema else ""
        question = presence_question(self.instructions.removeprefix(self.context) + listed)
        return Variable(f"{self.key}?", "presence", question, (True, None), self.path)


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
