"""One thread that owns the model, and the bounded queue in front of it.

A request takes a place, is prepared in a pool (reading its schema, tokenising, compiling its grammar), is
admitted if its lane has time for it, and then shares passes with the others until it ends or is abandoned.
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
from sayso.server.errors import busy
from sayso.server.lanes import PASS_SECONDS, Lane, Lanes
from sayso.server.metrics import Metrics

T = TypeVar("T")
Piece = TypeVar("Piece")

_LONG_PATIENCE = 10  # a long request misses a short timeout anyway, so it may wait this many times longer
_END: Any = object()


@dataclass(frozen=True)
class Limits:
    places: int = 128
    """Requests in progress. Generations may take half, so that they never lock decisions out."""
    wait: float = 6.0
    """The seconds of work that a lane accepts. System One's client gives up after 10."""


class Ticket(Generic[Piece, T]):
    """One request's job, as the event loop sees it."""

    def __init__(self, *, writes: bool) -> None:
        self.writes = writes
        self.abandoned = False
        self.unserved_since: float | None = time.monotonic()
        self._loop = asyncio.get_running_loop()
        self._pieces: asyncio.Queue[Piece] = asyncio.Queue()
        self._admitted = asyncio.Event()
        self._outcome: Callable[[], T] | None = None

    async def admitted(self) -> None:
        """Raises if the request was faulty or refused, so that a stream can still answer with a status."""
        await self._admitted.wait()
        if self._outcome is not None:
            self._outcome()

    async def pieces(self) -> AsyncIterator[Piece]:
        while (piece := await self._pieces.get()) is not _END:
            yield piece
        self._pieces.put_nowait(_END)

    async def result(self) -> T:
        async for _ in self.pieces():
            pass
        assert self._outcome is not None
        return self._outcome()

    # The rest is called from other threads.

    def emit(self, piece: Piece) -> None:
        self._on_loop(self._pieces.put_nowait, piece)

    def admit(self) -> None:
        self._on_loop(self._admitted.set)

    def end(self, outcome: Callable[[], T]) -> None:
        self._outcome = outcome
        self.admit()
        self.emit(_END)

    def _on_loop(self, call: Callable[..., None], *arguments: Any) -> None:
        with suppress(RuntimeError):  # a forced exit has closed the loop
            self._loop.call_soon_threadsafe(call, *arguments)


