"""From a state to the cells that are added to its row. Every way of labelling goes through here."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from sayso.decide.answers import Decision
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.fit import Fit
from sayso.errors import SaysoError, SchemaError
from sayso.extract import MAX_TOKENS
from sayso.extract.extractor import Extractor, check_settings
from sayso.extract.fields import Closed
from sayso.extract.form import Form
from sayso.extract.results import Extraction
from sayso.label.extracted import Output, outputs
from sayso.label.option_cells import DIGITS, option_cells
from sayso.runtime.driver import PASS_TOKENS, Job, Task
from sayso.runtime.packing import run_packed
from sayso.schema import Question, Schema, Value, to_json
from sayso.tables.table import ERROR_COLUMN, Column, TableError

Cells = list[Any]  # JSON scalars, one per added column
Stamp = dict[str, str]  # what the cells depend on, each part under the name that a message gives it

EMPTY = "The text is empty."


@dataclass(frozen=True)
class Layout:
    """What is asked about each row, and the columns that it gives. It needs no loaded model."""

    schema: Schema | Form
    settings: DecideSettings
    prefix: str
    fitted: frozenset[str]  # the fields that can abstain
    max_tokens: int = MAX_TOKENS  # for each open field of a form

    @classmethod
    def of(
        cls,
        schema: Schema | Form,
        settings: DecideSettings,
        fit: Fit | None,
        prefix: str = "",
        max_tokens: int = MAX_TOKENS,
    ) -> "Layout":
        if not isinstance(prefix, str):
            raise TableError(f"The prefix must be text, such as 'model_', not {prefix!r}.")
        used = fit if settings.calibrated else None
        if isinstance(schema, Form):
            check_settings(settings, max_tokens)
            asked = [(field.name, v.name, v.question) for v, field in schema.variables.items()]
        else:
            asked = [(name, name, question) for name, question in schema.items()]
        fitted = (
            field for field, name, question in asked if used and used.match(name, question) in used.fields
        )
        return cls(schema, settings, prefix, frozenset(fitted), max_tokens)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_outputs"}  # it holds lambdas

    @cached_property
    def _outputs(self) -> list[Output]:
        return outputs(self.schema, self.fitted) if isinstance(self.schema, Form) else []

    @cached_property
    def _questions(self) -> Mapping[str, Question]:
        return {} if isinstance(self.schema, Form) else self.schema

    @cached_property
    def columns(self) -> list[Column]:
        columns = [
            Column(self.prefix + output.field + output.suffix, output.kind) for output in self._outputs
        ]
        for name, question in self._questions.items():
            start = self.prefix + name
            columns += [Column(start, option_cells(question)[0]), Column(f"{start}_probability", "number")]
            columns += [Column(f"{start}_abstained", "boolean")] * (name in self.fitted)
        columns += [Column(f"{self.prefix}tokens_cut", "integer")] * bool(self.settings.truncate)
        return [*columns, Column(self.prefix + ERROR_COLUMN)]

    @cached_property
    def positions(self) -> dict[str, int]:
        """Where each closed field's answer is among the cells. Its probability and abstention follow it."""
        names = {column.name: position for position, column in enumerate(self.columns)}
        named = self.schema.named if isinstance(self.schema, Form) else {}
        closed = [
            name for name, fields in named.items() if all(isinstance(field, Closed) for field in fields)
        ]
        return {name: names[self.prefix + name] for name in (*self._questions, *closed)}

    @cached_property
    def _spellings(self) -> dict[str, dict[str, Value]]:
        # By repr, since True == 1.
        return {
            name: {repr(o.value): cell for o, cell in zip(q.options, option_cells(q)[1], strict=True)}
            for name, q in self._questions.items()
        }

    def cells(self, decision: Decision | Extraction) -> Cells:
        cells: Cells = []
        if isinstance(decision, Extraction):
            cells += [output.cell(decision) for output in self._outputs]
        else:
            for name, answer in decision.answers.items():
                cells += [self._spellings[name][repr(answer.value)], round(answer.probability, DIGITS)]
                cells += [answer.abstained] * (name in self.fitted)
        return [*cells, *[decision.tokens_cut] * bool(self.settings.truncate), None]

    def failure(self, reason: str) -> Cells:
        return [*[None] * (len(self.columns) - 1), reason]


class Step:
    """A layout, and the model that fills it in."""

    def __init__(self, decider: Decider, layout: Layout) -> None:
        self._decider, self._extractor, self._layout = decider, Extractor(decider), layout
        # A fault of the schema stops the run here, where it cannot pass for one row's. This also caches
        # the prompt, so a batch is packed the same way whether or not it is a process's first.
        if isinstance(layout.schema, Form):
            decider.engine.finish(self._extractor.warm(layout.schema, layout.settings))
        else:
            decider.engine.finish(self._job("a"))

    def _job(self, state: Any) -> Job[Any]:
        schema, settings = self._layout.schema, self._layout.settings
        if isinstance(schema, Form):
            return self._extractor.job(state, schema, settings, self._layout.max_tokens)
        return self._decider.job(state, schema, settings)

    def __call__(self, states: Sequence[Any]) -> list[Cells]:
        """The cells for each state. The same states, in the same order, are packed into the same passes."""
        jobs = map(self._job, states)
        return [self._cells(task) for task in run_packed(self._decider.engine.driver(), jobs, PASS_TOKENS)]

    def _cells(self, task: Task[Decision | Extraction]) -> Cells:
        try:
            return self._layout.cells(task.result())
        except SchemaError:
            raise
        except SaysoError as error:
            return self._layout.failure(str(error))

    @property
    def stamp(self) -> Stamp:
        engine, schema, settings = self._decider.engine, self._layout.schema, self._layout.settings
        chosen = asdict(settings) | {"temperature": float(settings.temperature)}
        if isinstance(schema, Form):
            data, prompt = schema.to_json(), self._extractor.prompt_tokens(schema, settings)
            chosen["max_tokens"] = int(self._layout.max_tokens)
        else:
            data, prompt = to_json(schema), self._decider.prompt_tokens(schema, settings)
        return {
            "model": digest([self._decider.identity, engine.checkpoint.config]),
            "precision": engine.runtime.info.precision,
            "runtime": engine.runtime.info.name,
            "schema": digest(data),
            "settings": digest(chosen),
            "prompt": digest(prompt),
        }


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:32]
