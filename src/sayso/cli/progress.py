"""Shows how far a long command has come: a bar on a terminal, and a line every few seconds in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from sayso.cli.terminal import note
from sayso.messages import quantity

_LOG_SECONDS = 10


class ShowProgress(Protocol):
    def __call__(self, done: int, total: int | None, stage: str = "", unit: str = "row") -> None: ...


@contextmanager
def progress_bar(*, bar: bool = True) -> Iterator[ShowProgress]:
    """The rate counts from a stage's first report, so it leaves out the rows of a run that was resumed."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    bar = bar and sys.stderr.isatty()
    starts: dict[str, tuple[float, int]] = {}
    logged = 0.0
    columns = BarColumn(bar_width=20), TextColumn("{task.description}", markup=False)
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, disable=not bar, redirect_stdout=False) as shown:
        task = shown.add_task("Loading the model", total=None)

        def update(done: int, total: int | None, stage: str = "", unit: str = "row") -> None:
            nonlocal logged
            now = time.monotonic()
            began, first = starts.setdefault(stage, (now, done))
            line = progress_line(done, total, done - first, now - began, unit)
            text = f"{stage}: {line}" if stage else line
            shown.update(task, completed=done, total=total, description=text)
            if not bar and now - max(logged, began) >= _LOG_SECONDS:
                note(text)
                logged = now

        yield update


def progress_line(done: int, total: int | None, timed: int, seconds: float, unit: str = "row") -> str:
    line = quantity(done, unit) if total is None else f"{done:,} of {quantity(total, unit)}"
    if timed <= 0 or seconds <= 0:
        return line
    rate = timed / seconds
    left = "" if total is None else f", {duration((total - done) / rate)} left"
    return f"{line}, {rate:,.{0 if rate >= 100 else 1 if rate >= 1 else 2}f} a second{left}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min {rest} s" if minutes else f"{rest} s"
