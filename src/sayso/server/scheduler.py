"""Continuous batching: one thread that owns the model, and the admission control in front of it.

A request takes a slot, is prepared in a thread pool (reading its schema, tokenising, compiling its grammar),
is admitted if its queue has time for it, and then shares batches with the others until it ends or is aborted.
"""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from typing import Any, NoReturn

from sayso.runtime.driver import Job, Task
from sayso.runtime.engine import Engine
from sayso.server.costs import DecodeCosts, Workload
from sayso.server.errors import overloaded
from sayso.server.handle import JobBuilder, Output, RequestHandle, T
from sayso.server.metrics import Metrics
from sayso.server.queues import BATCH_SECONDS, FairQueuing, Queue

_LONG_WAIT_FACTOR = 10  # a long request misses a short timeout anyway, so it may wait longer


@dataclass(frozen=True)
class AdmissionLimits:
    max_requests: int = 128
    """Slots for requests in progress. Generations may take half, so that they never lock decisions out."""
    max_wait: float = 6.0
    """The seconds that others' work may add to a request. System One's client gives up after 10."""


class Pool(Enum):
    """Where work runs off the event loop. Each has its own threads, so slow work holds up only its own kind."""

    SMALL = "preparing a request"
    LARGE = "preparing one that has a large body, or reads a database"
    GRAMMAR = "preparing one that may compile a grammar"
    SQL = "running and checking queries"


_THREADS = {Pool.SMALL: 4, Pool.LARGE: 2, Pool.GRAMMAR: 4, Pool.SQL: 4}


_Handle = RequestHandle[Any, Any]


