"""Counts what a job's requests cost."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sayso.runtime.driver import Job, Reply, T, Usage, relayed
from sayso.runtime.protocol import Request


@dataclass
class Meter:
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0

    def run(self, job: Job[T]) -> Job[T]:
        return relayed(job, self.request)

    def request(self, requests: Sequence[Request]) -> Job[Reply]:
        reply = yield requests
        self.usage += Usage(sum(len(request.tree) for request in requests), forward_passes=reply.passes)
        self.seconds += reply.seconds
        return reply
