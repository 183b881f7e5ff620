"""Decides with a marker encoder or a sentence encoder."""

import functools
import time
from dataclasses import replace
from typing import Any

from sayso.checkpoint.markers import question_type, read_markers
from sayso.decide.answers import Decision, Timing
from sayso.decide.decider import Decider, DecideSettings, read_answer
from sayso.decide.encoder_prompt import write_encoder_prompt
from sayso.decide.encoding import Group, make_reader
from sayso.decide.fit import Fit
from sayso.decide.prompt import canonical_options
from sayso.decide.routes import Place, Route
from sayso.decide.states import state_text
from sayso.errors import SchemaError
from sayso.messages import show
from sayso.runtime.driver import Job
from sayso.runtime.engine import Engine
from sayso.schema import Schema


class EncoderDecider(Decider):
    """Fitted fields are read exactly as they were fitted. Other questions get passes of their own."""

    def __init__(self, engine: Engine, fit: Fit | None = None) -> None:
        super().__init__(engine, fit)
        self._reader = make_reader(engine)
        self._markers = read_markers(engine.checkpoint) if engine.runtime.info.kind == "marker" else None
        self._groups = functools.lru_cache(maxsize=32)(self._find_groups)

    @functools.cached_property
    def identity(self) -> str:
        temperatures = sorted(self._markers.temperatures.items()) if self._markers else []
        return super().identity + "".join(f"+{kind}={number}" for kind, number in temperatures)

    def prompt_tokens(self, schema: Schema, settings: DecideSettings) -> list[Any]:
        groups, _ = self._groups(schema, bool(settings.calibrated), bool(settings.isolate))
        return [[group.isolate, *map(self._reader.tokens, group.branches)] for group in groups]

    def job(self, state: Any, schema: Schema, settings: DecideSettings) -> Job[Decision]:
        began = time.perf_counter()
        if settings.scoring == "likelihood":
            raise SchemaError("An encoder gives no likelihood to an option's text. Leave out scoring.")
        groups, routes = self._groups(schema, bool(settings.calibrated), bool(settings.isolate))
        text = state_text(state)
        prepared = time.perf_counter()
        read = yield from self._reader.read(groups, text, settings.truncate)
        answers = {
            name: read_answer(schema[name], routes[name], read.readings, settings, cut=read.tokens_cut > 0)
            for name in schema
        }
        seconds = prepared - began, read.prefix_seconds, read.forward_seconds, time.perf_counter() - began
        return Decision(answers, Timing(*(1000 * s for s in seconds)), read.usage, read.tokens_cut)

    def _find_groups(
        self, schema: Schema, calibrated: bool, isolate: bool
    ) -> tuple[list[Group], dict[str, Route]]:
        groups: list[Group] = []
        routes: dict[str, Route] = {}
        if (fit := self.fit) is not None and calibrated:
            matches = {name: fit.match(name, question) for name, question in schema.items()}
            if any(match in fit.fields for match in matches.values()):
                # A field that had no labels stays in the stored passes too, which saves running it twice.
                stays = self._markers is not None and fit.isolate == isolate
                known = {n: m for n, m in matches.items() if m is not None and (m in fit.fields or stays)}
                group, routes = _stored(fit, known)
                groups.append(group)
        if rest := {name: question for name, question in schema.items() if name not in routes}:
            if self._markers is None and calibrated:
                raise SchemaError(
                    f"{self.engine.checkpoint.name} is a sentence encoder, which reads no questions, and field "
                    f"{show(next(iter(rest)))} has not been fitted. Fit it to labelled rows (sayso fit), or train "
                    "an encoder that reads them (sayso train)."
                )
            branches = write_encoder_prompt(Schema(rest)).branches
            for index, branch in enumerate(branches, sum(len(group.asked) for group in groups)):
                values = [option.value for option in canonical_options(rest[branch.name])]
                routes[branch.name] = Route(Place(index, 0), values, None)
            groups.append(Group(branches, tuple(range(len(branches))), isolate))
        if self._markers is not None and calibrated:
            for name, route in routes.items():
                temperature = self._markers.temperatures.get(question_type(schema[name]), 1.0)
                routes[name] = route if route.fitted else replace(route, temperature=temperature)
        return groups, routes


def _stored(fit: Fit, matches: dict[str, str]) -> tuple[Group, dict[str, Route]]:
    branches, wanted = fit.prompt.branches, set(matches.values())
    asked = {branch.name: index for index, branch in enumerate(branches) if branch.name in wanted}
    places = {name: Place(index, 0) for index, name in enumerate(asked)}
    layers = sorted({layer for name in wanted & fit.fields.keys() for layer in fit.fields[name].layers})
    routes = {}
    for name, match in matches.items():
        fitted = fit.fields.get(match)
        own = [layers.index(layer) for layer in fitted.layers] if fitted else []
        routes[name] = Route(places[match], fit.values[match], None, fitted, own)
    return Group(branches, tuple(asked.values()), fit.isolate, tuple(layers)), routes
