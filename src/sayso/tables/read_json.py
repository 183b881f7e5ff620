"""Reads JSONL and JSON arrays, one object at a time."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TextIO, cast

from sayso.messages import quantity, show
from sayso.tables.cells import Number
from sayso.tables.header import name_columns
from sayso.tables.table import JsonOrigin, Row, Table, TableError, with_option
from sayso.tables.text import MAX_CHARACTERS, TextFile, bounded_lines

_Object = tuple[int, dict[str, Any], str]  # its line, its value and its text
_SEPARATOR = re.compile(r"[ \t\r\n]*([,\]]?)[ \t\r\n]*")
_MAX_KEYS = 16_384
_MAX_DEPTH = 100
_TOO_LONG = f"an object is over {MAX_CHARACTERS:,} characters long"
_FAULTS = (json.JSONDecodeError, RecursionError, TableError)


def _integer(text: str) -> int | Number:
    # Python refuses to convert very long integers, and has no negative zero.
    return int(text) if len(text) < 600 and text != "-0" else Number(text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise TableError(f"an object has the key {show(key)} twice.", "Keep one of them.")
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
    table = _table(file.name, tuple(keys), objects, count)
    if missing := count * len(keys) - cells:
        return table.noting(
            f"The objects in {file.name} differ in keys: {quantity(missing, 'cell')} read as empty."
        )
    return table


def read_live(stream: TextIO, name: str, limit: int | None) -> Table:
    """Read JSONL as it arrives. The columns are the first object's keys."""

    def lines() -> Iterator[str]:
        for number, line in enumerate(bounded_lines(stream, name), 1):
            if not line.isascii() and re.search("[\udc80-\udcff]", line):
                raise TableError(
                    f"{name}, line {number}: a byte is not valid here.", with_option("Pass {}.", "encoding=")
                )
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

    return _table(name, tuple(first[1]), once, None)


def _table(
    name: str, keys: tuple[str, ...], objects: Callable[[], Iterator[_Object]], count: int | None
) -> Table:
    def rows() -> Iterator[Row]:
        for line, value, text in objects():
            yield Row(line, tuple(map(value.get, keys)), JsonOrigin(text, tuple(value)))

    columns, renamed = name_columns(keys, name)
    return Table(name, columns, rows, count, tuple(renamed), "line", headings=keys)


def _lines(lines: Iterable[str], name: str) -> Iterator[_Object]:
    for number, line in enumerate(lines, 1):
        # Joining files that each begin with a byte-order mark leaves marks in the middle.
        if text := line.lstrip("\ufeff").strip():
            try:
                value = _DECODER.decode(text)
            except _FAULTS as error:
                raise _parse_error(error).within(f"{name}, line {number}") from None
            yield _checked(name, number, value, text)


def _array(file: TextFile) -> Iterator[_Object]:
    """The json module parses each object. Streaming parsers give neither its line nor its own text."""

    def broken(cause: str) -> TableError:
        return TableError(f"{file.name}, line {line}: {cause}.", "Give one whole JSON array of objects.")

    with file.open() as stream:
        text, more = stream.read(1 << 16), True
        at = len(text) - len(text.lstrip()) + 1  # past the opening bracket
        line, first = 1 + _line_breaks(text[:at]), True
        while True:
            if more and len(text) - at <= MAX_CHARACTERS:  # so the buffer holds any object within the limit
                chunk = stream.read(2 * MAX_CHARACTERS)
                text, at, more = text[at:] + chunk, 0, len(chunk) == 2 * MAX_CHARACTERS
            gap = cast(re.Match[str], _SEPARATOR.match(text, at))
            start, line, mark = gap.end(), line + _line_breaks(gap[0]), gap[1]
            if mark == "]":
                break
            if start == len(text):
                raise broken("the file ends before the array does")
            if first == bool(mark):
                raise broken("a comma comes before the first item" if first else "a comma is missing")
            try:
                value, at = _DECODER.raw_decode(text, start)
            except _FAULTS as error:
                if isinstance(error, json.JSONDecodeError):
                    if more and (error.msg.startswith("Unterminated") or error.pos > len(text) - 16):
                        raise broken(_TOO_LONG) from None
                    line += _line_breaks(text[start : error.pos])
                raise _parse_error(error).within(f"{file.name}, line {line}") from None
            if at - start > MAX_CHARACTERS:
                raise broken(_TOO_LONG)
            yield _checked(file.name, line, value, text[start:at])
            line, first = line + _line_breaks(text[start:at]), False
        if start < len(text) or stream.read(MAX_CHARACTERS).strip():
            raise broken("there is text after the array")


def _line_breaks(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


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
            raise _parse_error(RecursionError()).within(f"{name}, line {line}")
    return line, value, text


def _parse_error(error: Exception) -> TableError:
    if isinstance(error, TableError):
        return error
    if not isinstance(error, json.JSONDecodeError):
        return TableError(f"nested over {_MAX_DEPTH} levels deep.", "Flatten it.")
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#")):
        return TableError("JSON has no comments.", "Remove the comment.")
    if rest.strip() == "," or (before.endswith(",") and rest.startswith(("]", "}"))):
        return TableError("a comma follows the last item.", "Remove it.")
    cause = f"not valid JSON ({error.msg.removesuffix(' at')} at {show(rest) if rest else 'the end'})."
    return TableError(cause, "Correct it there: give one object a line, or an array of objects.")
