"""Reads a state with a language model and its decision adapter: one pass, with each field's cue hung from it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sayso.arrays import Floats
from sayso.checkpoint.adapter import Adapter
from sayso.decide.adapter.options import OptionStates, option_cache
from sayso.decide.adapter.plan import CuePlan, make_cue_plan
from sayso.decide.adapter.prompt import CuePrompt, write_cue_prompt
from sayso.decide.adapter.readout import verified_logits, yes_no_logits
from sayso.decide.adapter.untrained import NAME_WEIGHT
from sayso.decide.prefill import prefill
from sayso.decide.prompt import Prompt
from sayso.decide.readers.language import GroupPlans, LanguageReader, check_causal
from sayso.decide.readers.reader import FieldGroup, Held, Reader, Reading, Readings, Traits, mean_pool
from sayso.runtime.driver import Job, Usage
from sayso.runtime.engine import Engine
from sayso.runtime.logits import check_finite
from sayso.runtime.meter import Meter
from sayso.runtime.protocol import Pick, Prefix, Request
from sayso.schema import Schema

_CLAIM_TOKENS = 1024  # of options that a job runs at a time

_Plan = CuePlan | GroupPlans


class CueReader(Reader[_Plan]):
    """Writes prompts for `adapter`, but reads any as it was written, since a fit brings its own.

    With no adapter, the shared layout is `LanguageReader`'s.
    """

    def __init__(self, engine: Engine, adapter: Adapter | None) -> None:
        super().__init__(engine)
        self.traits = Traits(identity=f"+{adapter.name}" if adapter else "")
        self._adapter, self._json = adapter, LanguageReader(engine)

    @property
    def bare(self) -> "CueReader":
        return CueReader(self.engine, None)

    @property
    def before_adapters(self) -> LanguageReader:
        return self._json

    def write_prompt(self, schema: Schema, isolate: bool) -> Prompt:
        if self._adapter is None and not isolate:
            return self._json.write_prompt(schema, isolate)
        check_causal(self.engine)
        return write_cue_prompt(self.engine, self._adapter, schema, isolate)

    def plan(self, group: FieldGroup) -> _Plan:
        if not isinstance(prompt := group.prompt, CuePrompt):
            return self._json.plan(group)
        if prompt.adapter is not None:
            self.engine.add_adapter(prompt.adapter)
        return make_cue_plan(self.engine, group, prompt)

    def prompt_tokens(self, plan: _Plan) -> list[Any]:
        if not isinstance(plan, CuePlan):
            return self._json.prompt_tokens(plan)
        adapter = plan.prompt.adapter and plan.prompt.adapter.name
        options = [cue.options.key for cue in plan.cues if cue.options]
        return [[adapter, plan.opening, plan.separator, plan.tree.tokens.tolist(), options]]

    def state_tokens(self, plans: Sequence[_Plan], text: str, truncate: bool) -> tuple[list[int], int]:
        """They differ from prompt to prompt. These are from the one that cuts the most."""
        found = [plan.trunk(self.engine, text, truncate) for plan in plans if isinstance(plan, CuePlan)]
        if in_json := [plan for plan in plans if not isinstance(plan, CuePlan)]:
            found.append(self._json.state_tokens(in_json, text, truncate))
        return max(found, key=lambda tokens_and_cut: tokens_and_cut[1])

    def read(self, plans: Sequence[_Plan], text: str, truncate: bool = False) -> Job[Readings]:
        return self.read_held(plans, text, truncate, {})

    def read_held(self, plans: Sequence[_Plan], text: str, truncate: bool, held: Held) -> Job[Readings]:
        parts, in_json = [], [plan for plan in plans if not isinstance(plan, CuePlan)]
        if in_json:
            parts.append((yield from self._json.read(in_json, text, truncate)))
        groups, json_groups = [], iter(parts[0].groups if in_json else ())
        for plan in plans:
            if isinstance(plan, CuePlan):
                parts.append((yield from _read(self.engine, plan, text, truncate, held)))
            groups.append(parts[-1].groups[0] if isinstance(plan, CuePlan) else next(json_groups))
        return Readings(
            groups,
            sum((part.usage for part in parts), Usage()),
            sum(part.prefix_seconds for part in parts),
            sum(part.forward_seconds for part in parts),
            max(part.tokens_cut for part in parts),
        )


def _read(engine: Engine, plan: CuePlan, text: str, truncate: bool, held: Held) -> Job[Readings]:
    trunk, cut = plan.trunk(engine, text, truncate)

    # First, what the schema costs once: its opening, and those of its options that no other job is running.
    schema, forward = Meter(), Meter()
    prefix = (yield from prefill(engine.prefixes, [plan.opening], schema)).get(plan.opening)
    matched = {cue.name: cue.options for cue in plan.cues if cue.options}
    questions = option_cache(engine).find(engine, list(matched.values()))
    yield from _run_options(engine, questions, prefix, schema, again=False)

    # Then the state on the bare model, and every cue with the adapter.
    state = None if plan.group.layers else held.get((*plan.opening, *trunk))  # heads read the state's tokens
    request = _request(plan, prefix, trunk) if state is None else _request(plan, state, [])
    (result,) = (yield from forward.request([request])).results

    # Other jobs have mostly finished their options by now.
    yield from _run_options(engine, questions, prefix, schema, again=True)
    hidden = dict(zip(request.layers, result.hidden, strict=True))
    readings = _readings(plan, hidden, result.picks, dict(zip(matched, questions, strict=True)))
    return Readings([readings], schema.usage + forward.usage, schema.seconds, forward.seconds, cut)


def _run_options(
    engine: Engine, questions: Sequence[OptionStates], prefix: Prefix | None, meter: Meter, *, again: bool
) -> Job[None]:
    """With `again` it finishes them, but one at a time, since the jobs that have them may be about to."""
    cache, layer, tokens = option_cache(engine), engine.runtime.info.layers, 1 if again else _CLAIM_TOKENS
    while any(question.matcher is None for question in questions):
        with cache.claiming(questions, tokens, again=again) as claims:
            if not claims:
                return
            reply = yield from meter.request([q.plan.request(option, prefix, layer) for q, option in claims])
            check_finite(hidden := [result.hidden[0, 0] for result in reply.results])
            cache.store(engine, claims, hidden)


def _request(plan: CuePlan, prefix: Prefix | None, trunk: list[int]) -> Request:
    """It reads the plan's rows and then, for a fit's heads, the state's own tokens."""
    group, adapter, shift = plan.group, plan.prompt.adapter, len(trunk)
    state = range(shift - len(plan.separator) if group.layers else 0)
    return Request(
        plan.tree.after(trunk),
        prefix,
        picks=[Pick(pick.node + shift, pick.tokens) for pick in plan.answers.picks] if plan.answers else (),
        normalize=group.likelihood,
        hidden=[*(node + shift for node in plan.nodes), *state],
        layers=sorted({*group.layers, *plan.depths}),
        hidden_depths=[*plan.depths, *[max(group.layers, default=0)] * len(state)],
        adapter=adapter.name if adapter else None,
        adapter_start=shift,
    )


