"""A question's options, run once as if each were a state, and then kept."""

import hashlib
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sayso.arrays import Floats, ints
from sayso.backends.native.saved_prefixes import SavedPrefixCache
from sayso.checkpoint.adapter import Adapter
from sayso.decide.adapter.readout import OptionMatcher
from sayso.decide.adapter.untrained import CosineMatcher
from sayso.decide.adapter.wording import name_tokens
from sayso.fork_safety import ForkSafeLock
from sayso.runtime.engine import Engine
from sayso.runtime.prefix_cache import PrefixCache, Tokens
from sayso.runtime.protocol import AdaptableRuntime, Prefix, Request
from sayso.runtime.tree import Tree

MAX_BYTES = 512 << 20
"""For all of an engine's questions. The least recently used go first."""


@dataclass(frozen=True, eq=False)
class OptionPlan:
    """All that one question's matcher depends on."""

    adapter: Adapter | None
    opening: Tokens
    states: tuple[Tokens, ...]  # per option
    cue: Tokens
    names: tuple[str, ...]
    ordered: bool

    @cached_property
    def key(self) -> str:
        parts = (
            self.adapter and self.adapter.name,
            self.opening,
            self.states,
            self.cue,
            self.names,
            self.ordered,
        )
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def nbytes(self, width: int) -> int:
        """About what keeping it takes: two fp32 rows for each option, and a Python int for each token."""
        tokens = len(self.opening) + sum(map(len, self.states)) + len(self.cue)
        return 8 * width * len(self.states) + 40 * tokens

    def request(self, option: int, prefix: Prefix | None, layer: int) -> Request:
        state = self.states[option]
        tree = Tree.chain(state + self.cue)
        return Request(
            tree,
            prefix,
            hidden=[len(tree) - 1],
            layers=[layer],
            adapter=self.adapter.name if self.adapter else None,
            adapter_start=len(state),
        )


class OptionStates:
    """One question's hidden states, as they come in from the jobs that need them. Then, its matcher."""

    def __init__(self, plan: OptionPlan) -> None:
        self.plan = plan
        self.matcher: OptionMatcher | CosineMatcher | None = None
        self.hidden: dict[int, Floats] = {}  # by option, until there is a matcher
        self.running = [0] * len(plan.states)  # by option: how many jobs have it in a request

    def missing(self) -> Iterator[int]:
        return (
            option for option in range(0 if self.matcher else len(self.running)) if option not in self.hidden
        )


Claim = tuple[OptionStates, int]  # a question, and one of its options


class OptionCache:
    """Jobs cannot wait for each other, so they share the work: each claims options that no other is running."""

    def __init__(self) -> None:
        self._questions: OrderedDict[str, OptionStates] = OrderedDict()
        self._bytes = 0
        self._lock = ForkSafeLock()

    def find(self, engine: Engine, plans: Sequence[OptionPlan]) -> list[OptionStates]:
        """Those that are asked for stay, whatever their size."""
        width = engine.runtime.info.width
        with self._lock:
            for plan in plans:
                if plan.key not in self._questions:
                    self._questions[plan.key] = _saved_or_new(engine, plan)
                    self._bytes += plan.nbytes(width)
                self._questions.move_to_end(plan.key)
            while self._bytes > MAX_BYTES and len(self._questions) > len(plans):
                self._bytes -= self._questions.popitem(last=False)[1].plan.nbytes(width)
            return [self._questions[plan.key] for plan in plans]

    @contextmanager
    def claiming(
        self, questions: Sequence[OptionStates], tokens: int, *, again: bool
    ) -> Iterator[list[Claim]]:
        """Missing options, until they pass `tokens`. With `again`, even those that other jobs are running."""
        claims: list[Claim] = []
        with self._lock:
            wanted = ((q, option) for q in dict.fromkeys(questions) for option in q.missing())
            if again:
                wanted = (claim for claim in sorted(wanted, key=lambda claim: claim[0].running[claim[1]]))
            for question, option in wanted:
                if tokens <= 0:
                    break
                if again or not question.running[option]:
                    claims.append((question, option))
                    question.running[option] += 1
                    tokens -= len(question.plan.states[option]) + len(question.plan.cue)
        try:
            yield claims
        finally:
            with self._lock:
                for question, option in claims:
                    question.running[option] -= 1

    def store(self, engine: Engine, claims: Sequence[Claim], hidden: Sequence[Floats]) -> None:
        with self._lock:
            for (question, option), state in zip(claims, hidden, strict=True):
                if question.matcher is not None or option in question.hidden:
                    continue
                if len(question.hidden) + 1 < len(question.running):
                    question.hidden[option] = state
                    continue
                # The last option stays missing until there is a matcher, so Ctrl-C here leaves it to the next job.
                states = np.stack([question.hidden.get(each, state) for each in range(len(question.running))])
                question.matcher, question.hidden = _matcher(engine, question.plan, states), {}
                if isinstance(engine.prefixes, SavedPrefixCache):
                    engine.prefixes.save_states(question.plan.key, states)


_caches: weakref.WeakKeyDictionary[PrefixCache, OptionCache] = weakref.WeakKeyDictionary()


def option_cache(engine: Engine) -> OptionCache:
    """It lives as long as the engine's prefix cache, and is shared as widely."""
    return _caches.setdefault(engine.prefixes, OptionCache())


def _saved_or_new(engine: Engine, plan: OptionPlan) -> OptionStates:
    question, shape = OptionStates(plan), (len(plan.states), engine.runtime.info.width)
    if isinstance(engine.prefixes, SavedPrefixCache):
        saved = engine.prefixes.saved_states(plan.key, shape)
        question.matcher = None if saved is None else _matcher(engine, plan, saved)
    return question


def _matcher(engine: Engine, plan: OptionPlan, hidden: Floats) -> OptionMatcher | CosineMatcher:
    if plan.adapter is None:
        return CosineMatcher(hidden)
    runtime = engine.runtime
    assert isinstance(runtime, AdaptableRuntime)
    rows = [runtime.output_rows(ints(name_tokens(engine.tokenizer, name))).mean(0) for name in plan.names]
    return OptionMatcher(plan.adapter.tensors, hidden, np.stack(rows), plan.ordered)
