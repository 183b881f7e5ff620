"""A loaded checkpoint: its runtime, tokenizer and prefix cache, shared by every job."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from sayso.checkpoint.chat import ChatTemplate
from sayso.checkpoint.source import Checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.runtime.driver import PASS_TOKENS, Driver, Job, T
from sayso.runtime.prefix_cache import PrefixCache
from sayso.runtime.protocol import Request, Result, Runtime


@dataclass(frozen=True, eq=False)
class Engine:
    """Safe to share between threads: their passes take turns."""

    checkpoint: Checkpoint
    tokenizer: Tokenizer
    chat: ChatTemplate
    runtime: Runtime
    prefixes: PrefixCache = field(default_factory=PrefixCache)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def driver(self, pass_tokens: int = PASS_TOKENS) -> Driver:
        return Driver(self._run, self.runtime.info, pass_tokens)

    def finish(self, job: Job[T]) -> T:
        """Run one job to its end."""
        driver = self.driver()
        return driver.finish(driver.add(job))

    def _run(self, requests: Sequence[Request]) -> list[Result]:
        with self._lock:
            return self.runtime.run(requests)
