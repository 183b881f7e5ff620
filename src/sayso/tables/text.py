"""Finds a text file's encoding, and reads it with errors that name the line."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

from sayso.tables.table import TableError

MAX_CHARACTERS = 16_000_000  # in a line, cell or JSON object, so that memory stays bounded
_CHUNK = 1 << 20
_MARKS = (  # UTF-32 comes first, as its mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_FIX = "Save it as UTF-8, or pass --encoding."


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
            line = _first_bad_line(self.path, self.encoding)
            raise TableError(
                f"{self.name}, line {line}: a byte is not valid {self.encoding}.",
                "Correct that line, or pass --encoding.",
            ) from None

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
    with path.open("rb") as stream:
        head = stream.read(4096)
    for mark, marked in _MARKS:
        if head.startswith(mark):
            return TextFile(path, name, marked)
    # Without a mark, UTF-16 shows as a zero in every other byte.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(1, len(head) // 16, 8 * min(even, odd)):
        return TextFile(path, name, "utf-16-be" if even > odd else "utf-16-le")
    if len(re.findall(rb"[\x01-\x08\x0e-\x1a]", head)) > max(16, len(head) // 25):
        raise TableError(f"{name} is not a text file.", "Save it as CSV, JSONL, Parquet or XLSX.")
    return _utf8_or_windows(path, name, whole)


def _utf8_or_windows(path: Path, name: str, whole: bool) -> TextFile:
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    good = bad = high = in_runs = 0
    with path.open("rb") as stream:
        while whole or stream.tell() < 16 * _CHUNK:
            chunk = stream.read(_CHUNK)
            text = decoder.decode(chunk, final=not chunk)
            if not text.isascii():
                invalid = len(text) - len(text.encode(errors="ignore").decode())
                good += len(text) - len(text.encode("ascii", "ignore")) - invalid
                bad += invalid
                if invalid:
                    high += len(chunk) - len(chunk.decode("ascii", "ignore"))
                    in_runs += sum(map(len, re.findall(rb"[\xa1-\xff]{4,}", chunk)))
            if not chunk:
                break
    if not bad:
        return TextFile(path, name, "utf-8")
    line = _first_bad_line(path, "utf-8")
    # Western text has its accents one or two at a time, and they almost never spell valid UTF-8.
    if in_runs * 3 > high:
        raise TableError(f"{name}, line {line}: the text is neither UTF-8 nor Windows-1252. {_FIX}")
    if good * 50 >= bad:
        raise TableError(
            f"{name}, line {line}: a byte is not valid UTF-8, though other text in the file is.",
            "Correct that line, or pass --encoding.",
        )
    note = f"Read {name} as Windows-1252, since line {line} is not UTF-8. If wrong, pass --encoding."
    return TextFile(path, name, "cp1252", (note,))


def _first_bad_line(path: Path, encoding: str) -> int:
    # Only a byte that cannot be decoded makes these two readings differ.
    with (
        path.open(encoding=encoding, errors="replace") as one,
        path.open(encoding=encoding, errors="backslashreplace") as other,
    ):
        number = 1
        try:
            while (line := one.readline(_CHUNK)) and line == other.readline(_CHUNK):
                number += line.endswith("\n")
        except UnicodeError:  # "utf-16" on a file with no byte-order mark
            pass
        return number
