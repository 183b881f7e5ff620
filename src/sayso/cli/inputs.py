"""Reads a command's text from its argument, a document or standard input."""

import os
import sys
from pathlib import Path

from sayso.cli.terminal import note, print_notes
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


def check_piped(source: str) -> None:
    if source == "-" and sys.stdin.isatty():
        raise SaysoError("Nothing is piped in.", "Give a file, or pipe in one JSON object on each line.")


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
    print_notes(found.notes)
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
    from sayso.tables.documents.parse import read_plain_text

    if len(data) > MAX_BYTES:
        raise SaysoError(
            f"{source} is larger than {MAX_BYTES >> 20} MB, far more than a model can read.", "Shorten it."
        )
    found = read_plain_text(data, source, encoding)
    print_notes(found.notes)
    return found.text.rstrip("\n")
