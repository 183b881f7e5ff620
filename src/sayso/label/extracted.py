"""An extraction as columns. A nested field's column is named by its path, such as order.total."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sayso.extract.fields import Closed, Field, Labels, Open, Record, Union
from sayso.extract.form import Form
from sayso.extract.logic import Is, atoms
from sayso.extract.merging import types
from sayso.extract.results import Extracted, Extraction
from sayso.label.option_cells import DIGITS, option_cells
from sayso.tables.cells import INT64
from sayso.tables.table import Kind, TableError


@dataclass(frozen=True)
class Output:
    """One column: the field that it is about, what follows that name, and how its cell is made."""

    field: str
    suffix: str
    kind: Kind
    read: Callable[[Extracted], Any]

    def cell(self, extraction: Extraction) -> Any:
        answer = extraction.answers.get(self.field)
        cell = None if answer is None else self.read(answer)
        if type(cell) is int and cell not in INT64:
            raise TableError(f"Field {self.field!r}: {cell} is too large for a column.", "Give it a maximum.")
        return cell


def outputs(form: Form, fitted: frozenset[str]) -> list[Output]:
    ruled = {
        form.variables[atom.variable] for f in form.fields for atom in atoms(f.rule) if isinstance(atom, Is)
    }
    return [
        Output(name, *column)
        for name, fields in form.named.items()
        for column in _columns(fields, name in fitted, not ruled.isdisjoint(fields))
    ]


def _columns(fields: Sequence[Field], fitted: bool, ruled: bool) -> Iterator[tuple[str, Kind, Any]]:
    def some(kind: Any) -> bool:
        return any(isinstance(field, kind) for field in fields)

    if some(Closed | Labels | Open):
        yield "", *value_cells(fields)
    if some(Union):
        yield "_variant", "text", lambda answer: _text(answer.variant)
    if some(Closed | Union):
        yield "_probability", "number", lambda answer: _rounded(answer.probability)
    if fitted:
        yield "_abstained", "boolean", lambda answer: answer.abstained
    if some(Labels):
        yield "_probabilities", "text", _label_odds
    if any(field.presence for field in fields):
        yield "_presence", "number", lambda answer: _rounded(answer.presence)
    places = {place for field in fields if isinstance(field, Open) for place in field.verbatim}
    if places == {()}:
        yield "_start", "integer", lambda answer: answer.span and answer.span.start
        yield "_end", "integer", lambda answer: answer.span and answer.span.end
    elif places:
        yield "_spans", "text", lambda answer: json.dumps(answer.spans)
    if ruled:
        yield "_overruled", "boolean", lambda answer: answer.overruled


def value_cells(fields: Sequence[Field]) -> tuple[Kind, Callable[[Extracted], Any]]:
    """A value's column. Arrays, objects and values of mixed types are JSON text."""
    first = fields[0]
    if len(fields) == 1 and isinstance(first, Closed):
        kind, cells = option_cells(first.variable.question)
        spelled = {
            repr(o.value): cell for o, cell in zip(first.variable.question.options, cells, strict=True)
        }
        return kind, lambda answer: spelled.get(repr(answer.value))
    kinds = frozenset().union(*({"object"} if isinstance(f, Record) else types(f.schema) for f in fields)) - {
        "null"
    }
    if kinds in ({"integer"}, {"boolean"}):
        return "integer" if "integer" in kinds else "boolean", lambda answer: answer.value
    if kinds == {"integer", "number"}:
        return "number", lambda answer: None if answer.value is None else float(answer.value)
    return "text", lambda answer: _text(answer.value)


def _text(value: Any) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)


def _rounded(probability: float | None) -> float | None:
    return None if probability is None else round(probability, DIGITS)


def _label_odds(answer: Extracted) -> str | None:
    odds = answer.to_dict()["probabilities"]
    return _text(odds and {label: _rounded(probability) for label, probability in odds.items()})
