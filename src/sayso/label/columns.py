"""The columns that a schema's answers fill. A nested field's column is named by its path, such as order.total."""

import json
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

from sayso.extract.fields import Closed, Field, Labels, Open, Record, Union
from sayso.extract.form import Form
from sayso.extract.logic import Is, atoms
from sayso.extract.results import Extracted
from sayso.schema import Question, Score, Value
from sayso.schema.jsonschema.merging import types
from sayso.tables.cells import INT64
from sayso.tables.table import Kind, TableError

ABSTAINED = "_abstained"
_DIGITS = 6  # of a probability

ReadCell = Callable[[Any], Any]  # from a field's `Answer` or `Extracted`


class AnswerColumn(NamedTuple):
    """The field that a column is about, what follows that name, and how its cell is made."""

    field: str
    suffix: str
    kind: Kind
    read: ReadCell

    def cell(self, answer: object) -> Any:
        cell = None if answer is None else self.read(answer)
        if type(cell) is int and cell not in INT64:
            raise TableError(f"Field {self.field!r}: {cell} is too large for a column.", "Give it a maximum.")
        return cell


def answer_columns(form: Form, fitted: Container[str]) -> list[AnswerColumn]:
    ruled = {
        form.variables[atom.variable] for f in form.fields for atom in atoms(f.rule) if isinstance(atom, Is)
    }
    return [
        AnswerColumn(name, *column)
        for name, fields in form.named.items()
        for column in _columns(fields, name in fitted, not ruled.isdisjoint(fields))
    ]


def _columns(fields: Sequence[Field], fitted: bool, ruled: bool) -> Iterator[tuple[str, Kind, ReadCell]]:
    """`fields` share a name, in different variants of a union."""

    def some(kind: Any) -> bool:
        return any(isinstance(field, kind) for field in fields)

    if some(Closed | Labels | Open):
        yield "", *_value_column(fields)
    if some(Union):
        yield "_variant", "text", lambda answer: _text(answer.variant)
    if some(Closed | Union | Open):
        yield "_probability", "number", lambda answer: rounded(answer.probability)
    if fitted:
        yield ABSTAINED, "boolean", lambda answer: answer.abstained
    if some(Labels):
        yield "_probabilities", "text", _label_probabilities
    if any(field.presence for field in fields):
        yield "_presence", "number", lambda answer: rounded(answer.presence)
    slots = [f.slot for f in fields if isinstance(f, Open) and any(part.is_pointed for part in f.slot.walk())]
    if slots and all(slot.is_pointed for slot in slots):
        yield "_start", "integer", lambda answer: answer.span and answer.span.start
        yield "_end", "integer", lambda answer: answer.span and answer.span.end
    elif slots:
        yield "_spans", "text", lambda answer: json.dumps(answer.spans)
    if ruled:
        yield "_overruled", "boolean", lambda answer: answer.overruled


def _value_column(fields: Sequence[Field]) -> tuple[Kind, ReadCell]:
    """Arrays, objects and values of mixed types are JSON text."""
    if len(fields) == 1 and isinstance(fields[0], Closed):
        question = fields[0].variable.question
        kind, cells = option_cells(question)
        # The keys are reprs, because True == 1.
        spelled = {repr(option.value): cell for option, cell in zip(question.options, cells, strict=True)}
        return kind, lambda answer: spelled.get(repr(answer.value))
    return schema_column(
        {kind for f in fields for kind in (["object"] if isinstance(f, Record) else types(f.schema))}
    )


def schema_column(kinds: set[str]) -> tuple[Kind, ReadCell]:
    """For a value of any of these JSON types."""
    kinds = kinds - {"null"}
    if kinds in ({"integer"}, {"boolean"}):
        return "integer" if "integer" in kinds else "boolean", lambda answer: answer.value
    if kinds == {"integer", "number"}:
        return "number", lambda answer: None if answer.value is None else float(answer.value)
    return "text", lambda answer: _text(answer.value)


def option_cells(question: Question) -> tuple[Kind, list[Value]]:
    """A column's type, and each option's cell in it, spelled so that `fit` and `eval` read it back."""
    if isinstance(question, Score):  # an index would pass for a level on a scale of 1 to 5
        return "text", list(question.levels)
    values: list[Any] = [option.value for option in question.options]
    kinds = {type(value) for value in values}
    if kinds == {bool}:
        return "boolean", values
    if kinds == {int} and all(value in INT64 for value in values):
        return "integer", values
    exact = kinds <= {int, float} and all(type(value) is float or abs(value) <= 2**53 for value in values)
    if exact and len(set(values)) == len(values):
        return "number", [float(value) for value in values]
    texts: list[Value] = [value if isinstance(value, str) else json.dumps(value) for value in values]
    if len(set(texts)) < len(texts):  # such as true and "true"
        texts = [json.dumps(value, ensure_ascii=False) for value in values]
    return "text", texts


def _text(value: Any) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)


def rounded(probability: float | None) -> float | None:
    return None if probability is None else round(probability, _DIGITS)


def _label_probabilities(answer: Extracted) -> str | None:
    by_label = answer.to_dict()["probabilities"]
    return _text(by_label and {label: rounded(probability) for label, probability in by_label.items()})
