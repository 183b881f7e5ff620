"""Reads a state with a bare language model that answers in JSON: the shared layout, and older fits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sayso.decide.plan import Plan, make_plan
from sayso.decide.prefill import prefill
from sayso.decide.prompt import Branch, Prompt
from sayso.decide.readers.reader import FieldGroup, Reader, Reading, Readings, mean_pool
from sayso.decide.states import state_tokens
from sayso.errors import SaysoError
from sayso.runtime.driver import Job
from sayso.runtime.engine import Engine
from sayso.runtime.logits import check_finite
from sayso.runtime.meter import Meter
from sayso.runtime.protocol import Pick, Prefix, Request, Result
from sayso.schema import Schema

GroupPlans = tuple[FieldGroup, list[Plan]]
"""A group and one or two plans: fork scoring first, which heads need, then likelihood scoring."""


class LanguageReader(Reader[GroupPlans]):
    def write_prompt(self, schema: Schema, isolate: bool) -> Prompt:
        check_causal(self.engine)
        return super().write_prompt(schema, isolate)

    def plan(self, group: FieldGroup) -> GroupPlans:
        tokenizer, prompt = self.engine.tokenizer, replace(group.prompt, branches=group.branches)
        plans = []
        if group.layers:
            opened = replace(prompt, branches=tuple(map(_past_quote, prompt.branches)))
            plans.append(make_plan(tokenizer, opened, cues=True, scored=group.scored))
        elif group.scored:
            plans.append(make_plan(tokenizer, prompt))
        if group.likelihood:
            plans.append(make_plan(tokenizer, prompt, likelihood=True))
        return group, plans

    def prompt_tokens(self, plan: GroupPlans) -> list[Any]:
        return [[each.prefix, each.tree.tokens.tolist()] for each in plan[1]]

    def state_tokens(self, plans: Sequence[GroupPlans], text: str, truncate: bool) -> tuple[list[int], int]:
        longest = max(plan.length for _, own in plans for plan in own)
        return state_tokens(self.engine.tokenizer, text, self.engine.runtime.info.context, longest, truncate)

    def read(self, plans: Sequence[GroupPlans], text: str, truncate: bool = False) -> Job[Readings]:
        state, cut = self.state_tokens(plans, text, truncate)
        # A plan whose fields all have a single option has nothing to run.
        running = {plan: group for group, own in plans for plan in own if len(plan.tree)}

        schema, forward = Meter(), Meter()
        prefixes = yield from prefill(self.engine.prefixes, [plan.prefix for plan in running], schema)
        reply = yield from forward.request(
            [_request(plan, group, prefixes.get(plan.prefix), state) for plan, group in running.items()]
        )
        results = dict(zip(running, reply.results, strict=True))
        readings = [_readings(group, own, results) for group, own in plans]
        return Readings(readings, schema.usage + forward.usage, schema.seconds, forward.seconds, cut)


def check_causal(engine: Engine) -> None:
    if not engine.runtime.info.causal:
        raise SaysoError(
            f"{engine.checkpoint.name} is an encoder-decoder model, which can generate but not decide.",
            "Load a causal model.",
        )


def _past_quote(branch: Branch) -> Branch:
    """A head reads the token that predicts the answer, so its cue runs on past an opening quote."""
    quote = ' "' if all(option.startswith(' "') for option in branch.options) else ""
    return replace(branch, cue=branch.cue + quote, options=tuple(o[len(quote) :] for o in branch.options))


def _request(plan: Plan, group: FieldGroup, prefix: Prefix | None, state: list[int]) -> Request:
    shift = len(state)
    return Request(
        plan.tree.after(state),
        prefix,
        picks=[Pick(pick.node + shift, pick.tokens) for pick in plan.picks],
        normalize=plan.likelihood,
        hidden=[*(cue + shift for cue in plan.cues), *range(shift)] if plan.cues else (),
        layers=group.layers if plan.cues else (),
    )


def _readings(group: FieldGroup, plans: list[Plan], results: dict[Plan, Result]) -> dict[str, Reading]:
    scores = [plan.scores(results[plan].picks if plan in results else []) for plan in plans]
    check_finite(np.concatenate([own for fields in scores for own in fields]))
    names = [branch.name for branch in group.branches]
    readings = [
        Reading(first, log_likelihoods=last if group.likelihood else None)
        for first, last in zip(scores[0], scores[-1], strict=True)
    ]
    if group.layers:
        hidden = results[plans[0]].hidden  # [layers, the cues and then the state's tokens, width]
        check_finite(hidden)
        mean = mean_pool(hidden[:, len(names) :])
        readings = [replace(r, cue=hidden[:, i].copy(), mean=mean) for i, r in enumerate(readings)]
    return dict(zip(names, readings, strict=True))
