"""Worked examples: a few texts with their values, which the model reads before each state."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide.states import state_text
from sayso.errors import SaysoError
from sayso.extract.fields import Open
from sayso.extract.form import Form
from sayso.extract.methods import Slot
from sayso.extract.prompt import FormPrompt, as_json
from sayso.extract.source import Source
from sayso.generate.vocabulary import Vocabulary
from sayso.messages import did_you_mean, show
from sayso.schema.jsonschema.validation import faults

MAX_EXAMPLES = 20

Worked = tuple[tuple[str, str], ...]
"""Each example's text, and its open fields' values by name, in JSON."""

_ROW = 'An example is {"state": ..., "gold": {field: value}}, or a pair of those two.'


def read_worked(examples: Any, form: Form) -> Worked:
    if isinstance(examples, str | bytes) or not isinstance(examples, Sequence):
        raise SaysoError(f"The examples must be a list, not {show(examples)}.", _ROW)
    if len(examples) > MAX_EXAMPLES:
        raise SaysoError(
            f"There are {len(examples):,} examples, and the limit is {MAX_EXAMPLES}.",
            "Give a few, and fit to the rest.",
        )
    worked = []
    for number, row in enumerate(examples, 1):
        try:
            worked.append(_read(row, form))
        except SaysoError as error:
            raise error.within(f"Example {number}") from None
    return tuple(worked)


def _read(row: Any, form: Form) -> tuple[str, str]:
    if isinstance(row, Mapping) and row.keys() >= {"state", "gold"}:
        row = row["state"], row["gold"]
    if not isinstance(row, tuple | list) or len(row) != 2:
        raise SaysoError(f"{show(row)} is not a text with its values.", _ROW)
    from pydantic_core import to_jsonable_python

    try:
        gold = to_jsonable_python(row[1], by_alias=True)
    except ValueError:
        raise SaysoError(f"{show(row[1])} is not JSON data.", _ROW) from None
    values = {form.root.name: gold} if isinstance(form.root, Open) else dict(_open_values(gold, form, ""))
    if not values:
        raise SaysoError(
            "it has no value for an open field.", "Closed fields learn from fit, not from examples."
        )
    for name, value in values.items():
        found = [next(faults(value, f.schema), None) for f in form.named[name] if isinstance(f, Open)]
        if value is not None and all(found) and not _is_decimal(value):
            raise SaysoError(f"the value {show(value)} of {show(name)} breaks its schema.", "Correct it.")
    return state_text(row[0]), json.dumps(values)


def _is_decimal(value: Any) -> bool:
    """pydantic writes a Decimal as text."""
    return isinstance(value, str) and bool(re.fullmatch(r"-?[0-9]*\.?[0-9]+", value))


def _open_values(gold: Any, form: Form, prefix: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(gold, dict):
        raise SaysoError(f"{show(gold)} names no field.", _ROW)
    names = {field.name for field in form.fields}
    for key, value in gold.items():
        if (name := prefix + key) not in names:
            raise SaysoError(f"the schema has no field {show(name)}.{did_you_mean(name, names)}")
        if any(field.name == name for field in form.open):
            yield name, value
        elif isinstance(value, dict):
            yield from _open_values(value, form, f"{name}.")


def with_examples(
    prompt: FormPrompt, worked: Worked, form: Form, tokenizer: Tokenizer, vocabulary: Vocabulary
) -> FormPrompt:
    for text, stored in worked:
        source, values = Source(text, prompt.task, vocabulary), json.loads(stored)
        answers = [
            f"{prompt.format.before_question}{prompt.cue(field)}"
            f"{as_json(_as_written(values[field.name], field.slot, source))}}}"
            for field in sorted(form.open, key=lambda field: field.key)
            if field.name in values
        ]
        prompt = prompt.with_example(
            tokenizer.escape(f"{prompt.format.before_state} {text.strip()}{''.join(answers)}")
        )
    return prompt


def _as_written(value: Any, slot: Slot, source: Source) -> Any:
    """The model is to copy, so it is shown each date and number as the example's text has it."""
    if slot.method in ("number", "date") and isinstance(value, str | int | float):
        wanted = float(value) if slot.method == "number" and _is_decimal(value) else value
        spans = (own[0].span for (values, _), own in source.meanings(slot).items() if wanted in dict(values))
        return next((source.text[slice(*span)] for span in spans), value)
    if slot.method == "array" and isinstance(value, list):
        return [_as_written(v, slot.parts[min(n, len(slot.parts) - 1)], source) for n, v in enumerate(value)]
    if slot.method == "object" and isinstance(value, dict):
        return {part.key: _as_written(value.get(part.key), part, source) for part in slot.parts}
    return value
