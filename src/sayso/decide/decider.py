"""From a state and a schema to a decision."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from sayso.arrays import Scores
from sayso.decide.answers import Answer, Decision, Timing
from sayso.decide.fit import Fit
from sayso.decide.head import field_features, softmax
from sayso.decide.reading import Reading, read_state
from sayso.decide.routes import Route, find_routes
from sayso.decide.states import state_text
from sayso.errors import SaysoError
from sayso.runtime.driver import Job
from sayso.runtime.engine import Engine
from sayso.schema import Question, Schema, SchemaLike, Value, read_schema

Scoring = Literal["forks", "likelihood"]


@dataclass(frozen=True)
class DecideSettings:
    """The keywords of `Model.decide`."""

    isolate: bool = False
    scoring: Scoring = "forks"
    temperature: float = 1.0
    calibrated: bool = True
    truncate: bool = False

    def __post_init__(self) -> None:
        if self.scoring not in ("forks", "likelihood"):
            raise SaysoError(f"There is no scoring {self.scoring!r}. Choose 'forks' or 'likelihood'.")
        if not isinstance(self.temperature, Real) or not 0 < self.temperature < math.inf:
            raise SaysoError(
                f"temperature must be a number above 0, not {self.temperature!r}. "
                "It only sharpens or flattens the odds: the answer is always the likeliest option."
            )


class Decider:
    """Decides with a causal model, and a fit if it has one. Any number of deciders can share an engine."""

    def __init__(self, engine: Engine, fit: Fit | None = None) -> None:
        if fit is not None and fit.base.fingerprint != engine.checkpoint.fingerprint:
            raise SaysoError(
                f"This fit was made on {fit.base.name}, and {engine.checkpoint.name} has other weights. "
                "Use the model that it was made on, or fit again."
            )
        self.engine, self.fit = engine, fit
        self._routes = functools.lru_cache(maxsize=32)(functools.partial(find_routes, engine))

    @functools.cached_property
    def identity(self) -> str:
        """The same for the same weights and fit, in any process, folder or precision."""
        from sayso.decide.fit_folder import fit_digest

        return self.engine.checkpoint.fingerprint + (f"+{fit_digest(self.fit)[:32]}" if self.fit else "")

    def schema(self, given: SchemaLike | None) -> Schema:
        """The schema that a caller gave, or else the fit's own."""
        if given is not None:
            return read_schema(given)
        if self.fit is None:
            raise SaysoError("There is no schema. Give one (--schema): only a fitted model holds its own.")
        return self.fit.schema

    def prompt_tokens(self, schema: Schema, settings: DecideSettings) -> list[Any]:
        """All that the model reads beside a state, as plain data. A resumed run checks that it is the same."""
        fit = self.fit if settings.calibrated else None
        probes, _ = self._routes(fit, schema, bool(settings.isolate), settings.scoring == "likelihood")
        return [[probe.plan.prefix, probe.plan.tree.tokens.tolist()] for probe in probes]

    def job(self, state: Any, schema: Schema, settings: DecideSettings) -> Job[Decision]:
        began = time.perf_counter()
        fit = self.fit if settings.calibrated else None
        likelihood = settings.scoring == "likelihood"
        probes, routes = self._routes(fit, schema, bool(settings.isolate), likelihood)
        text = state_text(state)
        prepared = time.perf_counter()
        read = yield from read_state(self.engine, probes, text, truncate=settings.truncate)
        answers = {
            name: read_answer(schema[name], routes[name], read.readings, settings, cut=read.tokens_cut > 0)
            for name in schema
        }
        seconds = prepared - began, read.prefix_seconds, read.forward_seconds, time.perf_counter() - began
        return Decision(answers, Timing(*(1000 * s for s in seconds)), read.usage, read.tokens_cut)


def read_answer(
    question: Question, route: Route, readings: Sequence[Reading], settings: DecideSettings, *, cut: bool
) -> Answer:
    """Scores are in canonical order, which also settles ties, so the user's order changes nothing."""

    def by_value(numbers: Scores) -> dict[Value, float]:
        found = dict(zip(route.values, numbers.tolist(), strict=True))
        return {option.value: found[option.value] for option in question.options}

    reading = readings[route.place.probe]
    logits = reading.scores[route.place.field] / route.temperature
    if route.fitted is not None:
        features = field_features(reading, route.place.field, route.layers)
        logits = route.fitted.head.logits(logits[None], features[None])[0]
    with np.errstate(over="ignore"):
        odds = softmax((logits - logits.max()) / settings.temperature)
    answer = Answer(route.values[int(logits.argmax())], by_value(odds))
    if route.likelihood is not None:
        scores = readings[route.likelihood.probe].scores[route.likelihood.field]
        answer = replace(answer, log_likelihoods=by_value(scores))
    if route.fitted is None:
        return answer
    # The fit saw only whole states, at temperature 1. A temperature changes no value, so the promise stands.
    threshold = route.fitted.threshold
    return replace(
        answer,
        calibrated=settings.temperature == 1 and not cut,
        abstained=threshold is not None and (cut or float(softmax(logits).max()) < threshold),
    )