class Scheduler:
    def __init__(self, engine: Engine, limits: Limits, metrics: Metrics) -> None:
        self._info, self._driver = engine.runtime.info, engine.driver()
        self._limits, self._metrics = limits, metrics
        self._lanes = Lanes()
        self._changed = threading.Condition()
        self._tasks: dict[Ticket[Any, Any], Task[Any]] = {}  # those admitted, oldest first
        self._places = self._writing = 0
        self._closed = False
        # Large bodies and work without the model have pools of their own, so they cannot fill the first.
        self._small, self._large, self._side = (ThreadPoolExecutor(n, "sayso") for n in (8, 2, 4))
        self._worker = threading.Thread(target=self._work, name="sayso-model", daemon=True)
        self._worker.start()
        metrics.in_progress.set_function(lambda: self._places)
        metrics.speed.set_function(lambda: self._lanes.tokens_per_second)

    def submit(
        self, start: Callable[[Callable[[Piece], None]], Job[T]], *, writes: bool, large: bool = False
    ) -> Ticket[Piece, T]:
        """Run the job that `start(emit)` makes. It is dropped when the asyncio task that asked for it ends."""
        ticket: Ticket[Piece, T] = Ticket(writes=writes)
        asker = asyncio.current_task()
        assert asker is not None
        self._take_place(writes)
        asker.add_done_callback(lambda _: setattr(ticket, "abandoned", True))
        (self._large if large else self._small).submit(self._prepare, ticket, start)
        return ticket

    async def compute(self, work: Callable[[], T]) -> T:
        """Run slow work that needs no model. Like a generation, it cannot take a decision's place."""
        self._take_place(writes=True)
        future = self._side.submit(work)
        future.add_done_callback(lambda _: self._leave_place(writes=True))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        for pool in (self._small, self._large, self._side):
            pool.shutdown(wait=False, cancel_futures=True)
        self._worker.join()

    def _take_place(self, writes: bool) -> None:
        with self._changed:
            if self._places >= self._limits.places or (writes and 2 * self._writing >= self._limits.places):
                raise busy(1)
            self._places += 1
            self._writing += writes

    def _leave_place(self, writes: bool) -> None:
        with self._changed:
            self._places -= 1
            self._writing -= writes

    def _prepare(self, ticket: Ticket[Piece, T], start: Callable[[Callable[[Piece], None]], Job[T]]) -> None:
        def job() -> Job[T]:
            if ticket.abandoned:
                raise InterruptedError
            try:
                return (yield from start(ticket.emit))
            except (Exception, GeneratorExit):
                raise
            except BaseException as panic:  # a Rust library's, which would end the thread
                raise RuntimeError from panic

        task = Task(job(), self._info)  # runs as far as its first request
        with self._changed:
            if not task.done and (excess := self._excess(ticket, task)) > 0:
                task.fail(busy(excess))
            if task.done:
                self._end(ticket, task)
            else:
                self._tasks[ticket] = task
                self._changed.notify()
                ticket.admit()

    def _excess(self, ticket: Ticket[Any, Any], task: Task[Any]) -> float:
        """By how many seconds this task would overfill its lane. An empty lane takes anything."""
        backlog: Counter[Lane] = Counter()
        for other, waiting in self._tasks.items():
            if not other.abandoned:
                backlog[self._lane(other, waiting)] += waiting.left
        lane = self._lane(ticket, task)
        if not backlog[lane]:
            return 0
        backlog[lane] += task.left
        return self._lanes.seconds(lane, backlog) - self._patience(lane)

    def _patience(self, lane: Lane) -> float:
        return self._limits.wait * (_LONG_PATIENCE if lane is Lane.LONG else 1)

    def _lane(self, ticket: Ticket[Any, Any], task: Task[Any]) -> Lane:
        return self._lanes.of(task.size, writes=ticket.writes)

    def _end(self, ticket: Ticket[Any, T], task: Task[T]) -> None:
        self._tasks.pop(ticket, None)
        self._leave_place(ticket.writes)
        ticket.end(task.result)

    def _work(self) -> None:
        while waiting := self._next_waiting():
            lane = self._lanes.choose(list(waiting))
            riding = [Lane.STEP] if lane is not Lane.STEP and Lane.STEP in waiting else []
            groups = [(list(waiting[each].values()), self._lanes.room(each)) for each in (lane, *riding)]
            began = time.perf_counter()
            try:
                served = self._driver.serve(groups)
            except BaseException as error:  # a runtime that breaks its protocol must not end the thread
                served = {}
                for task in (task for tasks, _ in groups for task in tasks if not task.done):
                    task.fail(error if isinstance(error, Exception) else RuntimeError())
            seconds, tokens = time.perf_counter() - began, sum(served.values())
            self._lanes.charge(lane, tokens, seconds)
            self._metrics.count_pass(tokens, seconds)
            for ticket, task in waiting[lane].items():
                if task in served:
                    ticket.unserved_since = None

    def _next_waiting(self) -> dict[Lane, dict[Ticket[Any, Any], Task[Any]]]:
        """End what is done, abandoned or overdue, and wait for work. Nothing is returned only on closing."""
        with self._changed:
            while True:
                waiting: dict[Lane, dict[Ticket[Any, Any], Task[Any]]] = {}
                for ticket, task in list(self._tasks.items()):
                    lane = self._lane(ticket, task)
                    if ticket.abandoned or self._closed:
                        task.cancel()
                    elif not task.done and self._overdue(ticket, lane):
                        task.fail(busy(1))
                    if task.done:
                        self._end(ticket, task)
                    else:
                        waiting.setdefault(lane, {})[ticket] = task
                if waiting or self._closed:
                    return waiting
                self._changed.wait()

    def _overdue(self, ticket: Ticket[Any, Any], lane: Lane) -> bool:
        """Admission goes by an estimate. Where that was wrong, a late 429 is better than a timeout."""
        since = ticket.unserved_since
        if ticket.writes or since is None:
            return False
        return time.monotonic() - since > self._patience(lane) + PASS_SECONDS
