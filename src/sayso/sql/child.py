"""The child process that meets a database. It is run as a script, with the name of a worker module.

It reads JSON requests, one a line. For each it writes JSON lines, each a `[tag, value]` pair, ending with `done`,
`cut`, `error` or `unavailable`. A limit on memory is process-wide, and one step of a query cannot always be
interrupted: hence a process.
"""

import contextlib
import faulthandler
import importlib
import json
import os
import signal
import sys
import time
import types
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, TypeVar

ENDINGS = ("done", "cut", "error", "unavailable")
VALUE_OVERHEAD = 64  # bytes that the parent spends on a value besides its content
SAMPLE_ROWS, SAMPLE_VALUES, SAMPLE_CHARACTERS = 50_000, 200_000, 60
GRACE_SECONDS = 1.0  # a database stops by itself, unless one step is slow
_IDLE_SECONDS = 60

Ending = tuple[str, Any]
T = TypeVar("T")


class CutError(Exception):
    """The limit that it names has ended the result."""


def send(tag: str, value: object = None) -> None:
    print(json.dumps([tag, value]), flush=True)


class RowSender:
    """Sends a result within the limits on its rows and on the parent's memory."""

    def __init__(self, max_rows: int | None, memory: int) -> None:
        self._max_rows, self._memory, self._count = max_rows, memory, 0

    def add(self, row: Iterable[object]) -> None:
        if self._count == self._max_rows:
            raise CutError("rows")
        values = [_json_value(value) for value in row]
        line = json.dumps(["row", values])
        self._count += 1
        self._memory -= 2 * len(line) + VALUE_OVERHEAD * (1 + len(values))  # it holds the line and its values
        if self._memory < 0:
            raise CutError("memory")
        # The first rows are sent at once, so that they outlive a step which the watchdog has to end.
        print(line, flush=self._count <= 100)


def _json_value(value: object) -> object:
    if isinstance(value, bytes):
        return [value.hex()]
    return {"decimal": str(value)} if isinstance(value, Decimal) else value


def with_shares(tables: Sequence[T], seconds: float) -> Iterator[tuple[T, float, int]]:
    """Each table to sample, with its share of the time that is left, and the number of tables that are left."""
    end = time.monotonic() + seconds
    for done, table in enumerate(tables):
        if (remaining := end - time.monotonic()) <= 0:
            return
        yield table, remaining / (len(tables) - done), len(tables) - done


def _limit_memory(size: int) -> None:
    """A second limit, for what a database does not count."""
    with contextlib.suppress(ImportError, ValueError, OSError, OverflowError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (size, size))


def _end_after(seconds: float) -> None:
    """The watchdog, which ends the process whatever a library is doing."""
    if sys.platform == "win32":
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:  # that starts a thread at each call, and their stacks can pile up past the limit on memory
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, seconds)


def main(module: str, memory: int) -> None:
    worker = importlib.import_module(module)
    _limit_memory(3 * memory + worker.OVERHEAD)
    while True:
        _end_after(_IDLE_SECONDS)
        if not (line := sys.stdin.buffer.readline()):
            return
        request = json.loads(line)
        _end_after(request["seconds"] + GRACE_SECONDS)
        try:
            ending = worker.serve(request)
        except CutError as cut:
            ending = "cut", str(cut)
        except MemoryError:
            ending = "cut", "memory"
        send(*ending)  # only now, when the database's file is closed


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    folder = os.path.dirname(__file__)  # noqa: PTH120 - pathlib is slow to import
    sys.path += sys.argv[3:]
    # The real packages would import NumPy and the rest.
    for name, path in (("sayso", os.path.dirname(folder)), ("sayso.sql", folder)):  # noqa: PTH120
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [path]
    importlib.import_module("sayso.sql.child").main(sys.argv[1], int(sys.argv[2]))
