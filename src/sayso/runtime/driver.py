"""The one loop that runs jobs. A job yields requests and is sent their results; it never calls a runtime."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from sayso.errors import SaysoError
from sayso.runtime.chunks import Chunked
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


Job = Generator[Sequence[Request], Reply, T]


class Task(Generic[T]):
    """A job that a driver has been given."""

    def __init__(self, job: Job[T], info: RuntimeInfo) -> None:
        self.done = False
        self.work: list[Chunked] = []
        self._job, self._info = job, info
        self._value: T | None = None
        self._error: Exception | None = None
        self._passes, self._seconds = 0, 0.0
        self._resume(None)

    @property
    def left(self) -> int:
        """The tokens that it is waiting for."""
        return sum(chunked.left for chunked in self.work)

    @property
    def size(self) -> int:
        """The tokens that it last asked for, including those that have run since."""
        return sum(len(chunked.request.tree) for chunked in self.work)

    def result(self) -> T:
        """What the finished job returned. If it failed, its error is raised."""
        if self._error is not None:
            raise self._error
        return cast(T, self._value)

    def fail(self, error: Exception) -> None:
        self.done, self.work, self._error = True, [], error
        self._job.close()

    def cancel(self) -> None:
        if not self.done:
            self.fail(InterruptedError("The job was cancelled."))

    def passed(self, seconds: float) -> None:
        """Count a pass that it was part of, and let the job go on if it has all that it asked for."""
        self._passes += 1
        self._seconds += seconds
        if not self.left:
            self._resume(Reply([chunked.result() for chunked in self.work], self._passes, self._seconds))

    def _resume(self, reply: Reply | None) -> None:
        self.work, self._passes, self._seconds = [], 0, 0.0
        try:
            requests = next(self._job) if reply is None else self._job.send(reply)
            while not requests:
                requests = self._job.send(Reply([], 0, 0.0))
            if not all(len(request.tree) for request in requests):  # no pass would ever finish it
                raise ValueError("A request needs at least one token.")
            self.work = [Chunked(request, self._info) for request in requests]
        except StopIteration as stop:
            self.done, self._value = True, stop.value
        except Exception as error:
            self.fail(error)


_Share = list[tuple[Chunked, list[Request]]]  # one task's part of a pass


class Driver:
    """Packs whatever its tasks are waiting for into shared passes. One thread uses a driver."""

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
        turns = sorted(waiting, key=served.__contains__)
        self._tasks = [task for task in turns if not task.done]

    def serve(self, groups: Sequence[tuple[Sequence[Task[Any]], int]]) -> dict[Task[Any], int]:
        """Run one pass, in which each group of tasks, in order, fills its own room. Returns who got how much."""
        shares: dict[Task[Any], _Share] = {}
        served: dict[Task[Any], int] = {}
        for tasks, whole in groups:
            room = whole
            for task in tasks:
                if share := self._take(task, room, whole):
                    shares[task] = share
                    served[task] = sum(len(request.tree) for _, requests in share for request in requests)
                    room -= served[task]
        if shares:
            self._pass(shares)
        return served

    def _take(self, task: Task[Any], room: int, whole: int) -> _Share:
        share = []
        for chunked in task.work:
            size = len(chunked.request.tree)
            if not self._info.causal and chunked.request.prefix is None:
                count = chunked.left if room > 0 else 0  # an encoder reads its prompt whole
            elif size > whole:
                count = min(chunked.left, room)
            else:
                count = chunked.left if size <= room else 0  # what fits in one pass is never cut
            if count > 0:
                share.append((chunked, chunked.take(count)))
                room -= count
        return share

    def _pass(self, shares: dict[Task[Any], _Share]) -> None:
        began = time.perf_counter()
        try:
            asked = [request for share in shares.values() for _, part in share for request in part]
            answered = self._run(asked)
            if len(answered) != len(asked):
                raise SaysoError(
                    f"The runtime gave {len(answered)} results for {len(asked)} requests.",
                    "Test it with sayso.runtime.check_runtime.",
                )
        except Exception as error:
            # Find whose request it was, so that the others still get their answers.
            for task, share in shares.items():
                if len(shares) == 1:
                    task.fail(error)
                else:
                    self._pass({task: share})
            return
        seconds, results = time.perf_counter() - began, iter(answered)
        for task, share in shares.items():
            for chunked, requests in share:
                chunked.give([next(results) for _ in requests])
            task.passed(seconds)
