"""A request in the scheduler, as its route sees it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from sayso.runtime.driver import Job, Task
from sayso.server.costs import Workload

T = TypeVar("T")
Output = TypeVar("Output")
JobBuilder = Callable[[Callable[[Output], None]], Job[T]]
"""Builds a job, given the function through which the job streams its outputs."""

_END: Any = object()


class RequestHandle(Generic[Output, T]):
    """One request's job. The event loop awaits it, and the scheduler's threads call its plain methods."""

    task: Task[T]
    """It is set once the job has been prepared."""

    def __init__(self, workload: Workload | None) -> None:
        self.workload, self.generates, self.aborted = workload, workload is not None, False
        self.waiting_since: float | None = time.monotonic()  # None from its first batch on
        self.prefill_tokens, self.tokens_run, self.decode_seconds = 0, 0, 0.0
        self._loop = asyncio.get_running_loop()
        self._outputs: asyncio.Queue[Output] = asyncio.Queue()
        self._started, self._spoke = asyncio.Event(), asyncio.Event()
        self._has_outputs = False
        self._outcome: Callable[[], T] | None = None

    async def started(self) -> None:
        """Wait for its first batch. Until then a fault or a refusal is raised, so a stream can give its status."""
        await self._started.wait()
        if self._outcome is not None and self.waiting_since is not None:
            self._outcome()

    async def first_output(self) -> None:
        """Wait for an output, or for its end. A fault that comes before any output is raised."""
        await self._spoke.wait()
        if self._outcome is not None and not self._has_outputs:
            self._outcome()

    async def outputs(self) -> AsyncIterator[Output]:
        while (output := await self._outputs.get()) is not _END:
            yield output
        self._outputs.put_nowait(_END)

    async def result(self) -> T:
        async for _ in self.outputs():
            pass
        assert self._outcome is not None
        return self._outcome()

    def emit(self, output: Output) -> None:
        self._on_loop(self._put, output)

    def count_batch(self, tokens: int, seconds: float) -> None:
        if self.tokens_run >= self.prefill_tokens:
            self.decode_seconds += seconds
        self.tokens_run += tokens
        if self.waiting_since is not None and not self.task.done:
            self.waiting_since = None
            self._on_loop(self._started.set)

    def finish(self, outcome: Callable[[], T]) -> None:
        """`outcome` returns its result, or raises its error."""
        self._outcome = outcome
        self._on_loop(self._started.set)
        self.emit(_END)

    def _put(self, output: Output) -> None:
        self._outputs.put_nowait(output)
        self._has_outputs |= output is not _END
        self._spoke.set()

    def _on_loop(self, call: Callable[..., None], *arguments: Any) -> None:
        with suppress(RuntimeError):  # a forced exit has closed the loop
            self._loop.call_soon_threadsafe(call, *arguments)
