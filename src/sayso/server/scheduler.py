"""Continuous batching: one thread that owns the model, and the admission control in front of it.

A request takes a slot, is prepared in a thread pool (reading its schema, tokenising, compiling its grammar),
is admitted if its queue has time for it, and then shares batches with the others until it ends or is aborted.
"""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sayso.runtime.driver import Job, Task
from sayso.runtime.engine import Engine
from sayso.server.errors import overloaded
from sayso.server.metrics import Metrics
from sayso.server.queues import BATCH_SECONDS, FairQueuing, Queue

T = TypeVar("T")
Output = TypeVar("Output")
JobBuilder = Callable[[Callable[[Output], None]], Job[T]]
"""Builds a job, given the function through which the job streams its outputs."""

_LONG_WAIT_FACTOR = 10  # a long request misses a short timeout anyway, so it may wait longer
_END: Any = object()


@dataclass(frozen=True)
class AdmissionLimits:
    max_requests: int = 128
    """Slots for requests in progress. Generations may take half, so that they never lock decisions out."""
    max_wait: float = 6.0
    """The seconds of work that a queue accepts. System One's client gives up after 10."""


class RequestHandle(Generic[Output, T]):
    """One request's job. The event loop awaits it, and the scheduler's threads call its plain methods."""

    task: Task[T]
    """It is set once the job has been prepared."""

    def __init__(self, *, generates: bool) -> None:
        self.generates, self.aborted = generates, False
        self.waiting_since: float | None = time.monotonic()  # None from its first batch on
        self._loop = asyncio.get_running_loop()
        self._outputs: asyncio.Queue[Output] = asyncio.Queue()
        self._admitted = asyncio.Event()
        self._finished = False

    async def admitted(self) -> None:
        """Raises if the request was faulty or refused, so that a stream can still answer with a status."""
        await self._admitted.wait()
        if self._finished:
            self.task.result()

    async def outputs(self) -> AsyncIterator[Output]:
        while (output := await self._outputs.get()) is not _END:
            yield output
        self._outputs.put_nowait(_END)

    async def result(self) -> T:
        async for _ in self.outputs():
            pass
        return self.task.result()

    def emit(self, output: Output) -> None:
        self._on_loop(self._outputs.put_nowait, output)

    def admit(self) -> None:
        self._on_loop(self._admitted.set)

    def finish(self) -> None:
        self._finished = True
        self.admit()
        self.emit(_END)

    def _on_loop(self, call: Callable[..., None], *arguments: Any) -> None:
        with suppress(RuntimeError):  # a forced exit has closed the loop
            self._loop.call_soon_threadsafe(call, *arguments)


_Handle = RequestHandle[Any, Any]


