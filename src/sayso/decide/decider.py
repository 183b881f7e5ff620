"""From a state and a schema to a decision."""

import functools
import math
import time
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sayso.decide.answers import Answer, Decision, Timing
from sayso.decide.plan import Scores, make_plan
from sayso.decide.prompt import canonical_options, write_prompt
from sayso.decide.reading import Probe, read_state
from sayso.decide.states import state_text
from sayso.errors import SaysoError
from sayso.runtime.driver import Job
from sayso.runtime.engine import Engine
from sayso.schema import Question, Schema

Scoring = Literal["forks", "likelihood"]


@dataclass(frozen=True)
class Settings:
    """The keywords of `Model.decide`."""

    isolate: bool = False
    scoring: Scoring = "forks"
    temperature: float = 1.0
    calibrated: bool = True
    truncate: bool = False

    def __post_init__(self) -> None:
        if self.scoring not in ("forks", "likelihood"):
            raise SaysoError(f"There is no scoring {self.scoring!r}. Choose 'forks' or 'likelihood'.")
        if not isinstance(self.temperature, int | float) or not 0 < self.temperature < math.inf:
            raise SaysoError(
                f"temperature must be a number above 0, not {self.temperature!r}. "
                "It only sharpens or flattens the odds: the answer is always the likeliest option."
            )


class Decider:
    """Decides with a causal model."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._probe = functools.lru_cache(maxsize=32)(functools.partial(_probe, engine))

    def job(self, state: Any, schema: Schema, settings: Settings) -> Job[Decision]:
        began = time.perf_counter()
        likelihood = settings.scoring == "likelihood"
        names, probe = self._probe(schema, bool(settings.isolate), likelihood)
        text = state_text(state)
        prepared = time.perf_counter()
        read = yield from read_state(self.engine, [probe], text, truncate=settings.truncate)
        scores = dict(zip(names, read.readings[0].scores, strict=True))
        answers = {name: _answer(schema[name], scores[name], settings) for name in schema}
        seconds = prepared - began, read.prefix_seconds, read.forward_seconds, time.perf_counter() - began
        return Decision(answers, Timing(*(1000 * s for s in seconds)), read.usage, read.tokens_cut)


def _probe(engine: Engine, schema: Schema, isolate: bool, likelihood: bool) -> tuple[list[str], Probe]:
    if not engine.runtime.info.causal:
        raise SaysoError(
            f"{engine.checkpoint.name} is an encoder-decoder model, which can generate but not decide. "
            "Load a causal model."
        )
    prompt = write_prompt(engine.chat, engine.tokenizer, schema, isolate=isolate)
    plan = make_plan(engine.tokenizer, prompt, likelihood=likelihood)
    return [branch.name for branch in prompt.branches], Probe(plan)


def _answer(question: Question, scores: Scores, settings: Settings) -> Answer:
    """`scores` is in canonical order, which also settles ties, so the user's order changes nothing."""
    values = [option.value for option in canonical_options(question)]
    with np.errstate(over="ignore"):
        weights = np.exp((scores - scores.max()) / settings.temperature)

    def by_value(numbers: Scores) -> dict[Any, float]:
        found = dict(zip(values, numbers.tolist(), strict=True))
        return {option.value: found[option.value] for option in question.options}

    return Answer(
        values[int(scores.argmax())],
        by_value(weights / weights.sum()),
        log_likelihoods=by_value(scores) if settings.scoring == "likelihood" else None,
    )
