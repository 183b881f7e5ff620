"""Reads a state with a decision adapter: one pass, in which each field's cue hangs from the state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sayso.arrays import Floats, Scores
from sayso.decide.adapter.options import OptionStates, option_cache
from sayso.decide.adapter.plan import AdapterPlan, Cue, make_adapter_plan
from sayso.decide.adapter.prompt import AdapterPrompt, write_adapter_prompt
from sayso.decide.adapter.readout import yes_no_logits
from sayso.decide.prompt import Prompt
from sayso.decide.readers.language import GroupPlans, LanguageReader
from sayso.decide.readers.reader import FieldGroup, Reader, Reading, Readings, Traits
from sayso.runtime.driver import Job, Reply, Usage
from sayso.runtime.engine import Engine
from sayso.runtime.logits import check_finite
from sayso.runtime.protocol import Prefix, Request
from sayso.runtime.tree import Tree
from sayso.schema import Schema

_CLAIM_TOKENS = 1024  # of options that a job runs at a time

_Plan = AdapterPlan | GroupPlans


class AdapterReader(Reader[_Plan]):
    """Writes prompts for the engine's adapter, if it has one.

    A fit's prompt is read as it was written: with the adapter that it names, or else on the bare model.
    """

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.traits = Traits(identity=f"+{engine.adapter.name}" if engine.adapter else "")
        self._bare = LanguageReader(engine)

    @property
    def bare(self) -> LanguageReader:
        return self._bare

    def write_prompt(self, schema: Schema, isolate: bool) -> Prompt:
        if self.engine.adapter is None:
            return self.bare.write_prompt(schema, isolate)
        return write_adapter_prompt(self.engine.adapter, self.engine.tokenizer, schema, isolate)

    def plan(self, group: FieldGroup) -> _Plan:
        if not isinstance(prompt := group.prompt, AdapterPrompt):
            return self.bare.plan(group)
        self.engine.add_adapter(prompt.adapter)
        return make_adapter_plan(self.engine, group, prompt)

    def prompt_tokens(self, plan: _Plan) -> list[Any]:
        if not isinstance(plan, AdapterPlan):
            return self.bare.prompt_tokens(plan)
        options = [cue.options.key for cue in plan.cues if cue.options]
        return [[plan.prompt.adapter.name, plan.opening, plan.separator, plan.tree.tokens.tolist(), options]]

    def state_tokens(self, plans: Sequence[_Plan], text: str, truncate: bool) -> tuple[list[int], int]:
        """They differ from prompt to prompt. These are from the one that cuts the most."""
        found = [plan.trunk(self.engine, text, truncate) for plan in plans if isinstance(plan, AdapterPlan)]
        if bare := [plan for plan in plans if not isinstance(plan, AdapterPlan)]:
            found.append(self.bare.state_tokens(bare, text, truncate))
        return max(found, key=lambda tokens_and_cut: tokens_and_cut[1])

    def read(self, plans: Sequence[_Plan], text: str, truncate: bool = False) -> Job[Readings]:
        parts, bare = [], [plan for plan in plans if not isinstance(plan, AdapterPlan)]
        if bare:
            parts.append((yield from self.bare.read(bare, text, truncate)))
        groups, bare_groups = [], iter(parts[0].groups if bare else ())
        for plan in plans:
            if isinstance(plan, AdapterPlan):
                parts.append((yield from _read(self.engine, plan, text, truncate)))
            groups.append(parts[-1].groups[0] if isinstance(plan, AdapterPlan) else next(bare_groups))
        return Readings(
            groups,
            sum((part.usage for part in parts), Usage()),
            sum(part.prefix_seconds for part in parts),
            sum(part.forward_seconds for part in parts),
            max(part.tokens_cut for part in parts),
        )


@dataclass
class _Cost:
    usage: Usage
    seconds: float = 0.0

    def run(self, requests: Sequence[Request]) -> Job[Reply]:
        reply = yield requests
        self.usage += Usage(sum(len(request.tree) for request in requests), forward_passes=reply.passes)
        self.seconds += reply.seconds
        return reply


def _read(engine: Engine, plan: AdapterPlan, text: str, truncate: bool) -> Job[Readings]:
    trunk, cut = plan.trunk(engine, text, truncate)

    # First, what the schema costs once: its opening, and those of its options that no other job is running.
    prefix = engine.prefixes.get(plan.opening)
    schema, forward = _Cost(Usage(tokens_cached=len(prefix or ()))), _Cost(Usage())
    if prefix is None and plan.opening:
        reply = yield from schema.run([Request(Tree.chain(plan.opening), keep=[len(plan.opening) - 1])])
        engine.prefixes.put(plan.opening, prefix := reply.results[0].prefixes[0])
    matched = {cue.name: cue.options for cue in plan.cues if cue.options}
    questions = option_cache(engine).find(engine, list(matched.values()))
    yield from _run_options(engine, questions, prefix, schema, again=False)

    # Then the state on the bare model, and every cue with the adapter.
    request = _request(plan, prefix, trunk)
    (result,) = (yield from forward.run([request])).results

    # Other jobs have mostly finished their options by now.
    yield from _run_options(engine, questions, prefix, schema, again=True)
    hidden = dict(zip(request.layers, result.hidden, strict=True))
    readings = _readings(plan, hidden, dict(zip(matched, questions, strict=True)))
    return Readings([readings], schema.usage + forward.usage, schema.seconds, forward.seconds, cut)


def _run_options(
    engine: Engine, questions: Sequence[OptionStates], prefix: Prefix | None, cost: _Cost, *, again: bool
) -> Job[None]:
    """With `again` it finishes them. It starts with little, as the jobs that have them may be about to."""
    cache, layer, tokens = option_cache(engine), engine.runtime.info.layers, 1 if again else _CLAIM_TOKENS
    while any(question.matcher is None for question in questions):
        with cache.claiming(questions, tokens, again=again) as claims:
            if not claims:
                return
            reply = yield from cost.run([q.plan.request(option, prefix, layer) for q, option in claims])
            check_finite(hidden := [result.hidden[0, 0] for result in reply.results])
            cache.store(engine, claims, hidden)
        tokens = min(4 * tokens, _CLAIM_TOKENS)


def _request(plan: AdapterPlan, prefix: Prefix | None, trunk: list[int]) -> Request:
    """It reads each cue and then, for a fit's heads, the state's own tokens."""
    group, deepest = plan.group, max(plan.group.layers, default=0)
    depths = [cue.depth if group.scored else min(cue.depth, deepest) for cue in plan.cues]
    state = range(len(trunk) - len(plan.separator) if group.layers else 0)
    return Request(
        plan.tree.after(trunk),
        prefix,
        hidden=[*(cue.node + len(trunk) for cue in plan.cues), *state],
        layers=sorted({*group.layers, *depths}),
        hidden_depths=depths + [deepest] * len(state),
        adapter=plan.prompt.adapter.name,
        adapter_start=len(trunk),
    )


def _readings(
    plan: AdapterPlan, hidden: Mapping[int, Floats], questions: Mapping[str, OptionStates]
) -> dict[str, Reading]:
    """`hidden` has each layer's rows, in the order of the request."""
    group, readings = plan.group, {}
    for row, cue in enumerate(plan.cues):
        logits = np.zeros(cue.count)
        if group.scored:
            logits = _logits(plan, cue, hidden[cue.depth][row], questions.get(cue.name))
        readings[cue.name] = Reading(logits - np.logaddexp.reduce(logits))
    if not group.layers:
        return readings
    state = np.stack([hidden[layer][len(plan.cues) :] for layer in group.layers])
    check_finite(mean := state.sum(axis=1) / np.float32(max(state.shape[1], 1)))
    for row, cue in enumerate(plan.cues):
        check_finite(own := np.stack([hidden[min(layer, cue.depth)][row] for layer in group.layers]))
        readings[cue.name] = replace(readings[cue.name], cue=own, mean=mean)
    return readings


def _logits(plan: AdapterPlan, cue: Cue, hidden: Floats, question: OptionStates | None) -> Scores:
    check_finite(hidden)
    if cue.yes_no:
        return yes_no_logits(plan.prompt.adapter.tensors, hidden)
    if question is None:
        return np.zeros(1)
    assert question.matcher is not None
    return question.matcher.logits(hidden)
