"""The one thread that learns and finishes, so that no key press waits for the model."""

import logging
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sayso.errors import SaysoError
from sayso.teach.course import Course
from sayso.teach.finish import Finish

_RETRY_SECONDS = 5  # after a failure such as a full disk; also how soon an edit of the table is noticed


class _StoppedError(Exception):
    """The work is no longer wanted."""


class Worker:
    """Without `start`, whoever owns it calls `step` until that returns False."""

    def __init__(self, output: Path) -> None:
        self.course: Course | None = None
        self.finish: Finish | None = None
        self.problem: str | None = None
        self._output, self._promise, self._refit = output, True, True
        self._closed = self._stop = False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sayso-teach", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self.wake()
        self._thread.join()

    def wake(self) -> None:
        self._wake.set()

    def take(self, course: Course) -> None:
        """Work on the earlier one ends at its next check."""
        self.course = course
        self.wake()

    def ask_to_finish(self, *, promise: bool, refit: bool) -> None:
        if not (self.finish and self.finish.running):
            kept = self.finish.warnings if self.finish and not refit else []
            self._promise, self._refit, self._stop = promise, refit, False
            self.finish = Finish(str(self._output), warnings=kept)
            self.wake()

    def stop_finishing(self) -> None:
        self._stop = True

    def step(self) -> bool:
        """Returns whether there may be more to do."""
        if (course := self.course) is None:
            return False
        finish = self.finish if self.finish and self.finish.running else None

        def check() -> None:
            if self._closed or course is not self.course or (finish and self._stop):
                raise _StoppedError

        def report(state: Finish) -> None:
            self.finish = state

        with suppress(_StoppedError):
            if finish is None:
                return course.step(check)
            course.finish(finish, report, check, promise=self._promise, refit=self._refit)
        if finish and self.finish and self.finish.running:
            self.finish = replace(self.finish, stage="stopped", seconds_left=None)
        return True

    def _run(self) -> None:
        while not self._closed:
            self._wake.clear()
            finishing = self.finish is not None and self.finish.running
            try:
                more, self.problem = self.step(), None
            except Exception as error:
                more, message = False, _told(error)
                if finishing and self.finish:
                    self.finish = replace(self.finish, stage="failed", seconds_left=None, error=message)
                else:
                    self.problem = message
            if not more:
                self._wake.wait(_RETRY_SECONDS)


def _told(error: Exception) -> str:
    if isinstance(error, SaysoError):
        return error.message("command")
    logging.getLogger("sayso.teach").error("Learning failed.", exc_info=error)
    return "Learning failed, and the terminal says where. Your labels are still saved."
