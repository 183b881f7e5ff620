"""Answers one state three ways, one after another, and measures each."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sayso.compare.events import Comparison, Event, Finished, Started, Text, Way
from sayso.compare.written import judge, writing_prompt, writing_schema, written_value
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.states import state_text
from sayso.generate.generator import TextGenerator
from sayso.generate.prompts import prompt_tokens
from sayso.generate.settings import GenerateSettings
from sayso.runtime.driver import Job, Usage
from sayso.runtime.prefix_cache import shared_length
from sayso.schema import Schema


def race(
    generator: TextGenerator,
    decider: Decider,
    state: Any,
    schema: Schema,
    max_tokens: int | None,
    emit: Callable[[Event], None],
) -> Job[Comparison]:
    """Every way starts with its schema's prompt cached and its constraint compiled, and the state unread."""
    prompt, stateless = writing_prompt(schema, state_text(state)), writing_prompt(schema, "")
    shared = shared_length(
        prompt_tokens(generator.engine, prompt), prompt_tokens(generator.engine, stateless)
    )
    free = GenerateSettings(
        max_tokens=_enough_tokens(generator, schema) if max_tokens is None else max_tokens
    )
    constrained = replace(free, json_schema=writing_schema(schema))
    generator.constraint(constrained)
    yield from decider.job("", schema, DecideSettings())
    yield from generator.job(stateless, GenerateSettings(max_tokens=1))

    ways: dict[str, Finished] = {}

    def finish(way: Way, began: float, text: str, usage: Usage, written: int, cut: bool) -> None:
        milliseconds = 1000 * (time.perf_counter() - began)
        parsed, problem, values = judge(schema, text)
        ways[way] = Finished(
            way,
            text,
            milliseconds,
            usage.forward_passes,
            usage.tokens_run,
            tokens_written=written,
            cut=cut,
            parsed=parsed,
            matches_schema=problem is None,
            problem=problem,
            values=values,
        )
        emit(ways[way])

    def write(way: Way, settings: GenerateSettings) -> Job[None]:
        emit(Started(way))
        began = time.perf_counter()
        done = yield from generator.job(
            prompt, settings, lambda piece: emit(Text(way, piece)), reusable=shared
        )
        finish(way, began, done.text, done.usage, len(done.token_ids), done.finish_reason == "length")

    yield from write("free", free)
    yield from write("constrained", constrained)
    emit(Started("decide"))
    began = time.perf_counter()
    decision = yield from decider.job(state, schema, DecideSettings())
    chosen = {name: written_value(schema[name], value) for name, value in decision.values.items()}
    text = json.dumps(chosen, ensure_ascii=False)
    emit(Text("decide", text))
    finish("decide", began, text, decision.usage, written=0, cut=False)

    given = {
        name: {way: end.values[name] for way, end in ways.items() if name in end.values} for name in schema
    }
    comparison = Comparison(
        ways, {name: by for name, by in given.items() if len(set(map(repr, by.values()))) > 1}
    )
    emit(comparison)
    return comparison


def _enough_tokens(generator: TextGenerator, schema: Schema) -> int:
    """Twice the longest answer, indented, so that a cut is the model's own doing."""
    longest = {name: max((str(o.shown) for o in q.options), key=len) for name, q in schema.items()}
    longest |= {name: str([o.shown for o in tags.options]) for name, tags in schema.tags.items()}
    return 2 * len(generator.engine.tokenizer.encode(json.dumps(longest, indent=2))) + 32
