"""The one loop that runs jobs, with continuous batching.

A job is a generator that yields requests and is sent their results. It never calls a runtime, so a driver
can put the requests of many jobs into one forward pass.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from sayso.errors import SaysoError
from sayso.runtime.chunks import ChunkedRequest
from sayso.runtime.protocol import Request, Result, RuntimeInfo

T = TypeVar("T")

PASS_TOKENS = 2048
"""The most tokens in one forward pass. It bounds masks and activations."""


@dataclass(frozen=True)
class Usage:
    """The work behind one result."""

    tokens_run: int = 0
    tokens_cached: int = 0
    forward_passes: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.tokens_run + other.tokens_run,
            self.tokens_cached + other.tokens_cached,
            self.forward_passes + other.forward_passes,
        )


@dataclass(frozen=True)
class Reply:
    """The results of one yield, and the passes that they were part of."""

    results: Sequence[Result]
    passes: int
    seconds: float


class Instalment(list[Request]):
    """Requests from a job that knows about how many tokens it will ask for `later`. A scheduler counts those too."""

    def __init__(self, requests: Sequence[Request], later: int) -> None:
        super().__init__(requests)
        self.later = later


Job = Generator[Sequence[Request], Reply, T]


def relayed(job: Job[T], relay: Callable[[Sequence[Request]], Job[Reply]]) -> Job[T]:
    """`job`, with each of its yields made by `relay`, which sees the requests and their reply."""
    reply: Any = None
    while True:
        try:
            requests = job.send(reply)
        except StopIteration as stop:
            return cast(T, stop.value)
        reply = yield from relay(requests)


class Pause(list[Request]):
    """What a job yields between its stages: no requests. The server prepares and admits each stage by itself."""

    def __init__(self, stage: str) -> None:
        self.stage = stage  # the one that follows


class Task(Generic[T]):
    """A running job: the requests that it is waiting for, and at last its result or its error."""

    def __init__(self, job: Job[T], info: RuntimeInfo) -> None:
        self.done, self.later = False, 0
        self.pending: list[ChunkedRequest] = []
        self._job, self._info = job, info
        self._value: T | None = None
        self._error: Exception | None = None
        self._passes, self._seconds = 0, 0.0
        self._resume(None)

    @property
    def left(self) -> int:
        """The tokens that it is waiting for."""
        return sum(chunked.left for chunked in self.pending)

    @property
    def size(self) -> int:
        """The tokens that it last asked for, including those that have run since, and those to come `later`."""
        return self.later + sum(len(chunked.request.tree) for chunked in self.pending)

    def result(self) -> T:
        """What the finished job returned. If it failed, its error is raised."""
        if self._error is not None:
            raise self._error
        return cast(T, self._value)

    def fail(self, error: Exception) -> None:
        self.done, self.pending, self._error = True, [], error
        self._job.close()

    def cancel(self) -> None:
        if not self.done:
            self.fail(InterruptedError("The job was cancelled."))

    def finish_pass(self, seconds: float) -> None:
        """Count a pass that it was part of, and let the job go on if it has all that it asked for."""
        self._passes += 1
        self._seconds += seconds
        if not self.left:
            self._resume(Reply([chunked.result() for chunked in self.pending], self._passes, self._seconds))

    def _resume(self, reply: Reply | None) -> None:
        self.pending, self._passes, self._seconds = [], 0, 0.0
        try:
            requests = next(self._job) if reply is None else self._job.send(reply)
            while not requests:
                requests = self._job.send(Reply([], 0, 0.0))
            if not all(len(request.tree) for request in requests):  # no pass would ever finish it
                raise ValueError("A request needs at least one token.")
            self.later = requests.later if isinstance(requests, Instalment) else 0
            self.pending = [ChunkedRequest(request, self._info) for request in requests]
        except StopIteration as stop:
            self.done, self._value = True, stop.value
        except Exception as error:
            self.fail(error)


_BatchPart = list[tuple[ChunkedRequest, list[Request]]]  # one task's requests, each with its chunk


class Driver:
    """Batches whatever its tasks are waiting for into forward passes. One thread uses a driver."""

    def __init__(
        self,
        run: Callable[[Sequence[Request]], list[Result]],
        info: RuntimeInfo,
        pass_tokens: int = PASS_TOKENS,
    ) -> None:
        self._run, self._info, self._pass_tokens = run, info, pass_tokens
        self._tasks: list[Task[Any]] = []

    @property
    def busy(self) -> bool:
        return any(not task.done for task in self._tasks)

    def add(self, job: Job[T]) -> Task[T]:
        """Start a job. It runs at once as far as its first request, so it may already be done."""
        task = Task(job, self._info)
        self._tasks.append(task)
        return task

    def finish(self, task: Task[T]) -> T:
        while not task.done:
            self.step()
        return task.result()

    def step(self) -> None:
        """Run one pass. Tasks take turns, so a long one cannot keep the others waiting."""
        waiting = [task for task in self._tasks if not task.done]
        try:
            served = self.serve([(waiting, self._pass_tokens)])
        except BaseException:  # such as Ctrl-C: a task would wait for ever for the results that were lost
            for task in waiting:
                if not task.done:
                    task.fail(SaysoError("The work was interrupted, and cannot go on.", "Start it again."))
            raise
        # Tasks that were left out of this pass go first in the next.
        self._tasks = sorted((task for task in waiting if not task.done), key=served.__contains__)

    def serve(self, groups: Sequence[tuple[Sequence[Task[Any]], int]]) -> dict[Task[Any], int]:
        """Run one pass, in which each group of tasks fills its own token budget. Returns each task's tokens."""
        batch: dict[Task[Any], _BatchPart] = {}
        served: dict[Task[Any], int] = {}
        for tasks, budget in groups:
            room = budget
            for task in tasks:
                if part := self._take(task, room, budget):
                    batch[task] = part
                    served[task] = sum(len(request.tree) for _, requests in part for request in requests)
                    room -= served[task]
        if batch:
            self._run_batch(batch)
        return served

    def _take(self, task: Task[Any], room: int, budget: int) -> _BatchPart:
        """As much of a task's requests as fits in the `room` that is left of a `budget`."""
        part = []
        for chunked in task.pending:
            size = len(chunked.request.tree)
            if not self._info.causal and chunked.request.prefix is None:
                count = chunked.left if room > 0 else 0  # an encoder reads its prompt whole
            elif size > budget:
                count = min(chunked.left, room)
            else:
                count = chunked.left if size <= room else 0  # what fits in one pass is never chunked
            if count > 0:
                part.append((chunked, chunked.take(count)))
                room -= count
        return part

    def _run_batch(self, batch: dict[Task[Any], _BatchPart]) -> None:
        began = time.perf_counter()
        try:
            requests = [request for part in batch.values() for _, chunk in part for request in chunk]
            results = self._run(requests)
            if len(results) != len(requests):
                raise SaysoError(
                    f"The runtime gave {len(results)} results for {len(requests)} requests.",
                    "Test it with sayso.runtime.check_runtime.",
                )
        except Exception as error:
            # Each task runs again alone, so that only the one at fault fails.
            for task, part in batch.items():
                if len(batch) == 1:
                    task.fail(error)
                else:
                    self._run_batch({task: part})
            return
        seconds, remaining = time.perf_counter() - began, iter(results)
        for task, part in batch.items():
            for chunked, chunk in part:
                chunked.collect([next(remaining) for _ in chunk])
            task.finish_pass(seconds)
