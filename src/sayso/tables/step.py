"""From a state to the cells that are added to its row. Every way of labelling goes through here."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from sayso.decide.answers import Decision
from sayso.decide.decider import Decider, Settings
from sayso.decide.fit import Fit
from sayso.errors import SaysoError, SchemaError
from sayso.runtime.driver import PASS_TOKENS, Task
from sayso.runtime.packing import run_packed
from sayso.schema import Question, Schema, Score, Value, to_json
from sayso.tables.cells import INT64
from sayso.tables.table import ERROR_COLUMN, Column, Kind, TableError

Cells = list[Any]  # JSON scalars, one per added column
Stamp = dict[str, str]  # what the cells depend on, each part under the name that a message gives it

EMPTY = "The text is empty."
_DIGITS = 6


def option_cells(question: Question) -> tuple[Kind, list[Value]]:
    """A column's type, and each option's cell in it, spelled so that `fit` and `eval` read it back."""
    if isinstance(question, Score):  # not the index, which on a scale of 1 to 5 would pass for a level
        return "text", list(question.levels)
    values: list[Any] = [option.value for option in question.options]
    types = {type(value) for value in values}
    if types == {bool}:
        return "boolean", values
    if types == {int} and all(value in INT64 for value in values):
        return "integer", values
    exact = types <= {int, float} and all(type(value) is float or abs(value) <= 2**53 for value in values)
    if exact and len(set(values)) == len(values):
        return "number", [float(value) for value in values]
    texts: list[Value] = [value if isinstance(value, str) else json.dumps(value) for value in values]
    if len(set(texts)) < len(texts):  # such as true and "true"
        texts = [json.dumps(value, ensure_ascii=False) for value in values]
    return "text", texts


@dataclass(frozen=True)
class Layout:
    """What is asked about each row, and the columns that it gives. It needs no loaded model."""

    schema: Schema
    settings: Settings
    prefix: str
    fitted: frozenset[str]  # the fields that can abstain

    @classmethod
    def of(cls, schema: Schema, settings: Settings, fit: Fit | None, prefix: str = "") -> "Layout":
        if not isinstance(prefix, str):
            raise TableError(f"The prefix must be text, such as 'model_', not {prefix!r}.")
        used = fit if settings.calibrated else None
        fitted = (name for name in schema if used and used.match(name, schema[name]) in used.fields)
        return cls(schema, settings, prefix, frozenset(fitted))

    @cached_property
    def columns(self) -> list[Column]:
        columns = []
        for name, question in self.schema.items():
            start = self.prefix + name
            columns += [Column(start, option_cells(question)[0]), Column(f"{start}_probability", "number")]
            columns += [Column(f"{start}_abstained", "boolean")] * (name in self.fitted)
        columns += [Column(f"{self.prefix}tokens_cut", "integer")] * bool(self.settings.truncate)
        return [*columns, Column(self.prefix + ERROR_COLUMN)]

    @cached_property
    def positions(self) -> dict[str, int]:
        """Where each field's answer is among the cells. Its probability and abstention follow it."""
        names = {column.name: position for position, column in enumerate(self.columns)}
        return {name: names[self.prefix + name] for name in self.schema}

    @cached_property
    def _spellings(self) -> dict[str, dict[str, Value]]:
        # By repr, since True == 1.
        return {
            name: {repr(o.value): cell for o, cell in zip(q.options, option_cells(q)[1], strict=True)}
            for name, q in self.schema.items()
        }

    def cells(self, decision: Decision) -> Cells:
        cells: Cells = []
        for name, answer in decision.answers.items():
            cells += [self._spellings[name][repr(answer.value)], round(answer.probability, _DIGITS)]
            cells += [answer.abstained] * (name in self.fitted)
        return [*cells, *[decision.tokens_cut] * bool(self.settings.truncate), None]

    def failure(self, reason: str) -> Cells:
        return [*[None] * (len(self.columns) - 1), reason]


class Step:
    """A layout, and the model that fills it in."""

    def __init__(self, decider: Decider, layout: Layout) -> None:
        self._decider, self._layout = decider, layout
        # A fault of the schema stops the run here, where it cannot pass for one row's. This also caches
        # the prompt, so a batch is packed the same way whether or not it is a process's first.
        decider.engine.finish(decider.job("a", layout.schema, layout.settings))

    def __call__(self, states: Sequence[Any]) -> list[Cells]:
        """The cells for each state. The same states, in the same order, are packed into the same passes."""
        jobs = (self._decider.job(state, self._layout.schema, self._layout.settings) for state in states)
        return [self._cells(task) for task in run_packed(self._decider.engine.driver(), jobs, PASS_TOKENS)]

    def _cells(self, task: Task[Decision]) -> Cells:
        try:
            return self._layout.cells(task.result())
        except SchemaError:
            raise
        except SaysoError as error:
            return self._layout.failure(str(error))

    @property
    def stamp(self) -> Stamp:
        engine, schema, settings = self._decider.engine, self._layout.schema, self._layout.settings
        return {
            "model": digest([self._decider.identity, engine.checkpoint.config]),
            "precision": engine.runtime.info.precision,
            "runtime": engine.runtime.info.name,
            "schema": digest(to_json(schema)),
            "settings": digest(asdict(settings) | {"temperature": float(settings.temperature)}),
            "prompt": digest(self._decider.prompt_tokens(schema, settings)),
        }


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:32]
