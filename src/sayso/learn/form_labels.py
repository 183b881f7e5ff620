"""Labels for a schema that is extracted. They are nested as the values are, or named by their paths."""

import datetime
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from sayso.decide.digests import folded
from sayso.decide.frames import is_missing
from sayso.errors import SaysoError
from sayso.extract.fields import ROOT_NAME, Closed, Field, Labels, Open, Record, Union, presence_question
from sayso.extract.form import Form
from sayso.extract.logic import TRUE
from sayso.learn.examples import Example, Examples
from sayso.learn.label_lists import parsed
from sayso.learn.labels import (
    LabelReader,
    UnknownLabelError,
    read_options,
    split_unlabelled,
    with_decimal_point,
)
from sayso.messages import show
from sayso.schema import Choice, Schema, Value
from sayso.schema.jsonschema.merging import types
from sayso.schema.jsonschema.validation import faults

_BLANK: Any = object()


class OptionList(list[Value]):
    """The label of an array of options. It says nothing about those that are `unlabelled`."""

    unlabelled: Collection[Value] = ()


def labelled_open_fields(examples: Examples) -> list[Open]:
    """Those that a fit can calibrate."""
    if not isinstance(form := examples.rows[0].questions, Form):
        return []
    labelled = {name for row in examples.rows for name in row.gold}
    return [f for f in form.open if f.name in labelled and not f.after and form.named[f.name] == [f]]


def closed_examples(
    examples: Examples, form: Form, withheld: Mapping[Open, Sequence[str]]
) -> tuple[Examples, Schema]:
    """What heads can learn from: the labels of closed fields and arrays of options, and which fields are present.

    `withheld` has the texts whose labels are left out. The schema also has the question of each open field that is
    calibrated, so that it is always asked in the same way.
    """
    fields = [f for fields in form.named.values() for f in fields if not f.after and len(fields) == 1]
    hidden: set[tuple[Field, str]] = {(f, folded(text)) for f, texts in withheld.items() for text in texts}
    golds = [
        dict(pair for f in fields if (f, text) not in hidden for pair in _answers(f, row.gold))
        for row, text in zip(examples.rows, (folded(row.text) for row in examples.rows), strict=True)
    ]
    names = {name for gold in golds for name in gold}
    questions = {name: question for name, question in form.questions.items() if name in names}
    for field in labelled_open_fields(examples):
        variable = field.presence or field.given_anyway
        questions[f"{field.key}?"] = (
            variable.in_context(field) if variable else presence_question(field.instructions)
        )
    if not questions:
        raise SaysoError(
            "There is nothing to fit: the fields that have labels wait for others, or share a name.",
            "Label others.",
        )
    schema = Schema(questions)
    rows = [
        replace(r, gold=gold, questions=schema) for r, gold in zip(examples.rows, golds, strict=True) if gold
    ]
    return replace(examples, rows=rows), schema


def _answers(field: Field, gold: Mapping[str, Any]) -> Iterator[tuple[str, Value]]:
    if (label := gold.get(field.name, _BLANK)) is _BLANK:
        return
    if field.presence:
        yield field.presence.name, label is not None
    if isinstance(field, Closed) and (label is not None or None in field.variable.states):
        yield field.variable.name, label
    elif isinstance(field, Labels) and label is not None:
        pairs = zip(field.labels, field.options, strict=True)
        yield from ((v.name, o.value in label) for v, o in pairs if o.value not in label.unlabelled)


class FormLabels:
    """Reads each label as the value that a right answer would have."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.unasked: dict[str, None] = {}
        self.objects = {field.name for field in form.fields if isinstance(field, Record) and field.path}
        self.options = {f: LabelReader(f.variable.question) for f in form.fields if isinstance(f, Closed)}
        self.items = {f: LabelReader(Choice("", f.options)) for f in form.fields if isinstance(f, Labels)}

    def read(self, where: str, text: str, gold: Mapping[str, Any], questions: Any) -> Example:
        if questions is not None:
            raise SaysoError(
                'its own "questions" cannot stand in for a nested or open schema.', "Remove them."
            )
        return Example(where, text, self._labels(gold), self.form)

    def finish(self) -> tuple[list[str], list[str]]:
        """The fields that take a label, and no notes: a doubtful label is an error at its row."""
        named = self.form.named.items()
        return [name for name, fields in named if not all(isinstance(f, Record | Union) for f in fields)], []

    def _labels(self, gold: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        if isinstance(self.form.root, Open) and gold and gold.keys() != {ROOT_NAME}:
            gold = {ROOT_NAME: gold}
        found: dict[str, Any] = {}
        for key, label in gold.items():
            name = f"{prefix}{key}"
            fields = self.form.named.get(name, [])
            if name in self.objects and isinstance(label, str):
                label = parsed(label)
            if name in self.objects and isinstance(label, Mapping):
                found |= {name: True} if any(f.presence for f in fields) else {}
                found |= self._labels(label, f"{name}.")
            elif not fields:
                self.unasked[name] = None
            elif (value := self._label(name, fields, label)) is not _BLANK:
                found[name] = value
        return found

    def _label(self, name: str, fields: Sequence[Field], label: Any) -> Any:
        if label is not None and is_missing(label):
            return _BLANK
        absent = label is None or (isinstance(label, str) and label.strip() == "null")
        if absent and any(field.presence or field.reached is not TRUE for field in fields):
            return None
        fault = "is not an object"
        for field in fields:
            try:
                if isinstance(field, Closed):
                    option = self.options[field].read(label)
                    return _BLANK if option is None else option.value
                if isinstance(field, Labels | Open):
                    return _BLANK if label is None else self._value(field, label)
            except UnknownLabelError as error:
                fault = error.fault
        raise SaysoError(f"the label {show(label)} for {show(name)} {fault}.", "Correct it, or the schema.")

    def _value(self, field: Labels | Open, label: Any) -> Any:
        if isinstance(field, Labels):
            reader = self.items[field]
            label, marked = split_unlabelled(label, reader) if isinstance(label, str) else (label, [])
            found = OptionList(option.value for option in read_options(label, field.options, reader))
            found.unlabelled = [option.value for option in marked if option.value not in found]
            return found
        spellings = [_as_json(label)]
        if field.schema.get("format") == "date" and types(field.schema) == {"string"}:
            spellings = [_day(str(label))]
        elif isinstance(label, str) and field.schema.get("format") == "date-time":
            spellings = [label.strip().replace(" ", "T", 1)]  # a table spells it with a space
        elif isinstance(label, str) and types(field.schema) != {"string"}:  # a table's cell
            spellings = [_as_json(parsed(with_decimal_point(label))), str(label)]
        for value in spellings:
            if next(faults(value, field.schema), None) is None:
                return value
        raise UnknownLabelError(f"breaks its {next(faults(spellings[0], field.schema)).validator!r}")


def _day(text: str) -> str:
    """The date in ISO form. In a table it may have gained a time of midnight."""
    with suppress(ValueError):
        moment = datetime.datetime.fromisoformat(text.strip())
        if moment.time() == datetime.time.min:
            return moment.date().isoformat()
    raise UnknownLabelError("is not a date such as 2025-03-31")


def _as_json(label: Any) -> Any:
    def spelled(value: Any) -> Any:
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        return float(value) if isinstance(value, Decimal) else str(value)

    try:
        return json.loads(json.dumps(label, allow_nan=False, default=spelled))
    except (TypeError, ValueError, RecursionError):
        raise UnknownLabelError("is not JSON") from None