class Scheduler:
    def __init__(self, engine: Engine, limits: AdmissionLimits, metrics: Metrics) -> None:
        self._info, self._driver = engine.runtime.info, engine.driver()
        self._limits, self._metrics = limits, metrics
        self._policy = FairQueuing()
        self._changed = threading.Condition()
        self._admitted: list[_Handle] = []  # oldest first
        self._slots = self._generating_slots = 0
        self._closed = False
        # Large bodies and work without the model have pools of their own, so they cannot fill the first.
        self._small, self._large, self._side = (ThreadPoolExecutor(n, "sayso") for n in (8, 2, 4))
        self._worker = threading.Thread(target=self._run_batches, name="sayso-model", daemon=True)
        self._worker.start()
        metrics.in_progress.set_function(lambda: self._slots)
        metrics.speed.set_function(lambda: self._policy.tokens_per_second)

    def submit(
        self, build: JobBuilder[Output, T], *, generates: bool, large: bool = False
    ) -> RequestHandle[Output, T]:
        """Run a job. It is aborted when the asyncio task that submitted it ends."""
        handle: RequestHandle[Output, T] = RequestHandle(generates=generates)
        caller = asyncio.current_task()
        assert caller is not None
        self._acquire_slot(generates)
        caller.add_done_callback(lambda _: setattr(handle, "aborted", True))
        (self._large if large else self._small).submit(self._prepare, handle, build)
        return handle

    async def run_in_pool(self, work: Callable[[], T]) -> T:
        """Run slow work that needs no model. Like a generation, it cannot take a decision's slot."""
        self._acquire_slot(generates=True)
        future = self._side.submit(work)
        future.add_done_callback(lambda _: self._release_slot(generates=True))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        for pool in (self._small, self._large, self._side):
            pool.shutdown(wait=False, cancel_futures=True)
        self._worker.join()

    def _acquire_slot(self, generates: bool) -> None:
        most = self._limits.max_requests
        with self._changed:
            if self._slots >= most or (generates and 2 * self._generating_slots >= most):
                raise overloaded(1)
            self._slots += 1
            self._generating_slots += generates

    def _release_slot(self, generates: bool) -> None:
        with self._changed:
            self._slots -= 1
            self._generating_slots -= generates

    def _prepare(self, handle: RequestHandle[Output, T], build: JobBuilder[Output, T]) -> None:
        def job() -> Job[T]:
            if handle.aborted:
                raise InterruptedError
            try:
                return (yield from build(handle.emit))
            except (Exception, GeneratorExit):
                raise
            except BaseException as panic:  # a Rust library's panic would end the thread
                raise RuntimeError from panic

        task = handle.task = Task(job(), self._info)  # the job runs as far as its first forward pass
        with self._changed:
            if not task.done and (excess := self._excess_seconds(handle)) > 0:
                task.fail(overloaded(excess))
            if task.done:
                self._finish(handle)
            else:
                self._admitted.append(handle)
                self._changed.notify()
                handle.admit()

    def _excess_seconds(self, handle: _Handle) -> float:
        """Admission control: by how much this request would overfill its queue. An empty queue takes anything."""
        backlog: Counter[Queue] = Counter()
        for other in self._admitted:
            if not other.aborted:
                backlog[self._queue(other)] += other.task.left
        queue = self._queue(handle)
        if not backlog[queue]:
            return 0
        backlog[queue] += handle.task.left
        return self._policy.drain_seconds(queue, backlog) - self._max_wait(queue)

    def _max_wait(self, queue: Queue) -> float:
        return self._limits.max_wait * (_LONG_WAIT_FACTOR if queue is Queue.LONG else 1)

    def _queue(self, handle: _Handle) -> Queue:
        return self._policy.classify(handle.task.size, generates=handle.generates)

    def _finish(self, handle: _Handle) -> None:
        self._release_slot(handle.generates)
        handle.finish()

    def _run_batches(self) -> None:
        while waiting := self._wait_for_requests():
            queue = self._policy.choose(list(waiting))
            decodes = [Queue.DECODE] if queue is not Queue.DECODE and Queue.DECODE in waiting else []
            batch = [([h.task for h in waiting[q]], self._policy.token_budget(q)) for q in (queue, *decodes)]
            began = time.perf_counter()
            try:
                scheduled = self._driver.serve(batch)
            except BaseException as error:  # a runtime that breaks its protocol must not end the thread
                scheduled = {}
                for task in (task for tasks, _ in batch for task in tasks if not task.done):
                    task.fail(error if isinstance(error, Exception) else RuntimeError())
            seconds, tokens = time.perf_counter() - began, sum(scheduled.values())
            self._policy.charge(queue, tokens, seconds)
            self._metrics.passes.inc()
            self._metrics.tokens.inc(tokens)
            self._metrics.busy.inc(seconds)
            for handle in waiting[queue]:
                if handle.task in scheduled:
                    handle.waiting_since = None

    def _wait_for_requests(self) -> dict[Queue, list[_Handle]]:
        """Finish what is done, aborted or overdue, and return the rest. The result is empty only on closing."""
        with self._changed:
            while True:
                waiting: dict[Queue, list[_Handle]] = {}
                for handle in list(self._admitted):
                    if handle.aborted or self._closed:
                        handle.task.cancel()
                    elif not handle.task.done and self._overdue(handle):
                        handle.task.fail(overloaded(1))
                    if handle.task.done:
                        self._admitted.remove(handle)
                        self._finish(handle)
                    else:
                        waiting.setdefault(self._queue(handle), []).append(handle)
                if waiting or self._closed:
                    return waiting
                self._changed.wait()

    def _overdue(self, handle: _Handle) -> bool:
        """Load shedding. Where admission's estimate was wrong, a late 429 is better than a timeout."""
        if handle.generates or handle.waiting_since is None:
            return False
        return time.monotonic() - handle.waiting_since > self._max_wait(self._queue(handle)) + BATCH_SECONDS
