"""Runs one job per example, in shared passes."""

from collections.abc import Callable, Iterator, Sequence

from sayso.errors import SaysoError
from sayso.learn.examples import Example, located
from sayso.runtime.driver import Job, T
from sayso.runtime.engine import Engine
from sayso.runtime.packing import run_packed

Progress = Callable[[int, int], None]
"""Called with the number of examples that have run, and their total."""


def run_examples(
    engine: Engine, examples: Sequence[Example], job: Callable[[Example], Job[T]], progress: Progress | None
) -> Iterator[T]:
    tasks = run_packed(engine.driver(), map(job, examples))
    for done, (example, task) in enumerate(zip(examples, tasks, strict=True), 1):
        try:
            result = task.result()
        except SaysoError as error:
            raise located(error, example.where) from None
        if progress is not None:
            progress(done, len(examples))
        yield result
