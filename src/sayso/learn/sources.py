"""Where a fit's numbers come from: what each kind of model makes of a state, field by field."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from sayso.checkpoint.markers import question_type, read_markers
from sayso.decide.encoder_prompt import write_encoder_prompt
from sayso.decide.encoding import Group, make_reader
from sayso.decide.prompt import Prompt
from sayso.decide.reading import Probe, Reading, read_state
from sayso.decide.routes import head_plan, new_prompt
from sayso.decide.states import state_tokens
from sayso.errors import SaysoError
from sayso.learn.heads import Labelled
from sayso.runtime.driver import Job
from sayso.runtime.engine import Engine
from sayso.schema import Question, Schema

_DEPTHS = (0.1, 0.6, 0.75, 1.0)  # of the layers that heads read; all but the last allow an early stop


@dataclass(frozen=True)
class Source:
    schema: Schema
    prompt: Prompt
    isolate: bool
    layers: tuple[int, ...]  # that a head may read
    read: Callable[[str], Job[list[Reading]]]  # a reading of one field for each branch
    check: Callable[[str], object]  # raises if a state is too long
    tune: Callable[[Labelled, Question], Labelled] = lambda data, _: data  # what is known of such scores


def open_source(engine: Engine, schema: Schema, isolate: bool) -> Source:
    info = engine.runtime.info
    if info.kind == "scorer":
        raise SaysoError(
            "An exported scorer cannot be fitted. Fit the model that it came from, and export that."
        )
    if info.kind == "language":
        return _language_source(engine, schema, bool(isolate))
    return encoder_source(engine, schema, bool(isolate), head_layers(info.layers))


def head_layers(layers: int) -> tuple[int, ...]:
    return tuple(sorted({max(1, round(layers * depth)) for depth in _DEPTHS}))


def _language_source(engine: Engine, schema: Schema, isolate: bool) -> Source:
    prompt = new_prompt(engine, schema, isolate)
    probe = Probe(head_plan(engine, prompt), head_layers(engine.runtime.info.layers))

    def read(text: str) -> Job[list[Reading]]:
        (whole,) = (yield from read_state(engine, [probe], text)).readings
        return [Reading([own], whole.cues[:, i : i + 1], whole.mean) for i, own in enumerate(whole.scores)]

    def check(text: str) -> None:
        state_tokens(engine.tokenizer, text, engine.runtime.info.context, probe.plan.length, truncate=False)

    return Source(schema, prompt, isolate, probe.layers, read, check)


def encoder_source(
    engine: Engine, schema: Schema, isolate: bool, layers: tuple[int, ...], truncate: bool = False
) -> Source:
    prompt, reader = write_encoder_prompt(schema), make_reader(engine)
    groups = [Group(prompt.branches, tuple(range(len(schema))), isolate, layers)]
    marker = engine.runtime.info.kind == "marker"
    temperatures: Mapping[str, float] = read_markers(engine.checkpoint).temperatures if marker else {}

    def read(text: str) -> Job[list[Reading]]:
        return (yield from reader.read(groups, text, truncate)).readings

    def tune(data: Labelled, question: Question) -> Labelled:
        trust = 1 / temperatures.get(question_type(question), 1.0) if marker else data.trust
        return replace(data, early=0, trust=trust)  # its scores cost no more than its states do

    return Source(
        schema, prompt, isolate, layers, read, lambda text: reader.state(groups, text, truncate), tune
    )
