"""From a state and a schema to a decision."""

import functools
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from sayso.arrays import Scores
from sayso.decide.answers import Answer, Decision, Timing, field_answers
from sayso.decide.fit import Fit, FittedField
from sayso.decide.fit_folder import fit_digest
from sayso.decide.grouping import Route, find_routes
from sayso.decide.head import tempered
from sayso.decide.readers import open_reader
from sayso.decide.readers.reader import Held, Reader, Readings
from sayso.decide.states import state_text
from sayso.errors import SaysoError
from sayso.messages import show, with_setting
from sayso.runtime.driver import Job
from sayso.runtime.engine import Engine
from sayso.schema import Question, Schema, SchemaLike, Value, read_schema

Scoring = Literal["forks", "likelihood"]


@dataclass(frozen=True)
class DecideSettings:
    """The keywords of `Model.decide`."""

    isolate: bool | None = None  # None leaves the layout to the model
    scoring: Scoring = "forks"
    temperature: float = 1.0
    calibrated: bool = True
    truncate: bool = False

    def __post_init__(self) -> None:
        if self.scoring not in ("forks", "likelihood"):
            raise SaysoError(f"There is no scoring {show(self.scoring)}.", "Choose 'forks' or 'likelihood'.")
        if not isinstance(self.temperature, Real) or not 0 < self.temperature < math.inf:
            raise SaysoError(
                f"temperature must be a number above 0, not {show(self.temperature)}.",
                "It only sharpens or flattens the probabilities: it never changes the answer.",
            )


class Decider:
    """Decides with any kind of model, and a fit if it has one. Any number of deciders can share an engine."""

    def __init__(self, engine: Engine, fit: Fit | None = None, reader: Reader[Any] | None = None) -> None:
        self.engine, self.fit, self.reader = engine, fit, reader or open_reader(engine)
        if fit is not None and not self.reader.traits.takes_fit:
            raise SaysoError(
                f"{engine.checkpoint.name} is an exported scorer, which cannot apply a fit.",
                "Use the model that it was exported from.",
            )
        if fit is not None:
            fit.check(engine)
        self._routes = functools.lru_cache(maxsize=32)(functools.partial(find_routes, self.reader, fit))

    @functools.cached_property
    def identity(self) -> str:
        """The same for the same weights, adapter and fit, in any process, folder or precision."""
        fitted = f"+{fit_digest(self.fit)[:32]}" if self.fit else ""
        return self.engine.checkpoint.fingerprint + fitted + self.reader.traits.identity

    def schema(self, given: SchemaLike | None) -> Schema:
        """The schema that a caller gave, or else the fit's own."""
        if given is not None:
            return read_schema(given)
        if self.fit is None:
            raise no_schema_error()
        return self.fit.schema

    def prompt_tokens(self, schema: Schema, settings: DecideSettings) -> list[Any]:
        """All that the model reads beside a state, as plain data. A resumed run checks that it is the same."""
        plans, _ = self._plan(schema, settings)
        return [part for plan in plans for part in self.reader.prompt_tokens(plan)]

    def fitted(self, schema: Schema, settings: DecideSettings) -> dict[str, FittedField]:
        """By the names of `schema.questions`."""
        return {name: route.fitted for name, route in self._plan(schema, settings)[1].items() if route.fitted}

    def count_tokens(self, text: str, schema: Schema, settings: DecideSettings) -> tuple[int, int]:
        """How many of the text's tokens fit the context beside the schema, and how many do not."""
        tokens, cut = self.reader.state_tokens(self._plan(schema, settings)[0], text, True)
        return len(tokens), cut

    def job(
        self, state: Any, schema: Schema, settings: DecideSettings, held: Held | None = None
    ) -> Job[Decision]:
        """Reads the state whole. `windows.decide` takes one of any length."""
        began = time.perf_counter()
        plans, routes = self._plan(schema, settings)
        text = state_text(state)
        prepared = time.perf_counter()
        read = yield from self.reader.read_held(plans, text, settings.truncate, held or {})
        unfamiliar = self._is_unfamiliar(routes.values(), read)
        answers = {
            name: _answer(question, routes[name], read, settings.temperature, unfamiliar)
            for name, question in schema.questions.items()
        }
        answers = field_answers(schema, answers)
        seconds = prepared - began, read.prefix_seconds, read.forward_seconds, time.perf_counter() - began
        return Decision(
            answers, Timing(*(1000 * s for s in seconds)), read.usage, read.tokens_cut, unfamiliar
        )

    def _is_unfamiliar(self, routes: Iterable[Route], read: Readings) -> bool:
        usual = self.fit.familiarity if self.fit else None
        for route in routes:
            if usual and route.familiarity_layers:
                mean = read.groups[route.group][route.branch].mean[list(route.familiarity_layers)]
                return bool(usual.unfamiliar(mean[None])[0])
        return False

    def _plan(self, schema: Schema, settings: DecideSettings) -> tuple[list[Any], dict[str, Route]]:
        likelihood = settings.scoring == "likelihood"
        isolate = None if settings.isolate is None else bool(settings.isolate)
        return self._routes(schema.questions, isolate, likelihood, bool(settings.calibrated))


def no_schema_error() -> SaysoError:
    fix = "Give one{}: only a fitted model holds its own."
    return SaysoError("There is no schema.", with_setting(fix, "", " with --schema", fix.format("")))


def _answer(question: Question, route: Route, read: Readings, temperature: float, unfamiliar: bool) -> Answer:
    """Scores are in canonical order, which also settles ties, so the user's order changes nothing."""

    def by_value(numbers: Scores) -> dict[Value, float]:
        found = dict(zip(route.values, numbers.tolist(), strict=True))
        return {option.value: found[option.value] for option in question.options}

    reading = read.groups[route.group][route.branch]
    likelihoods = read.groups[route.likelihood_group or route.group][route.branch].log_likelihoods
    fitted, cut = route.fitted, read.tokens_cut > 0
    if fitted is None:
        logits = (reading.scores if likelihoods is None else likelihoods) / route.temperature
        chosen, abstained = logits.argmax(), False
    else:
        logits = fitted.head.logits(reading.scores[None], reading.features(route.layers)[None])[0]
        # The temperature plays no part in this, so a promise holds at any.
        (chosen,), (unsure,) = fitted.answers(reading.scores[None], logits[None])
        abstained = bool(unsure) or (fitted.promised and (cut or unfamiliar))  # the fit saw no such states
    return Answer(
        route.values[int(chosen)],
        by_value(tempered(logits, temperature)),
        calibrated=fitted is not None and temperature == 1 and not cut,
        abstained=abstained,
        log_likelihoods=None if likelihoods is None else by_value(likelihoods),
    )