def _readings(
    plan: CuePlan,
    hidden: Mapping[int, Floats],
    picks: Sequence[Floats],
    questions: Mapping[str, OptionStates],
) -> dict[str, Reading]:
    """`hidden` has each layer's rows, in the order of the request."""
    group, adapter, readings = plan.group, plan.prompt.adapter, {}
    names = plan.answers.scores(picks) if plan.answers else [np.zeros(cue.count) for cue in plan.cues]
    read = [hidden[depth][row] for row, depth in enumerate(plan.depths)]
    for cue, logits in zip(plan.cues, names, strict=True):
        if question := questions.get(cue.name):
            assert question.matcher is not None
            logits = question.matcher.logits(read[cue.row]) + NAME_WEIGHT * logits
            if adapter and cue.verifying:
                verifying = np.stack([read[row] for row in cue.verifying])
                logits = verified_logits(adapter.tensors, logits, verifying, question.plan.ordered)
        elif adapter and cue.yes_no and group.scored:
            logits = yes_no_logits(adapter.tensors, read[cue.row])
        check_finite(logits)
        likelihoods = logits if group.likelihood else None
        readings[cue.name] = Reading(logits - np.logaddexp.reduce(logits), log_likelihoods=likelihoods)
    if not group.layers:
        return readings
    state = np.stack([hidden[layer][len(plan.nodes) :] for layer in group.layers])
    check_finite(mean := mean_pool(state))
    for cue in plan.cues:
        depth = plan.depths[cue.row]
        check_finite(own := np.stack([hidden[min(layer, depth)][cue.row] for layer in group.layers]))
        readings[cue.name] = replace(readings[cue.name], cue=own, mean=mean)
    return readings
