"""Tries each client's grammar in a child process, before the server's own process compiles it.

The library's limits refuse what is known to overflow llguidance's stack or to stall it. Whatever gets past
them kills only the child. A grammar that is merely wrong passes, and the real compile says why.
"""

import hashlib
import json
import subprocess
import sys
from collections import deque
from contextlib import suppress
from pathlib import Path

from sayso.errors import SchemaError
from sayso.generate.grammars import PARSER_LIMITS

_Child = subprocess.Popen[bytes]


class GrammarTrial:
    """Any thread may call it. Each call has a child to itself, and one child stays for the next."""

    def __init__(self, vocabulary_size: int) -> None:
        script = Path(__file__).with_name("trial_worker.py")
        self._command = [sys.executable, "-P", str(script), str(vocabulary_size), json.dumps(PARSER_LIMITS)]
        self._idle: deque[_Child] = deque()
        self._refused: deque[bytes] = deque(maxlen=1024)  # digests; `Grammars` caches what passed

    def __call__(self, grammar: str) -> None:
        """`grammar` is JSON on one line."""
        line = grammar.encode() + b"\n"
        if (digest := hashlib.sha256(line).digest()) not in self._refused:
            if self._survives(line):
                return
            self._refused.append(digest)
        raise SchemaError(
            "The schema, regex or grammar takes too much time or memory to compile or to follow.",
            "Use smaller repetition counts, and fewer or less deeply nested parts.",
        )

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                _end(self._idle.pop())

    def _survives(self, line: bytes) -> bool:
        child = self._take_child()
        if not (survived := _answers(child, line)) or self._idle:
            _end(child)
        else:
            self._idle.append(child)
        return survived

    def _take_child(self) -> _Child:
        with suppress(IndexError):
            while (child := self._idle.pop()).poll() is not None:
                _end(child)
            return child
        # In a session of its own, it is spared the Ctrl-C that the server answers by finishing its requests.
        pipe = subprocess.PIPE
        child = subprocess.Popen(
            self._command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
        )
        if not _answers(child, b""):
            _end(child)
            raise ChildProcessError("The process that tries grammars did not start.")
        return child


def _answers(child: _Child, line: bytes) -> bool:
    assert child.stdin is not None
    assert child.stdout is not None
    with suppress(OSError):
        child.stdin.write(line)
        child.stdin.flush()
    return bool(child.stdout.readline())


def _end(child: _Child) -> None:
    with suppress(OSError), child:  # leaving closes its pipes, and waits for it
        child.kill()
