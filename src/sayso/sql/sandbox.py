"""Running the worker process, and ending it when its time is up."""

import io
import json
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE
from typing import Any

from sayso.errors import SaysoError
from sayso.sql.verdict import excerpt

_GRACE_SECONDS = 1.0  # for the interpreter to start; the worker stops by itself, unless one step is slow


def run_worker(*, seconds: float, memory: int, **request: object) -> list[tuple[str, Any]]:
    """The worker's messages. The last one is always tagged `done`, `cut` or `error`."""
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("worker.py"))]
    payload = json.dumps({"seconds": seconds, "memory": memory, **request}).encode()
    try:
        worker = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    except OSError as error:
        raise SaysoError(
            f"Cannot start {sys.executable} to run SQL: {error}.", "Check the install."
        ) from None
    with worker:
        try:
            output, errors = worker.communicate(payload, seconds + _GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            worker.kill()
            return [*_messages(worker.communicate()[0]), ("cut", "time")]
        finally:  # subprocess.run would not wait for it after an interrupt, and it holds the database open
            worker.kill()
            worker.wait()
    messages = _messages(output)
    if not messages or messages[-1][0] not in ("done", "cut", "error"):
        detail = excerpt(errors.decode(errors="replace").strip().rpartition("\n")[2], 200)
        messages.append(("error", f"its process ended with status {worker.returncode} {detail}".strip()))
    return messages


def _messages(output: bytes) -> list[tuple[str, Any]]:
    lines = (line for line in io.BytesIO(output) if line.endswith(b"\n"))  # a killed worker may leave half
    return [(tag, value) for tag, value in map(json.loads, lines)]
