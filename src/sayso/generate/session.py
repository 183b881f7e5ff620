"""One prompt's dealings with the runtime: the cached start, each step, and what they cost."""

import time
from collections.abc import Sequence

import numpy as np

from sayso.errors import SaysoError
from sayso.runtime.driver import Job, Usage
from sayso.runtime.engine import Engine
from sayso.runtime.protocol import Prefix, Request
from sayso.runtime.tree import Floats, Tree

Step = tuple[Floats, Prefix]
"""The logits for the next token, and the cache up to it."""


class Session:
    def __init__(self, engine: Engine, prompt: Sequence[int], reusable: int | None = None) -> None:
        """`reusable` limits how many of the prompt's tokens may come from the cache."""
        self.prompt = list(prompt)
        self.usage = Usage()
        self.prefill_tokens, self.prefill_seconds = 0, 0.0
        self.prefilled_at: float | None = None
        self._engine, self._reusable = engine, reusable
        self._causal = engine.runtime.info.causal

    @property
    def seen(self) -> list[int]:
        """The part of the prompt that the output continues, and so could repeat."""
        return self.prompt if self._causal else []

    def begin(self, output: Sequence[int] = ()) -> Job[Step]:
        """Run the prompt, and any `output` that is already known."""
        began = time.perf_counter()
        tokens = [*self.prompt, *output] if self._causal else self.prompt
        # The last token always runs, for its logits.
        cached = self._engine.prefixes.longest(self.prompt[:-1][: self._reusable]) if self._causal else None
        known = 0 if cached is None else len(cached)
        self.usage += Usage(tokens_cached=known)
        (step,) = yield from self.extend([(cached, tokens[known:])])
        if output and not self._causal:
            (step,) = yield from self.extend([(step[1], output)])
        if self.prefilled_at is None:
            self.prefilled_at = time.perf_counter()
            self.prefill_tokens, self.prefill_seconds = self.usage.tokens_run, self.prefilled_at - began
        self.remember(step[1], output)
        return step

    def extend(self, branches: Sequence[tuple[Prefix | None, Sequence[int]]]) -> Job[list[Step]]:
        """Append tokens to each prefix, all in one pass."""
        reply = yield [
            Request(Tree.chain(tokens), prefix, logits=[len(tokens) - 1], keep=[len(tokens) - 1])
            for prefix, tokens in branches
        ]
        self.usage += Usage(sum(len(tokens) for _, tokens in branches), forward_passes=reply.passes)
        if not all(np.isfinite(result.logits.max()) for result in reply.results):
            raise SaysoError("The model's output is not finite. Check its weights, or try precision='fp32'.")
        return [(result.logits[0], result.prefixes[0]) for result in reply.results]

    def remember(self, prefix: Prefix, output: Sequence[int]) -> None:
        """Keep the conversation so far, for a later prompt that begins with it."""
        if self._causal:
            self._engine.prefixes.put((*self.prompt, *output)[: len(prefix)], prefix, shareable=True)
