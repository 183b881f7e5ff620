"""`load` and `Model`: the library's front door. Each method is a thin call downward."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sayso.decide.answers import Decision
from sayso.decide.decider import Decider, Scoring, Settings
from sayso.errors import SaysoError
from sayso.runtime import Runtime
from sayso.runtime.checkpoint import DEFAULT_MODEL, find_checkpoint
from sayso.runtime.engine import Engine, open_engine
from sayso.runtime.packing import results_in_order, run_packed
from sayso.schema import SchemaLike, read_schema


def load(
    name_or_folder: str | os.PathLike[str] | None = None,
    runtime: str | Runtime = "auto",
    precision: str = "auto",
    device: str | None = None,
    threads: int | None = None,
) -> Model:
    """Load a model from Hugging Face or a folder. The default is `SAYSO_MODEL`, else granite-4.0-350m.

    `runtime` is "auto", "openvino", "torch" or your own `sayso.runtime.Runtime`. `precision` is "auto",
    "int8", "bf16", "fp16" or "fp32". `device` is "cpu", "cuda", "cuda:1" or "mps".
    """
    if name_or_folder is None:
        name_or_folder = os.environ.get("SAYSO_MODEL") or DEFAULT_MODEL
    if not isinstance(name_or_folder, str | os.PathLike):
        raise SaysoError(f"Give a model's name or folder, not a {type(name_or_folder).__name__}.")
    return Model(open_engine(find_checkpoint(name_or_folder), runtime, precision, device, threads))


class Model:
    """A loaded model. Get one from `load`. It can be shared between threads."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._decider = Decider(engine)

    def __repr__(self) -> str:
        info = self.runtime.info
        return f"<sayso.Model {self.name} ({info.name}, {info.precision}, {info.device})>"

    @property
    def name(self) -> str:
        """The checkpoint's name on Hugging Face, or its folder."""
        return self._engine.checkpoint.name

    @property
    def runtime(self) -> Runtime:
        """What runs it. `runtime.info` has the precision, the device and the context's length."""
        return self._engine.runtime

    def decide(
        self,
        state: Any,
        schema: SchemaLike,
        *,
        isolate: bool = False,
        scoring: Scoring = "forks",
        temperature: float = 1.0,
        calibrated: bool = True,
        truncate: bool = False,
    ) -> Decision:
        """Answer every field of `schema` about `state`, which is text or any JSON value.

        `isolate` keeps each question from seeing the others. `scoring="likelihood"` scores each option's
        whole text. `temperature` above 1 flattens the odds. `calibrated=False` gives a fitted model's raw
        odds. `truncate` cuts a state that does not fit the context, instead of raising `ContextError`.
        """
        settings = Settings(isolate, scoring, temperature, calibrated, truncate)
        return self._engine.finish(self._decider.job(state, read_schema(schema), settings))

    def decide_many(
        self,
        states: Iterable[Any],
        schema: SchemaLike,
        *,
        isolate: bool = False,
        scoring: Scoring = "forks",
        temperature: float = 1.0,
        calibrated: bool = True,
        truncate: bool = False,
    ) -> Iterator[Decision]:
        """`decide` for each state, lazily and in order, with several states to a forward pass."""
        if isinstance(states, str | bytes | Mapping) or not isinstance(states, Iterable):
            raise SaysoError(
                "decide_many takes a list or other iterable of states. For one state, use decide."
            )
        settings = Settings(isolate, scoring, temperature, calibrated, truncate)
        questions = read_schema(schema)
        jobs = (self._decider.job(state, questions, settings) for state in states)
        return results_in_order(run_packed(self._engine.driver(), jobs), "states")
