"""Running the worker process, and ending it when its time is up."""

import io
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from sayso.errors import SaysoError
from sayso.sql.verdict import excerpt

_GRACE_SECONDS = 1.0  # for the interpreter to start; the worker stops by itself, unless one step is slow


def run_worker(*, seconds: float, memory: int, **request: object) -> list[tuple[str, Any]]:
    """The worker's messages. The last one is always tagged `done`, `cut` or `error`."""
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("worker.py"))]
    payload = json.dumps({"seconds": seconds, "memory": memory, **request}).encode()
    try:
        done = subprocess.run(command, input=payload, capture_output=True, timeout=seconds + _GRACE_SECONDS)
    except subprocess.TimeoutExpired as expired:
        return [*_messages(expired.stdout or b""), ("cut", "time")]
    except OSError as error:
        raise SaysoError(
            f"Cannot start {sys.executable} to run SQL: {error}.", "Check the install."
        ) from None
    messages = _messages(done.stdout)
    if not messages or messages[-1][0] not in ("done", "cut", "error"):
        detail = excerpt(done.stderr.decode(errors="replace").strip().rpartition("\n")[2], 200)
        messages.append(("error", f"its process ended with status {done.returncode} {detail}".strip()))
    return messages


def _messages(output: bytes) -> list[tuple[str, Any]]:
    lines = (line for line in io.BytesIO(output) if line.endswith(b"\n"))  # a killed worker may leave half
    return [(tag, value) for tag, value in map(json.loads, lines)]
