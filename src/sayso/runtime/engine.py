"""A loaded checkpoint: its runtime, tokenizer and prefix cache, shared by every job."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from sayso.checkpoint.adapter import Adapter
from sayso.checkpoint.chat import ChatTemplate
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.errors import SaysoError
from sayso.fork_safety import ForkSafeLock, has_own_cuda
from sayso.runtime.driver import PASS_TOKENS, Driver, Job, T
from sayso.runtime.prefix_cache import PrefixCache
from sayso.runtime.protocol import AdaptableRuntime, Request, Result, Runtime


@dataclass(frozen=True, eq=False)
class Engine:
    """Safe to share between threads: their passes take turns."""

    checkpoint: Checkpoint
    tokenizer: Tokenizer
    chat: ChatTemplate
    runtime: Runtime
    prefixes: PrefixCache = field(default_factory=PrefixCache)
    adapter: Adapter | None = None  # the one that decides, unless a fit brings its own
    _lock: ForkSafeLock = field(default_factory=lambda: ForkSafeLock(delays_forks=True))
    _process: int = field(default_factory=os.getpid)

    def __post_init__(self) -> None:
        self.checkpoint.verify()

    def add_adapter(self, adapter: Adapter) -> bool:
        """Whether requests may now name it. False if the runtime takes no adapters."""
        if adapter.name not in self.runtime.info.adapters and isinstance(self.runtime, AdaptableRuntime):
            with self._lock:
                if adapter.name not in self.runtime.info.adapters:  # another thread may have been first
                    self.runtime.add_adapter(adapter)
        return adapter.name in self.runtime.info.adapters

    def driver(self, pass_tokens: int = PASS_TOKENS) -> Driver:
        return Driver(self._run, self.runtime.info, pass_tokens)

    def finish(self, job: Job[T]) -> T:
        """Run one job to its end."""
        driver = self.driver()
        return driver.finish(driver.add(job))

    def _run(self, requests: Sequence[Request]) -> list[Result]:
        if os.getpid() != self._process:
            self._check_forked()
        for request in requests:
            self.runtime.info.check_adapter(request)
        with self._lock:
            return self.runtime.run(requests)

    def _check_forked(self) -> None:
        info, fix = self.runtime.info, "Start processes with multiprocessing's 'spawn' method."
        lost_gpu = info.device.startswith("mps") or (info.device.startswith("cuda") and not has_own_cuda())
        if lost_gpu or (info.name == "coreml" and info.device != "replay"):
            raise SaysoError(f"A model on {info.name} ({info.device}) cannot run in a forked process.", fix)
        if self._lock.interrupted:
            raise SaysoError(
                "This process was forked while another thread was running the model.", f"Load it again. {fix}"
            )
