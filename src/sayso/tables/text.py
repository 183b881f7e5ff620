"""Streams a text file, with errors that name the line."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

from sayso.charsets import ENCODING_FIX
from sayso.tables.table import TableError

MAX_CHARACTERS = 16_000_000  # in a line, cell or JSON object, so that memory stays bounded
_CHUNK = 1 << 16


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str
    encoding: str

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """The text after any byte-order mark, with its line ends as they are."""
        try:
            with self.path.open(encoding=self.encoding, newline="") as stream:
                if stream.read(1) != "\ufeff":
                    stream.seek(0)
                yield stream
        except UnicodeError:
            place = f"{self.name}, line {self._first_bad_line()}"
            form = codecs.lookup(self.encoding).name.upper()
            cause = f"{place}: a byte is not valid {form}, so this is not a text file in that encoding."
            raise TableError(cause, ENCODING_FIX) from None

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig", "ascii")

    def has_utf8_mark(self) -> bool:
        with self.path.open("rb") as stream:
            return stream.read(3) == codecs.BOM_UTF8

    def lines(self) -> Iterator[str]:
        with self.open() as stream:
            yield from bounded_lines(stream, self.name)

    def _first_bad_line(self) -> int:
        # Only a byte that cannot be decoded makes these two readings differ.
        with (
            self.path.open(encoding=self.encoding, errors="replace") as one,
            self.path.open(encoding=self.encoding, errors="backslashreplace") as other,
        ):
            number = 1
            with suppress(UnicodeError):  # "utf-16" on a file with no byte-order mark
                while (line := one.readline(_CHUNK)) and line == other.readline(_CHUNK):
                    number += line.endswith("\n")
        return number


def bounded_lines(stream: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(partial(stream.readline, MAX_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_CHARACTERS:
            raise TableError(
                f"{name}, line {number}: over {MAX_CHARACTERS:,} characters long.", "Shorten it."
            )
        yield line
