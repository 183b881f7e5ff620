"""The job that runs one state under its plans: the whole of the one-pass method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats, Scores
from sayso.decide.plan import Plan
from sayso.decide.states import state_tokens
from sayso.runtime.driver import Job, Usage
from sayso.runtime.engine import Engine
from sayso.runtime.logits import check_finite
from sayso.runtime.protocol import Pick, Prefix, Request, Result
from sayso.runtime.tree import Tree


@dataclass(frozen=True)
class Probe:
    """A plan, and the layers whose hidden states are wanted. Those need a plan made with `cues=True`."""

    plan: Plan
    layers: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Reading:
    """What the model made of a state under one plan."""

    scores: list[Scores]  # per field, in the order of its branch's options
    cues: Floats  # [layers, fields, width]
    mean: Floats  # [layers, width], over the state's tokens


@dataclass(frozen=True)
class Readings:
    readings: list[Reading]  # per probe
    usage: Usage
    prefix_seconds: float
    forward_seconds: float
    tokens_cut: int


def read_state(
    engine: Engine, probes: Sequence[Probe], text: str, *, truncate: bool = False
) -> Job[Readings]:
    plans = [probe.plan for probe in probes]
    longest = max(plan.length for plan in plans)
    state, cut = state_tokens(engine.tokenizer, text, engine.runtime.info.context, longest, truncate)

    prefixes = {
        plan.prefix: engine.prefixes.get(plan.prefix) for plan in plans if plan.prefix and len(plan.tree)
    }
    missing = [tokens for tokens, prefix in prefixes.items() if prefix is None]
    first = yield [Request(Tree.chain(tokens), keep=[len(tokens) - 1]) for tokens in missing]
    for tokens, result in zip(missing, first.results, strict=True):
        prefixes[tokens] = result.prefixes[0]
        engine.prefixes.put(tokens, result.prefixes[0])

    # A plan whose fields all have a single option has nothing to run.
    requests = {p: _request(p, prefixes.get(p.plan.prefix), state) for p in probes if len(p.plan.tree)}
    second = yield list(requests.values())
    results = dict(zip(requests, second.results, strict=True))

    prompt_tokens = sum(map(len, missing))
    usage = Usage(
        tokens_run=prompt_tokens + sum(len(request.tree) for request in requests.values()),
        tokens_cached=sum(map(len, prefixes)) - prompt_tokens,
        forward_passes=first.passes + second.passes,
    )
    readings = [_reading(probe.plan, results.get(probe)) for probe in probes]
    return Readings(readings, usage, first.seconds, second.seconds, cut)


def _request(probe: Probe, prefix: Prefix | None, state: list[int]) -> Request:
    plan, shift = probe.plan, len(state)
    return Request(
        plan.tree.after(state),
        prefix,
        picks=[Pick(pick.node + shift, pick.tokens) for pick in plan.picks],
        normalize=plan.likelihood,
        hidden=[*(cue + shift for cue in plan.cues), *range(shift)] if probe.layers else (),
        layers=probe.layers,
    )


def _reading(plan: Plan, result: Result | None) -> Reading:
    hidden = np.zeros((0, 0, 0), np.float32) if result is None else result.hidden
    scores = plan.scores([] if result is None else result.picks)
    check_finite(hidden)
    check_finite(np.concatenate(scores))
    cues, state = hidden[:, : len(plan.cues)], hidden[:, len(plan.cues) :]
    return Reading(scores, cues.copy(), state.sum(axis=1) / np.float32(max(state.shape[1], 1)))
