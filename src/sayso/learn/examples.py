"""Labelled rows once they have been read, and how to run a job for each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sayso.errors import SaysoError
from sayso.extract.form import Form
from sayso.runtime.driver import Job, T
from sayso.runtime.engine import Engine
from sayso.runtime.packing import run_packed
from sayso.schema import Schema

Progress = Callable[[int, int], None]
"""Called with the number of examples that have run, and their total."""


@dataclass(frozen=True)
class Example:
    """In a nested or open schema, a label is None for an absent field, and True for an object that is present."""

    where: str  # such as "line 7", for messages
    text: str
    gold: Mapping[str, Any]  # only the fields that have a label
    questions: Schema | Form  # a row may bring its own
    chosen: bool = False  # and not drawn at random, so it may teach but not test
    looks: Mapping[str, float] | None = None  # by question, its marks: see looks.py

    @property
    def schema(self) -> Schema:
        """The questions that `gold` is by: a `Tags` has one for each option."""
        assert isinstance(self.questions, Schema)
        return self.questions.questions


@dataclass(frozen=True)
class Examples:
    rows: Sequence[Example]
    notes: Sequence[str]  # what was skipped or assumed
    inputs: tuple[Path, ...] = ()  # their files; nothing that is made from them is more open than these
    columns: tuple[str, ...] = ()  # where the first table had its text
    skipped: Sequence[Example] = ()  # have no label, but count against a look that they were drawn for


@contextmanager
def at_row(where: str) -> Iterator[None]:
    """Makes the block's error say which row caused it."""
    try:
        yield
    except SaysoError as error:
        raise error.within(where[:1].upper() + where[1:]) from None


def run_examples(
    engine: Engine,
    rows: Sequence[Example],
    job: Callable[[Example], Job[T]],
    progress: Progress | None,
    **limits: int,
) -> Iterator[T]:
    """Each row's result, in order, from shared passes. `limits` are those of `run_packed`."""
    tasks = run_packed(engine.driver(), map(job, rows), **limits)
    for done, (row, task) in enumerate(zip(rows, tasks, strict=True), 1):
        with at_row(row.where):
            result = task.result()
        if progress is not None:
            progress(done, len(rows))
        yield result
