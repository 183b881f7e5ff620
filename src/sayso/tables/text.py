"""Streams a text file, with errors that name the line."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from sayso.charsets import ENCODING_FIX, candidate_encodings, detect_encoding
from sayso.errors import SaysoError
from sayso.tables.table import TableError, assumed, with_option

MAX_CHARACTERS = 16_000_000  # in a line, cell or JSON object, so that memory stays bounded
_CHUNK = 1 << 16
_BLOCK = 16  # bytes, and a whole number of UTF-16 and UTF-32 units
_MID_CHARACTER = re.compile(rb".[\x80-\xff]|[\xd8-\xdb].", re.DOTALL)  # two bytes that may not end one


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str
    encoding: str
    notes: tuple[str, ...] = ()

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """The text after any byte-order mark, with its line ends as they are."""
        try:
            with self.path.open(encoding=self.encoding, newline="") as stream:
                if stream.read(1) != "\ufeff":
                    stream.seek(0)
                yield stream
        except UnicodeError:
            fix = with_option("Correct that line, or pass {}.", "encoding=")
            raise TableError(f"{_first_bad_byte(self.path, self.name, self.encoding)}.", fix) from None

    def lines(self) -> Iterator[str]:
        with self.open() as stream:
            yield from bounded_lines(stream, self.name)


def bounded_lines(stream: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(partial(stream.readline, MAX_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_CHARACTERS:
            raise TableError(
                f"{name}, line {number}: over {MAX_CHARACTERS:,} characters long.", "Shorten it."
            )
        yield line


def text_file(path: Path, name: str, encoding: str | None, *, whole: bool) -> TextFile:
    """Settle the encoding, from the whole file or only from its start."""
    if encoding is not None:
        return TextFile(path, name, encoding)
    sample = _sample(path, whole)
    try:
        encoding = detect_encoding(sample, name)
    except SaysoError:
        cause = _first_bad_byte(path, name, candidate_encodings(sample)[0])
        raise TableError(
            f"{cause}, and it is not a text file in Windows-1252 either.", ENCODING_FIX
        ) from None
    note = assumed(f"Read {name} as Windows-1252, since it is not UTF-8.", "encoding=")
    return TextFile(path, name, encoding, (note,) if encoding == "cp1252" else ())


def _is_plain(data: bytes | bytearray) -> bool:
    return data.isascii() and b"\0" not in data


def _sample(path: Path, whole: bool) -> bytes:
    """The first bytes that tell encodings apart, however late they come, without the ASCII that would dilute them."""
    with path.open("rb") as stream:
        chunks = islice(iter(partial(stream.read, _CHUNK), b""), None if whole else 256)
        chunk = bytearray(next((data for data in chunks if not _is_plain(data)), b""))
        while _MID_CHARACTER.match(chunk[-2:]) and len(chunk) < MAX_CHARACTERS and (more := stream.read(4)):
            chunk += more
    blocks = (chunk[i : i + _BLOCK] for i in range(0, len(chunk), _BLOCK))
    return b"".join(block for block in blocks if not _is_plain(block))


def _first_bad_byte(path: Path, name: str, encoding: str) -> str:
    # Only a byte that cannot be decoded makes these two readings differ.
    with (
        path.open(encoding=encoding, errors="replace") as one,
        path.open(encoding=encoding, errors="backslashreplace") as other,
    ):
        number = 1
        with suppress(UnicodeError):  # "utf-16" on a file with no byte-order mark
            while (line := one.readline(_CHUNK)) and line == other.readline(_CHUNK):
                number += line.endswith("\n")
    return f"{name}, line {number}: a byte is not valid {codecs.lookup(encoding).name.upper()}"
