"""Reads JSONL and JSON arrays, one object at a time."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

from sayso.messages import quantity, show
from sayso.tables.cells import Number
from sayso.tables.header import name_columns
from sayso.tables.table import JsonOrigin, Row, Table, TableError
from sayso.tables.text import MAX_CHARACTERS, TextFile, bounded_lines

_Object = tuple[int, dict[str, Any], str]  # its line, its value and its text
_SPACE = re.compile(r"[ \t\r\n]*")
_MAX_KEYS = 16_384
_MAX_DEPTH = 100


def _integer(text: str) -> int | Number:
    # Python refuses to convert very long integers, and has no negative zero.
    return int(text) if len(text) < 600 and text != "-0" else Number(text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"an object has the key {show(key)} twice. Keep one of them.")
            seen.add(key)
    return value


_DECODER = json.JSONDecoder(
    parse_float=Number, parse_int=_integer, parse_constant=Number, object_pairs_hook=_object
)


def read_json(file: TextFile, limit: int | None) -> Table:
    """Read an array or lines, whichever the file holds. The columns are all the keys, as first met."""
    with file.open() as stream:
        array = stream.read(1 << 16).lstrip().startswith("[")

    def objects() -> Iterator[_Object]:
        return islice(_array(file) if array else _lines(file.lines(), file.name), limit)

    keys: dict[str, None] = {}
    count = cells = 0
    value: dict[str, Any] = {}
    for line, value, _ in objects():
        count, cells = count + 1, cells + len(value)
        if not keys.keys() >= value.keys():
            keys.update(dict.fromkeys(value))
            if len(keys) > _MAX_KEYS:
                raise TableError(
                    f"{file.name}, line {line}: over {_MAX_KEYS:,} different keys.",
                    "Give objects that share their keys, one for each row.",
                )
    if not keys:
        raise TableError(f"{file.name} is empty.", "Give at least one object with a key.")
    if count == 1 and not array and file.path.suffix.lower() == ".json":
        for key, inner in value.items():
            if isinstance(inner, list) and inner and isinstance(inner[0], dict):
                raise TableError(
                    f"{file.name} is one object with an array under {show(key)}.", "Save just that array."
                )
    notes = []
    if missing := count * len(keys) - cells:
        notes.append(f"The objects in {file.name} differ in keys: {quantity(missing, 'cell')} read as empty.")
    return _table(file.name, tuple(keys), objects, count, notes)


def read_live(stream: TextIO, name: str, limit: int | None) -> Table:
    """Read JSONL as it arrives. The columns are the first object's keys."""

    def lines() -> Iterator[str]:
        for number, line in enumerate(bounded_lines(stream, name), 1):
            if not line.isascii() and re.search("[\udc80-\udcff]", line):
                raise TableError(f"{name}, line {number}: a byte is not valid here.", "Pass --encoding.")
            yield line

    objects = islice(_lines(lines(), name), limit)
    first = next(objects, None)
    if first is None:
        raise TableError(f"{name} is empty.", "Pipe in one JSON object on each line.")
    unread = [chain([first], objects)]

    def once() -> Iterator[_Object]:
        if not unread:
            raise TableError(f"{name} can be read only once.", "Save it to a file first.")
        return unread.pop()

    return _table(name, tuple(first[1]), once, None, [])


def _table(
    name: str,
    keys: tuple[str, ...],
    objects: Callable[[], Iterator[_Object]],
    count: int | None,
    notes: list[str],
) -> Table:
    def rows() -> Iterator[Row]:
        for line, value, text in objects():
            yield Row(line, tuple(map(value.get, keys)), JsonOrigin(text, tuple(value)))

    columns, renamed = name_columns(keys, name)
    return Table(name, columns, rows, count, (*notes, *renamed), "line", headings=keys)


def _lines(lines: Iterable[str], name: str) -> Iterator[_Object]:
    for number, line in enumerate(lines, 1):
        # Joining files that each begin with a byte-order mark leaves marks in the middle.
        if text := line.lstrip("\ufeff").strip():
            try:
                value = _DECODER.decode(text)
            except (ValueError, RecursionError) as error:
                raise _refusal(
                    name, number, error, "Give one object a line, or an array of objects."
                ) from None
            yield _checked(name, number, value, text)


def _checked(name: str, line: int, value: Any, text: str) -> _Object:
    if not isinstance(value, dict):
        raise TableError(
            f"{name}, line {line}: {show(text)} is not an object.", 'Write each row like {"text": "..."}.'
        )
    if text.count("[") + text.count("{") > _MAX_DEPTH:
        level: list[Any] = [value]
        for _ in range(_MAX_DEPTH):
            inner = chain.from_iterable(item.values() if isinstance(item, dict) else item for item in level)
            level = [item for item in inner if isinstance(item, dict | list)]
        if level:
            raise _refusal(name, line, RecursionError(), "")
    return line, value, text


def _refusal(name: str, line: int, error: Exception, fix: str) -> TableError:
    if isinstance(error, RecursionError):
        return TableError(f"{name}, line {line}: nested over {_MAX_DEPTH} levels deep.", "Flatten it.")
    if not isinstance(error, json.JSONDecodeError):
        return TableError(f"{name}, line {line}: {error}")
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#")):
        cause, fix = "JSON has no comments", "Remove the comment."
    elif rest.strip() == "," or (before.endswith(",") and rest.startswith(("]", "}"))):
        cause, fix = "a comma follows the last item", "Remove it."
    else:
        cause = f"not valid JSON ({error.msg.removesuffix(' at')} at {show(rest) if rest else 'the end'})"
    return TableError(f"{name}, line {line}: {cause}. {fix}")


def _breaks(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


class _Window:
    """The part of a long JSON text that is being parsed."""

    def __init__(self, stream: TextIO, name: str) -> None:
        self.stream, self.name = stream, name
        self.text, self.at, self.line = "", 0, 1

    def grow(self) -> bool:
        more = self.stream.read(max(1 << 16, len(self.text) - self.at))
        if more.endswith("\r"):
            more += self.stream.read(1)  # keeps a CRLF together
        if more:
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def take(self, end: int) -> str:
        taken, self.at = self.text[self.at : end], end
        self.line += _breaks(taken)
        return taken

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while True:
            if space := _SPACE.match(self.text, self.at):
                self.take(space.end())
            if self.at < len(self.text) or not self.grow():
                return self.text[self.at : self.at + 1]

    def item(self) -> _Object:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                if cut and len(self.text) - self.at > MAX_CHARACTERS:
                    raise self.error(f"an object is over {MAX_CHARACTERS:,} characters long") from None
                if not (cut and self.grow()):
                    line = self.line + _breaks(self.text[self.at : error.pos])
                    raise _refusal(self.name, line, error, "Correct it there.") from None
            except (ValueError, RecursionError) as error:
                raise _refusal(self.name, self.line, error, "") from None
            else:
                return _checked(self.name, self.line, value, self.take(end))

    def error(self, cause: str) -> TableError:
        return TableError(f"{self.name}, line {self.line}: {cause}.", "Give one whole JSON array of objects.")


def _array(file: TextFile) -> Iterator[_Object]:
    with file.open() as stream:
        window = _Window(stream, file.name)
        if window.peek() != "[":
            raise window.error("there is text before the array")
        window.at += 1
        while window.peek() != "]":
            yield window.item()
            if (mark := window.peek()) == ",":
                window.at += 1
                if window.peek() == "]":
                    raise window.error("a comma follows the last item")
            elif mark != "]":
                raise window.error("a comma is missing" if mark else "the file ends before the array does")
        window.at += 1
        if window.peek():
            raise window.error("there is text after the array")
