"""One prompt's requests to the runtime: the prefill, each decode step, and their usage."""

import time
from collections.abc import Sequence

import numpy as np

from sayso.arrays import Floats
from sayso.runtime.driver import Job, Usage
from sayso.runtime.engine import Engine
from sayso.runtime.logits import check_finite
from sayso.runtime.meter import Meter
from sayso.runtime.protocol import STEP_TOKENS, Prefix, Request, Result
from sayso.runtime.tree import Tree

Step = tuple[Floats, Prefix]
"""The logits for the next token, and the KV cache up to it."""


class Session:
    def __init__(self, engine: Engine, prompt: Sequence[int], reusable: int | None = None) -> None:
        """`reusable` limits how many of the prompt's tokens may come from the cache."""
        self.prompt = list(prompt)
        self._meter = Meter()
        self.prefill_tokens, self.prefill_seconds = 0, 0.0
        self.prefilled_at: float | None = None
        self._engine, self._reusable = engine, reusable
        self.info = engine.runtime.info

    @property
    def usage(self) -> Usage:
        return self._meter.usage

    @property
    def penalised(self) -> list[int]:
        """The part of the prompt that the repetition penalty counts: what the output continues."""
        return self.prompt if self.info.causal else []

    def prefill(self, output: Sequence[int] = ()) -> Job[Step]:
        """Run the prompt, and any `output` that is already known."""
        began = time.perf_counter()
        tokens = [*self.prompt, *output] if self.info.causal else self.prompt
        # The last token must run, for its logits. With a few more, a repeated prompt gets exactly the same ones.
        start = self.prompt[: -STEP_TOKENS - 1][: self._reusable]
        cached = self._engine.prefixes.longest(start) if self.info.causal else None
        known = 0 if cached is None else len(cached)
        self._meter.usage += Usage(tokens_cached=known)
        (step,) = yield from self.extend([(cached, tokens[known:])])
        if output and not self.info.causal:
            (step,) = yield from self.extend([(step[1], output)])
        if self.prefilled_at is None:
            self.prefilled_at = time.perf_counter()
            self.prefill_tokens, self.prefill_seconds = self.usage.tokens_run, self.prefilled_at - began
        self.remember(step[1], output)
        return step

    def extend(self, branches: Sequence[tuple[Prefix | None, Sequence[int]]]) -> Job[list[Step]]:
        """Append tokens to each prefix, all in one pass."""
        results = yield from self.run(
            [
                Request(Tree.chain(tokens), prefix, logits=[len(tokens) - 1], keep=[len(tokens) - 1])
                for prefix, tokens in branches
            ]
        )
        return [(result.logits[0], result.prefixes[0]) for result in results]

    def run(self, requests: Sequence[Request]) -> Job[Sequence[Result]]:
        reply = yield from self._meter.request(requests)
        for result in reply.results:
            # A runtime may rule tokens out with -inf, and a few picked ones may all be such.
            check_finite([*map(np.max, result.logits), *(pick.max(initial=0) for pick in result.picks)])
        return reply.results

    def remember(self, prefix: Prefix, output: Sequence[int]) -> None:
        """Keep the conversation so far, for a later prompt that begins with it."""
        if self.info.causal:
            self._engine.prefixes.put((*self.prompt, *output)[: len(prefix)], prefix, shareable=True)
