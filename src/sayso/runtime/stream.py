"""A job as an iterator over what it emits."""

from collections import deque
from collections.abc import Callable
from typing import Generic, Self, TypeVar

from sayso.errors import SaysoError
from sayso.runtime.driver import Driver, Job

Piece = TypeVar("Piece")
Whole = TypeVar("Whole")


class Stream(Generic[Piece, Whole]):
    """The model works only while you wait for the next piece, so closing or dropping a stream stops it."""

    def __init__(self, driver: Driver, start: Callable[[Callable[[Piece], None]], Job[Whole]]) -> None:
        self._driver = driver
        self._pieces: deque[Piece] = deque()
        self._task = driver.add(start(self._pieces.append))
        self._closed = False
        if self._task.done:
            self._task.result()  # bad input is raised by the call, not by the first piece

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Piece:
        while not self._pieces and not self._task.done:
            self._driver.step()
        if self._pieces:
            return self._pieces.popleft()
        if not self._closed:
            self._task.result()
        raise StopIteration

    @property
    def result(self) -> Whole:
        """The whole result. Whatever work is left is done first."""
        if self._closed:
            raise SaysoError("The stream was closed before it ended, so it has no result.")
        return self._driver.finish(self._task)

    def close(self) -> None:
        self._closed = self._closed or not self._task.done
        self._pieces.clear()
        self._task.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
