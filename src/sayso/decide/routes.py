"""Which prompt each field of a schema runs in, and where its numbers will be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sayso.decide.fit import Fit, FittedField
from sayso.decide.plan import Plan, make_plan
from sayso.decide.prompt import Branch, Prompt, canonical_options, write_prompt
from sayso.decide.reading import Probe
from sayso.errors import SaysoError
from sayso.runtime.engine import Engine
from sayso.schema import Schema, Value


class Place(NamedTuple):
    probe: int
    field: int


@dataclass(frozen=True)
class Route:
    place: Place
    values: Sequence[Value]  # in the order of its scores
    likelihood: Place | None  # where its log-likelihoods are, if they were asked for
    fitted: FittedField | None = None
    layers: list[int] = field(default_factory=list)  # its head's, as positions among its probe's
    temperature: float = 1.0  # that a marker encoder has for this type of question


def find_routes(
    engine: Engine, fit: Fit | None, schema: Schema, isolate: bool, likelihood: bool
) -> tuple[list[Probe], dict[str, Route]]:
    """Fields that the fit knows run in its stored prompt. The others share a prompt of their own."""
    probes: list[Probe] = []
    routes: dict[str, Route] = {}
    if fit is not None:
        matches = {name: fit.match(name, question) for name, question in schema.items()}
        # A field that had no labels stays in the stored prompt too, which saves running the state twice.
        known = {
            name: match
            for name, match in matches.items()
            if match is not None and (match in fit.fields or fit.isolate == isolate)
        }
        if any(match in fit.fields for match in known.values()):
            probes, routes = _stored_routes(engine, fit, known, likelihood)
    if len(routes) < len(schema):
        rest = Schema({name: question for name, question in schema.items() if name not in routes})
        prompt = new_prompt(engine, rest, isolate)
        for index, branch in enumerate(prompt.branches):
            place = Place(len(probes), index)
            values = [option.value for option in canonical_options(rest[branch.name])]
            routes[branch.name] = Route(place, values, place if likelihood else None)
        probes.append(Probe(make_plan(engine.tokenizer, prompt, likelihood=likelihood)))
    return probes, routes


def new_prompt(engine: Engine, schema: Schema, isolate: bool) -> Prompt:
    if not engine.runtime.info.causal:
        raise SaysoError(
            f"{engine.checkpoint.name} is an encoder-decoder model, which can generate but not decide. "
            "Load a causal model."
        )
    return write_prompt(engine.chat, engine.tokenizer, schema, isolate=isolate)


def head_plan(engine: Engine, prompt: Prompt, *, scored: bool = True) -> Plan:
    """A plan whose cues run on past an opening quote, to the token that predicts the answer."""

    def opened(branch: Branch) -> Branch:
        quote = ' "' * all(option.startswith(' "') for option in branch.options)
        return replace(branch, cue=branch.cue + quote, options=tuple(o[len(quote) :] for o in branch.options))

    branches = tuple(map(opened, prompt.branches))
    return make_plan(engine.tokenizer, replace(prompt, branches=branches), cues=True, scored=scored)


def _stored_routes(
    engine: Engine, fit: Fit, matches: Mapping[str, str], likelihood: bool
) -> tuple[list[Probe], dict[str, Route]]:
    asked = set(matches.values())
    prompt = replace(fit.prompt, branches=tuple(b for b in fit.prompt.branches if b.name in asked))
    positions = {branch.name: index for index, branch in enumerate(prompt.branches)}
    layers = sorted({layer for name in asked & fit.fields.keys() for layer in fit.fields[name].layers})
    # With no scores to read, the runtime stops at the deepest of these layers.
    scored = any(fit.fields[name].head.scale != 0 if name in fit.fields else not likelihood for name in asked)
    plan = head_plan(engine, prompt, scored=scored) if layers else make_plan(engine.tokenizer, prompt)
    probes = [Probe(plan, tuple(layers))]
    if likelihood:  # heads were fitted on the default scoring, so they still get it
        probes.append(Probe(make_plan(engine.tokenizer, prompt, likelihood=True)))
    routes = {}
    for name, match in matches.items():
        forks, whole = Place(0, positions[match]), Place(1, positions[match]) if likelihood else None
        if fitted := fit.fields.get(match):
            own = [layers.index(layer) for layer in fitted.layers]
            routes[name] = Route(forks, fit.values[match], whole, fitted, own)
        else:
            routes[name] = Route(whole or forks, fit.values[match], whole)
    return probes, routes
