"""Reads a command's text from its argument, a document or standard input."""

import io
import os
import sys
from pathlib import Path

from sayso.charsets import decode_text, detect_encoding
from sayso.cli.terminal import note
from sayso.errors import SaysoError

MAX_BYTES = 64 << 20


def read_text(argument: str | None, file: Path | None, encoding: str | None = None) -> str:
    """The text from wherever it was given. `-` or no argument means standard input."""
    if argument is not None and file is not None:
        raise SaysoError("The text was given both as an argument and with --file.", "Give one, not both.")
    if file is not None:
        text = _document(file, encoding)
    elif argument == "-" or (argument is None and sys.stdin is not None and not sys.stdin.isatty()):
        text = _document(Path("-"), encoding)
    else:
        # Under an ASCII locale, Python hands over an argument's other bytes undecoded.
        text = os.fsencode(argument or "").decode("utf-8", "surrogateescape")
        if os.path.isfile(text):  # noqa: PTH113 - Path.is_file raises on an overlong name
            note(f"Reading {text!r} as the text itself. To read that file, use --file.")
    if not text.strip():
        raise SaysoError("There is no text.", "Give it as an argument, with --file, or on standard input.")
    return text


def read_file(path: Path, encoding: str | None = None) -> str:
    return _decode(*_contents(path, MAX_BYTES), encoding)


def is_folder(file: Path | None) -> bool:
    return file is not None and os.path.isdir(file)  # noqa: PTH112 - Path.is_dir raises on an overlong name


def _document(path: Path, encoding: str | None) -> str:
    from sayso.tables.documents import document, worker

    if is_folder(path):
        raise SaysoError(f"{path} is a folder.", "Give one file. sayso label answers a schema for each.")
    data, name = _contents(path, document.MAX_BYTES)
    if document.kind_of(name, data) == "text":
        return _decode(data, name, encoding)
    with worker.DocumentReader(encoding) as reader:
        found = reader.parse(data, name)
    for line in found.notes:
        note(line)
    return found.text


def _contents(path: Path, most: int) -> tuple[bytes, str]:
    """Up to one byte more than `most`, and a name for messages."""
    try:
        if path in (Path("-"), Path("/dev/stdin")):  # a socket cannot be opened by that name
            return sys.stdin.buffer.read(most + 1), "Standard input"
        with path.open("rb") as file:
            return file.read(most + 1), str(path)
    except OSError as error:
        raise SaysoError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def _decode(data: bytes, source: str, encoding: str | None) -> str:
    """The same text however it was saved: any Unicode form or Windows-1252, any line ends, a last newline."""
    if len(data) > MAX_BYTES:
        raise SaysoError(
            f"{source} is larger than {MAX_BYTES >> 20} MB, far more than a model can read.", "Shorten it."
        )
    if encoding is None and (encoding := detect_encoding(io.BytesIO(data))) == "cp1252":
        note(f"{source} is not UTF-8, so it was read as Windows-1252.")
    return decode_text(data, source, encoding).replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