class Scheduler:
    def __init__(self, engine: Engine, limits: AdmissionLimits, metrics: Metrics) -> None:
        self._info, self._driver = engine.runtime.info, engine.driver()
        self._limits, self._metrics = limits, metrics
        self._policy, self._costs = FairQueuing(), DecodeCosts()
        self._changed = threading.Condition()
        self._admitted: list[_Handle] = []  # oldest first
        self._slots = self._generating_slots = 0
        self._closed = False
        self._pools = {pool: ThreadPoolExecutor(threads, "sayso") for pool, threads in _THREADS.items()}
        self._worker = threading.Thread(target=self._run_batches, name="sayso-model", daemon=True)
        self._worker.start()
        metrics.in_progress.set_function(lambda: self._slots)
        metrics.speed.set_function(lambda: self._policy.tokens_per_second)

    def submit(
        self, build: JobBuilder[Output, T], workload: Workload | None = None, pool: Pool = Pool.SMALL
    ) -> RequestHandle[Output, T]:
        """Run a job. Only one that generates has a `workload`. It is aborted when the calling asyncio task ends."""
        handle: RequestHandle[Output, T] = RequestHandle(workload)
        with self._changed:
            # A refusal that does not depend on the prompt's length comes before the work of preparing it.
            if (excess := self._generation_excess(handle)) > 0:
                raise overloaded(excess)
            self._acquire_slot(handle.generates)
        future = self._start(pool, lambda: self._prepare(handle, build))
        future.add_done_callback(lambda _: self._finish(handle, _refuse) if future.cancelled() else None)
        _on_leaving(lambda: setattr(handle, "aborted", True))
        return handle

    async def run_in_pool(self, work: Callable[[], T]) -> T:
        """Run slow work that needs no model. Like a generation, it cannot take a decision's slot."""
        self._acquire_slot(generates=True)
        future = self._start(Pool.SQL, work)
        future.add_done_callback(lambda _: self._release_slot(generates=True))
        await asyncio.gather(asyncio.wrap_future(future), return_exceptions=True)
        return _refuse() if future.cancelled() else future.result()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        for pool in self._pools.values():
            pool.shutdown(wait=False, cancel_futures=True)
        self._worker.join()

    def _start(self, pool: Pool, work: Callable[[], T]) -> Future[T]:
        """The work is cancelled if no thread has taken it within the longest wait, or when its caller leaves."""
        future = self._pools[pool].submit(work)
        timer = asyncio.get_running_loop().call_later(self._limits.max_wait, future.cancel)
        _on_leaving(timer.cancel)
        _on_leaving(future.cancel)
        return future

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
            try:
                return (yield from build(handle.emit))
            except (Exception, GeneratorExit):
                raise
            except BaseException as panic:  # a Rust library's panic would end the thread
                raise RuntimeError from panic

        began = time.monotonic()
        task = handle.task = Task(job(), self._info)  # the job runs as far as its first forward pass
        assert handle.waiting_since is not None
        handle.waiting_since += time.monotonic() - began  # its own preparation is no wait for others
        handle.prefill_tokens = task.left + task.later
        with self._changed:
            excess = 0 if task.done else max(self._prefill_excess(handle), self._generation_excess(handle))
            if excess > 0:
                task.fail(overloaded(excess))
            if task.done:
                self._finish(handle, task.result)
            else:
                self._admitted.append(handle)
                self._changed.notify()

    @property
    def _live(self) -> list[_Handle]:
        return [handle for handle in self._admitted if not handle.aborted]

    def _prefill_excess(self, handle: _Handle) -> float:
        """Admission control: by how much this request would overfill its queue. An empty queue takes anything."""
        backlog: Counter[Queue] = Counter()
        for other in self._live:
            backlog[self._queue(other)] += other.task.left + other.task.later
        queue = self._queue(handle)
        if not backlog[queue]:
            return 0
        backlog[queue] += handle.task.left + handle.task.later
        return self._policy.drain_seconds(queue, backlog) - self._max_wait(queue)

    def _generation_excess(self, handle: _Handle) -> float:
        """By how much the others would delay a generation past the longest wait, from its first token to its last."""
        if not handle.generates or not (generations := [other for other in self._live if other.generates]):
            return 0
        # Generations advance together, so each delays this one for as long as the cheaper of the two runs.
        own = min(self._cost(handle), self._limits.max_wait)  # so two can always run, however long they are
        wait = sum(min(own, self._cost(other)) for other in generations)
        decisions = (other for other in self._live if not other.generates)
        backlog = sum(other.task.left for other in decisions if self._queue(other) is not Queue.LONG)
        if backlog > self._policy.batch_tokens:  # less is gone after one batch
            wait = 2 * wait + backlog / self._policy.tokens_per_second  # they take half of the model's time
        return wait - self._limits.max_wait

    def _cost(self, handle: _Handle) -> float:
        assert handle.workload is not None
        speed = self._policy.tokens_per_second
        return handle.prefill_tokens / speed + max(
            self._costs.expected(handle.workload, speed), handle.decode_seconds
        )

    def _max_wait(self, queue: Queue) -> float:
        return self._limits.max_wait * (_LONG_WAIT_FACTOR if queue is Queue.LONG else 1)

    def _queue(self, handle: _Handle) -> Queue:
        return self._policy.classify(handle.task.size, generates=handle.generates)

    def _finish(self, handle: RequestHandle[Any, T], outcome: Callable[[], T]) -> None:
        if handle.workload is not None and handle.tokens_run:
            expected = self._costs.expected(handle.workload, self._policy.tokens_per_second)
            if not handle.aborted or handle.decode_seconds > expected:  # an aborted one gives a lower bound
                self._costs.record(handle.workload, handle.decode_seconds)
        self._release_slot(handle.generates)
        handle.finish(outcome)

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
            per_token = self._costs.marginal_seconds(seconds) / tokens if tokens else 0
            for handle in (h for q in (queue, *decodes) for h in waiting[q] if h.task in scheduled):
                handle.count_batch(scheduled[handle.task], scheduled[handle.task] * per_token)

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
                        self._finish(handle, handle.task.result)
                    else:
                        waiting.setdefault(self._queue(handle), []).append(handle)
                if waiting or self._closed:
                    return waiting
                self._changed.wait()

    def _overdue(self, handle: _Handle) -> bool:
        """Load shedding. Where admission's estimate was wrong, a late 429 is better than a timeout."""
        if handle.waiting_since is None:
            return False
        return time.monotonic() - handle.waiting_since > self._max_wait(self._queue(handle)) + BATCH_SECONDS


def _on_leaving(callback: Callable[[], object]) -> None:
    """Call back when the current asyncio task ends, as it does when its client has gone."""
    caller = asyncio.current_task()
    assert caller is not None
    caller.add_done_callback(lambda _: callback())


def _refuse() -> NoReturn:
    raise overloaded(1)
