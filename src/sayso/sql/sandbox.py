"""The parent's side of `child.py`: it starts workers, and keeps a few idle ones for the next request."""

import atexit
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from sayso.errors import SaysoError
from sayso.fork_safety import ForkSafeLock
from sayso.sql.child import ENDINGS, GRACE_SECONDS

MEMORY = 256 << 20  # a query's default, so that one worker serves every request of a question
_MAX_IDLE = 4

Message = tuple[str, Any]


class UnavailableError(SaysoError):
    """A database cannot be reached, or is locked. The query is not at fault."""


class _Worker:
    def __init__(self, module: str, memory: int) -> None:
        self.kind, script = (module, memory), Path(__file__).with_name("child.py")
        paths = [str(Path(entry).absolute()) for entry in sys.path]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", str(script), module, str(memory), *paths],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=script.parent,
            )
        except OSError as error:
            raise SaysoError(
                f"Cannot start {sys.executable} to run SQL: {error}.", "Check the install."
            ) from None

    def ask(self, request: dict[str, Any]) -> list[Message]:
        """Its messages. If it dies, the last one is `died` with its last words, or a cut by its watchdog."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        messages, said, began = list[Message](), b"", time.monotonic()
        with contextlib.suppress(OSError):
            requests.write(json.dumps(request).encode() + b"\n")
            requests.flush()
        for line in replies:
            try:
                tag, value = json.loads(line)
            except (ValueError, TypeError):  # from standard error, perhaps after half a message
                said += line[-200:]
                continue
            messages.append((tag, value))
            if tag in ENDINGS:
                return messages
        status = self._process.wait()
        by_watchdog = b"Timeout (" in said if sys.platform == "win32" else status == -signal.SIGALRM
        if by_watchdog and time.monotonic() - began > request["seconds"] + GRACE_SECONDS / 2:
            return [*messages, ("cut", "time")]
        last = said.decode(errors="replace").strip().rpartition("\n")[2]
        return [*messages, ("died", f"its process ended with status {status} {last}".strip())]

    def close_pipes(self) -> None:
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self.close_pipes()


_idle: list[_Worker] = []
_lock = ForkSafeLock()


def run_worker(module: str, *, seconds: float, memory: int = MEMORY, **request: object) -> list[Message]:
    """The messages of `module.serve(request)`. The last one is tagged `done`, `cut` or `error`.

    The request goes through a pipe, so a password in it shows in no list of processes.
    """
    with _lock:
        if reused := next((each for each in reversed(_idle) if each.kind == (module, memory)), None):
            _idle.remove(reused)
    worker = reused or _Worker(module, memory)
    try:
        *messages, (ending, detail) = worker.ask({"seconds": seconds, "memory": memory, **request})
    except BaseException:  # such as Ctrl-C, after which it would hold the database open
        worker.stop()
        raise
    if ending == "died" or (ending == "cut" and detail != "rows"):
        worker.stop()
    else:
        with _lock:
            _idle.append(worker)
            if len(_idle) > _MAX_IDLE:
                _idle.pop(0).stop()
    if ending == "died" and reused and not messages:  # an idle worker ends by itself
        return run_worker(module, seconds=seconds, memory=memory, **request)
    if ending == "unavailable":
        raise UnavailableError(*detail)
    return [*messages, ("error" if ending == "died" else ending, detail)]


@atexit.register
def stop_workers() -> None:
    with _lock:
        while _idle:
            _idle.pop().stop()


def _leave_to_parent() -> None:
    while _idle:
        _idle.pop().close_pipes()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_leave_to_parent)
