"""Runs a job that pauses between stages, each as a request of its own.

Only after choosing a tool does a job know which grammar to compile and how long its prompt is. A stage is prepared
off the model's thread, and admitted by its own size.
"""

from collections.abc import Callable
from typing import Any, Generic, cast

from sayso.runtime.driver import Job, Pause, Reply
from sayso.server.costs import Workload
from sayso.server.handle import JobBuilder, Output, RequestHandle, T
from sayso.server.scheduler import Pool
from sayso.server.service import Service


async def submit_in_stages(
    service: Service, build: JobBuilder[Output, T], workload: Callable[[str], Workload], first: str
) -> RequestHandle[Output, T]:
    """Returns the last stage once it has an output or a result, so that every refusal comes before a stream begins."""
    job = _StagedJob(build)
    stage: str | None = first
    while stage is not None:
        handle = await service.submit(job.next_stage, workload(stage), Pool.GRAMMAR)
        await handle.first_output()
        stage = job.paused_before
    return handle


class _StagedJob(Generic[Output, T]):
    def __init__(self, build: JobBuilder[Output, T]) -> None:
        self.paused_before: str | None = None
        self._build = build
        self._job: Job[T] | None = None
        self._spoke = False

    def next_stage(self, emit: Callable[[Output], None]) -> Job[T]:
        self._emit, self.paused_before = emit, None
        reply: Any = None if self._job is None else Reply([], 0, 0.0)
        self._job = self._job or self._build(self._output)
        while True:
            try:
                requests = self._job.send(reply)
            except StopIteration as stop:
                return cast(T, stop.value)
            if isinstance(requests, Pause) and not self._spoke:
                self.paused_before = requests.stage
                return cast(T, None)  # which nobody reads
            reply = yield requests

    def _output(self, output: Output) -> None:
        self._spoke = True
        self._emit(output)
