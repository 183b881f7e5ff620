"""Batches a stream of jobs into shared passes, lazily and in order."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator

from sayso.errors import SaysoError
from sayso.runtime.driver import Driver, Job, T, Task


def run_packed(
    driver: Driver, jobs: Iterable[Job[T]], tokens: int = 600, most: int = 64
) -> Iterator[Task[T]]:
    """Yield each job's finished task. Jobs are drawn until `tokens` tokens or `most` jobs are waiting."""
    source = iter(jobs)
    window: deque[Task[T]] = deque()
    failure: Exception | None = None
    drained = False
    try:
        while window or not drained:
            while not drained and len(window) < most and sum(task.left for task in window) < tokens:
                try:
                    window.append(driver.add(next(source)))
                except StopIteration:
                    drained = True
                except Exception as error:  # the jobs drawn before it still get their results
                    drained, failure = True, error
                else:
                    if any(c.request.prefix is None and c.request.keep for c in window[-1].pending):
                        driver.step()  # its prompt is prefilled now, so that the jobs after it share the prefix
            driver.step()
            while window and window[0].done:
                yield window.popleft()
        if failure is not None:
            raise failure
    finally:
        for task in window:
            task.cancel()


def results_in_order(tasks: Iterable[Task[T]], items: str) -> Generator[T, None, None]:
    """Each task's result. An error says which of the caller's `items` caused it."""
    for index, task in enumerate(tasks):
        try:
            result = task.result()
        except SaysoError as error:
            raise error.within(f"{items}[{index}]") from None
        yield result
