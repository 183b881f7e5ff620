"""Running several jobs as one."""

from collections.abc import Sequence
from typing import Any

from sayso.runtime.driver import Job, Reply
from sayso.runtime.protocol import Request


def together(*jobs: Job[Any]) -> Job[list[Any]]:
    """Each job's result. Whatever they wait for at the same time shares a pass."""
    results: list[Any] = [None] * len(jobs)
    replies: dict[int, Any] = dict.fromkeys(range(len(jobs)))
    while True:
        asked: dict[int, Sequence[Request]] = {}
        for index, reply in replies.items():
            try:
                asked[index] = jobs[index].send(reply)
                while not asked[index]:
                    asked[index] = jobs[index].send(Reply([], 0, 0.0))
            except StopIteration as stop:
                results[index] = stop.value
                asked.pop(index, None)
        if not asked:
            return results
        whole = yield [request for requests in asked.values() for request in requests]
        rest = iter(whole.results)
        replies = {
            i: Reply([next(rest) for _ in own], whole.passes, whole.seconds) for i, own in asked.items()
        }
