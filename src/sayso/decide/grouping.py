"""Which prompt each field of a schema runs in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sayso.decide.adapter.prompt import CuePrompt
from sayso.decide.fit import Fit, FittedField
from sayso.decide.prompt import canonical_options
from sayso.decide.readers.reader import FieldGroup, Reader
from sayso.errors import SchemaError
from sayso.messages import show
from sayso.schema import Schema, Value


@dataclass(frozen=True)
class Route:
    """Where one field's reading will be, and what turns it into an answer."""

    group: int
    branch: str  # a fit may know the question under another name
    values: Sequence[Value]  # in the order of its scores
    fitted: FittedField | None = None
    layers: tuple[int, ...] = ()  # its head's, as positions among its group's
    temperature: float = 1.0
    likelihood_group: int | None = None  # where its log-likelihoods are, if its own group has none
    familiarity_layers: tuple[int, ...] = ()  # as positions among its group's, if it is fitted


def find_routes(
    reader: Reader[Any],
    fit: Fit | None,
    schema: Schema,
    isolate: bool | None,
    likelihood: bool,
    calibrated: bool,
) -> tuple[list[Any], dict[str, Route]]:
    """The plans to run, and each field's route. Those that the fit knows run in its prompt; the rest share one."""
    groups: list[FieldGroup] = []
    routes: dict[str, Route] = {}
    temperatures = {name: reader.traits.temperature(q) if calibrated else 1.0 for name, q in schema.items()}

    if fit is not None and calibrated and (matches := _stored_fields(fit, schema, isolate)):
        groups.append(stored := _stored_group(fit, frozenset(matches.values()), likelihood))
        usual = tuple(map(stored.layers.index, fit.familiarity.layers)) if fit.familiarity else ()
        for name, match in matches.items():
            if fitted := fit.fields.get(match):
                layers = tuple(map(stored.layers.index, fitted.layers))
                routes[name] = Route(0, match, fit.values[match], fitted, layers, familiarity_layers=usual)
            else:
                routes[name] = Route(0, match, fit.values[match], temperature=temperatures[name])
        if likelihood and not stored.likelihood:  # it is always the bare model's
            prompt = reader.bare.write_prompt(fit.schema.questions, fit.isolate)
            groups.append(FieldGroup(prompt, stored.asked, fit.isolate, scored=False, likelihood=True))
            routes = {name: replace(route, likelihood_group=1) for name, route in routes.items()}
    if rest := {name: question for name, question in schema.items() if name not in routes}:
        if calibrated and not reader.traits.reads_questions:
            raise SchemaError(
                f"{reader.engine.checkpoint.name} is a sentence encoder, which reads no questions, and field "
                f"{show(next(iter(rest)))} has not been fitted.",
                "Fit it to labelled rows (sayso fit), or train an encoder that reads them (sayso train).",
            )
        for name, question in rest.items():
            values = [option.value for option in canonical_options(question)]
            routes[name] = Route(len(groups), name, values, temperature=temperatures[name])
        isolate = reader.traits.layout(isolate)
        prompt = (reader.bare if likelihood else reader).write_prompt(Schema(rest), isolate)
        groups.append(
            FieldGroup(prompt, frozenset(rest), isolate, scored=not likelihood, likelihood=likelihood)
        )
    return list(map(reader.plan, groups)), routes


def _stored_fields(fit: Fit, schema: Schema, isolate: bool | None) -> Mapping[str, str]:
    """The schema's fields that run in the fit's prompt, each with its name there."""
    matches = {name: fit.match(name, question) for name, question in schema.items()}
    if not fit.open and not any(match in fit.fields for match in matches.values()):
        return {}
    # A field that had no labels stays in the stored prompt too, which saves running the state twice.
    return {
        name: match
        for name, match in matches.items()
        if match is not None and (match in fit.fields or isolate in (None, fit.isolate))
    }


def _stored_group(fit: Fit, asked: frozenset[str], likelihood: bool) -> FieldGroup:
    layers = {layer for name in asked & fit.fields.keys() for layer in fit.fields[name].layers}
    layers |= set(fit.familiarity.layers if fit.familiarity else ())
    scored = any(fit.fields[name].reads_scores if name in fit.fields else not likelihood for name in asked)
    likelihood = likelihood and not isinstance(fit.prompt, CuePrompt)
    return FieldGroup(fit.prompt, asked, fit.isolate, tuple(sorted(layers)), scored or not layers, likelihood)
