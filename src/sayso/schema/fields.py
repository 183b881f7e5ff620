"""The one internal form of a schema, and the checks that every notation ends in."""

import math
from collections.abc import Iterator, Mapping

from sayso.errors import SchemaError
from sayso.messages import show
from sayso.schema.errors import FieldError, in_field
from sayso.schema.limits import MAX_FIELDS, MAX_OPTIONS, TOO_MANY_OPTIONS, check_field_count
from sayso.schema.questions import SCALARS, Choice, Option, Question, Score, Tags, YesNo

# Python cannot print much longer integers, and no JSON reader could load them.
_LARGEST_NUMBER = 10**1000


class Schema(Mapping[str, Question]):
    """Checked questions by field name: immutable, hashable and ordered.

    Two schemas are equal when they hold the same fields in the same order.
    """

    __slots__ = ("_expanded", "_hash", "_questions")

    def __init__(self, questions: Mapping[str, Question]) -> None:
        if not isinstance(questions, Mapping):
            raise SchemaError(f"Schema takes a dict of questions, not {show(questions)}.", "Use read_schema.")
        check_field_count(len(questions))
        self._questions = dict(questions)
        self._hash: int | None = None
        for name, question in self._questions.items():
            with in_field(name):
                _check_text(name, "its name")
                _check_question(question)
        self._expanded = _expand(self._questions) if self.tags else None

    @property
    def questions(self) -> "Schema":
        """What a model is asked, as a `Form` lists it: a `Tags` field is a yes/no question for each option."""
        return self._expanded or self

    @property
    def tags(self) -> dict[str, Tags]:
        return {name: question for name, question in self._questions.items() if isinstance(question, Tags)}

    def with_tags(self, tags: Mapping[str, Tags]) -> "Schema":
        """Undoes `questions`, for those of the fields that have all their questions here."""
        owners = {
            own: name
            for name, field in tags.items()
            if name not in self and field.yes_nos(name).items() <= self._questions.items()
            for own in field.names(name).values()
        }
        return Schema({owners.get(n, n): tags[owners[n]] if n in owners else q for n, q in self.items()})

    @property
    def notices(self) -> list[str]:
        """What a user should be told about how the schema was read. Only a `Form` has any."""
        return []

    def __getitem__(self, name: str) -> Question:
        return self._questions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._questions)

    def __len__(self) -> int:
        return len(self._questions)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Schema):
            return NotImplemented
        return self is other or list(self._questions.items()) == list(other._questions.items())

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(tuple(self._questions.items()))
        return self._hash

    def __reduce__(self) -> tuple[type["Schema"], tuple[dict[str, Question]]]:
        # String hashes differ between processes, so the cached hash must not travel to a worker.
        return Schema, (self._questions,)

    def __repr__(self) -> str:
        return f"Schema({self._questions!r})"


def _expand(fields: Mapping[str, Question]) -> Schema:
    count = sum(len(field.options) if isinstance(field, Tags) else 1 for field in fields.values())
    if count > MAX_FIELDS:
        raise SchemaError(
            f"The schema has {count:,} questions, counting one for each tag, and the limit is {MAX_FIELDS:,}.",
            "Split it.",
        )
    questions: dict[str, Question] = {}
    for name, field in fields.items():
        for own, question in (field.yes_nos(name) if isinstance(field, Tags) else {name: field}).items():
            if own in questions:
                raise FieldError(own, "a field and a tag would both go by this name.", "Rename the field.")
            questions[own] = question
    return Schema(questions)


def _check_question(question: object) -> None:
    if not isinstance(question, Question):
        raise SchemaError(f"{show(question)} is not a question.", "Use Choice, YesNo, Score or Tags.")
    _check_text(question.instructions, "its instructions")
    if isinstance(question, YesNo):
        for description in (question.yes, question.no):
            if description is not None:
                _check_text(description, "a description")
        if not (question.instructions.strip() or question.yes or question.no):
            raise SchemaError("it asks nothing.", "Give it instructions, or describe what yes and no mean.")
    else:
        _check_options(question)


def _check_options(question: Choice | Score | Tags) -> None:
    if question._fault:
        raise SchemaError(*question._fault)
    if not question.options:
        raise SchemaError("it has no options.", "Give it at least one.")
    if len(question.options) > MAX_OPTIONS:
        raise SchemaError(*TOO_MANY_OPTIONS)
    seen: dict[object, object] = {}
    for option in question.options:
        if isinstance(question, Score):
            _check_text(option.label, "each level")
            key: object = option.label
        else:
            _check_value(option)
            key = option.value
        if option.description is not None:
            _check_text(option.description, "a description")
        if key not in seen:
            seen[key] = key
        elif repr(seen[key]) == repr(key):
            raise SchemaError(f"it has the option {show(key)} twice.", "Remove one.")
        else:
            raise SchemaError(
                f"the options {show(seen[key])} and {show(key)} are the same key in a Python dict, "
                "so they cannot each have a probability.",
                "Write one of them as text.",
            )


def _check_value(option: Option) -> None:
    value = option.value
    if isinstance(value, str):
        _check_text(value, "an option")
    elif type(value) not in SCALARS:
        raise SchemaError(f"the option {show(value)} must be text, a number, true, false or null.")
    elif isinstance(value, float) and not math.isfinite(value):
        raise SchemaError(f"the option {value} is not a JSON number.", "Write it as text.")
    elif isinstance(value, int) and abs(value) >= _LARGEST_NUMBER:
        raise SchemaError("an option has more than 1,000 digits.", "Write it as text.")
    if option.label is not None:
        _check_text(option.label, "a label")


def _check_text(text: object, what: str) -> None:
    if not isinstance(text, str):
        raise SchemaError(f"{what} must be text, not {show(text)}.", "Write it in quotes.")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise SchemaError(
                f"{what} holds half of a character (a lone surrogate): {show(text)}.", "Remove it."
            ) from None
