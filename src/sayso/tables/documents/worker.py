"""Parses documents in a child process, so that a hostile or huge one costs only its own row."""

import faulthandler
import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

from sayso.errors import SaysoError
from sayso.messages import Wording, describe_error, worded_for
from sayso.tables.documents.document import MAX_BYTES, Document, kind_of
from sayso.tables.documents.parse import parse, too_costly_error
from sayso.tables.table import TableError

CPU_SECONDS = 30.0  # for each file. Unlike the clock's, they do not depend on how busy the machine is
MEMORY_BYTES = 1 << 30
_START = "import sys; sys.path[:] = sys.argv[1:]; from sayso.tables.documents.worker import serve; serve()"


def read_document(path: str | Path, encoding: str | None = None) -> Document:
    """The text of a PDF, .docx, .eml, HTML or text file. A scan, or a locked or damaged file, is a `TableError`."""
    with DocumentReader(encoding) as reader:
        return reader.read(Path(path), Path(path).name)


class DocumentReader:
    """One child serves every file, until a file ends it."""

    def __init__(self, encoding: str | None = None) -> None:
        self._encoding = encoding
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if child := self._child:
            self._child = None
            with suppress(OSError), child:  # leaving closes its pipes, and waits for it
                child.kill()

    def read(self, path: Path, name: str) -> Document:
        try:
            if path.exists() and not path.is_file():  # a pipe would never open
                raise TableError(f"{name} is not an ordinary file.", "Give a file.")
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise TableError(f"Cannot read {name}: {describe_error(error)}.", "Check the file.") from None
        return self.parse(data, name)

    def parse(self, data: bytes, name: str) -> Document:
        if len(data) > MAX_BYTES:
            raise TableError(f"{name} is larger than {MAX_BYTES >> 20} MB.", "Split it.")
        request = json.dumps([len(data), name, self._encoding, CPU_SECONDS]).encode()
        if kind_of(name, data) == "text" and len(data) < 1 << 20:
            reply = _reply(data, name, self._encoding)
        elif not (reply := self._ask(request + b"\n", data)).endswith(b"\n"):
            self.__exit__()
            raise too_costly_error(name)
        text, notes, error = json.loads(reply)
        if error:
            raise TableError(error[0], Wording(*error[1:]))
        return Document(text, tuple(notes))

    def _ask(self, *parts: bytes) -> bytes:
        pipe, starting = subprocess.PIPE, self._child is None
        command = [sys.executable, "-P", "-c", _START, *filter(None, map(str, sys.path))]
        self._child = self._child or subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
        stdin, stdout = self._child.stdin, self._child.stdout
        assert stdin is not None and stdout is not None
        if starting and not stdout.readline():
            raise SaysoError(f"Cannot start {sys.executable} to read documents.", "Check the install.")
        with suppress(OSError):
            stdin.writelines(parts)
            stdin.flush()
        return stdout.readline()


def serve() -> None:
    """The child. It reads a line of JSON and then a file's bytes, and answers with a line of JSON."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    print(flush=True)
    for line in sys.stdin.buffer:
        size, name, encoding, seconds = json.loads(line)
        data = sys.stdin.buffer.read(size)
        if sys.platform == "win32":  # which has only the wall clock
            faulthandler.dump_traceback_later(2 * seconds, exit=True)
        else:
            signal.setitimer(signal.ITIMER_PROF, seconds)  # its signal ends the process, even inside C
        sys.stdout.buffer.write(_reply(data, name, encoding))
        sys.stdout.buffer.flush()


def _reply(data: bytes, name: str, encoding: str | None) -> bytes:
    try:
        document = parse(data, name, encoding)
        reply: list[object] = [document.text, document.notes, None]
    except SaysoError as error:
        reply = ["", (), [error.cause, error.fix, worded_for(error.fix, "command")]]
    return json.dumps(reply).encode() + b"\n"
