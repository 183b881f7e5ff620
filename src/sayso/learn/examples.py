"""Labelled rows, checked against their questions."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sayso.decide.states import state_text
from sayso.errors import ContextError, SaysoError, SchemaError
from sayso.learn.labels import LabelReader, UnknownLabelError
from sayso.messages import did_you_mean, show
from sayso.schema import Question, Schema, Value, read_schema

_ROW = 'A row is {"state": ..., "gold": {field: label}}.'
_SHOWN = 5


@dataclass(frozen=True)
class Example:
    where: str  # such as "line 7", for messages
    text: str
    schema: Schema
    gold: Mapping[str, Value]  # only the fields that have a label


@dataclass(frozen=True)
class Examples:
    rows: Sequence[Example]  # each has at least one label
    notes: Sequence[str]  # what was skipped or assumed


def read_examples(
    rows: Iterable[tuple[str, Any]], schema: Schema | None, notes: Sequence[str] = ()
) -> Examples:
    """Check rows, each given with its place. A row's own "questions" stand in for `schema`."""
    readers: dict[tuple[str, Question], LabelReader] = {}
    unknown: dict[tuple[LabelReader, str, str], list[str]] = {}
    unasked: dict[str, None] = {}
    examples, unlabelled, stateless = [], [], []
    for where, row in rows:
        try:
            state, gold, questions = _parts(row, schema)
            text = state_text(state)
        except SaysoError as error:
            raise located(error, where) from None
        values = {}
        for name, label in gold.items():
            if name not in questions:
                unasked[str(name)] = None
                continue
            if (key := (name, questions[name])) not in readers:
                readers[key] = LabelReader(questions[name])
            if places := unknown.get((readers[key], name, show(label))):
                places.append(where)
                continue
            try:
                if len(unknown) <= _SHOWN and (option := readers[key].read(label)):
                    values[name] = option.value
            except UnknownLabelError as fault:
                unknown[readers[key], name, show(label)] = [str(fault), where]
        if not values:
            unlabelled.append(where)
        elif state is None:
            stateless.append(where)
        else:
            examples.append(Example(where, text, questions, values))
    if unknown:
        raise _unknown_labels(unknown)
    labelled = {name for example in examples for name in example.gold}
    schemas = {example.schema: None for example in examples} or [schema or ()]
    asked = dict.fromkeys(name for found in schemas for name in found)
    notes = [*notes, *row_notes(asked, labelled, unasked, unlabelled, stateless)]
    notes += dict.fromkeys(
        f"Field {show(name)}: numbers were read as level indexes, which count from 0, but no label is 0."
        for (name, _), reader in readers.items()
        if len(reader.indexes) > 1 and 0 not in reader.indexes
    )
    return Examples(examples, notes)


def row_notes(
    asked: Collection[str],
    labelled: Collection[str],
    unasked: Collection[str],
    unlabelled: Sequence[str],
    stateless: Sequence[str],
) -> list[str]:
    """What was skipped: fields by name, and rows by place. If that is everything, it is an error."""
    if not labelled:
        near = "".join(did_you_mean(name, asked) for name in list(unasked)[:1])
        found = f" The labels are for {_some([show(name) for name in unasked])}.{near}" if unasked else ""
        raise SaysoError(f"No row has both a state and a label for a field of the schema.{found} {_ROW}")
    skipped = (("no label", unlabelled), ("no text", stateless))
    notes = [f"Skipped for having {lack}: {_some(places)}." for lack, places in skipped if places]
    if unasked:
        notes.append(f"The schema has no field for the labels of {_some([show(name) for name in unasked])}.")
    if bare := [show(name) for name in asked if name not in labelled]:
        notes.append(f"There are no labels for {_some(bare)}.")
    return notes


def numbered(rows: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(rows, Mapping | bytes) or not isinstance(rows, Iterable):
        raise SaysoError(
            f"The examples must be a list of rows, a file or a data frame, not {show(rows)}. {_ROW}"
        )
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def located(error: SaysoError, where: str) -> SaysoError:
    """The error, saying which row caused it."""
    kind = next(kind for kind in (ContextError, SchemaError, SaysoError) if isinstance(error, kind))
    return kind(f"{where[0].upper()}{where[1:]}: {error}")


def row_parts(row: Any) -> tuple[Any, Mapping[str, Any]]:
    """A row's state and labels."""
    if not isinstance(row, Mapping) or "state" not in row:
        raise SaysoError(f'{show(row)} has no "state". {_ROW}')
    gold = {} if row.get("gold") is None else row["gold"]
    if not isinstance(gold, Mapping):
        raise SaysoError(f'its "gold" is {show(gold)}, which names no field. {_ROW}')
    return row["state"], gold


def _parts(row: Any, schema: Schema | None) -> tuple[Any, Mapping[str, Any], Schema]:
    state, gold = row_parts(row)
    if row.get("questions") is not None:
        schema = read_schema(row["questions"], files=False)
    if schema is None:
        raise SaysoError("there is no schema.", 'Give one (--schema), or give each row its own "questions".')
    return state, gold, schema


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:_SHOWN]) + (f" and {len(items) - _SHOWN:,} more" if len(items) > _SHOWN else "")


def _unknown_labels(unknown: Mapping[tuple[LabelReader, str, str], list[str]]) -> SaysoError:
    faults = [
        f"{label} for {show(name)} {fault}, at {_some(places)}"
        for (_, name, label), (fault, *places) in list(unknown.items())[:_SHOWN]
    ]
    reader, name, _ = next(iter(unknown))
    return SaysoError(
        f"Unknown labels: {'; '.join(faults)}{'; and others' * (len(unknown) > _SHOWN)}.",
        f"Correct them, or add them to the schema. {show(name)} takes {reader.allowed}.",
    )
