"""Turning a file's bytes into plain data, with the line of each key."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sayso.charsets import decode_text
from sayso.errors import SaysoError, SchemaError
from sayso.messages import show
from sayso.schema.errors import LineError
from sayso.schema.limits import MAX_DEPTH, MAX_FILE_BYTES, TOO_DEEP, check_brackets

# Fields sit at the top, or one key down, under 'questions' or 'properties'.
FIELD_DEPTH = 2

_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+"?)(\s*+:)?|[\[\]{}]', re.DOTALL)


@dataclass(frozen=True)
class Document:
    data: Any
    lines: dict[tuple[object, ...], int]  # the path of each key down to FIELD_DEPTH -> its line


def read_text(path: Path) -> str:
    """The file's text, with its line endings made '\\n'."""
    with path.open("rb") as file:
        raw = file.read(MAX_FILE_BYTES + 1)
    if len(raw) > MAX_FILE_BYTES:
        raise SchemaError(f"it is over {MAX_FILE_BYTES >> 20} MB, too large for a schema.", "Check the path.")
    try:
        text = decode_text(raw, "it")
    except SaysoError as error:  # a schema has no setting that names its encoding
        raise SchemaError(error.cause, "Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str) -> Document:
    check_brackets(text)
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise LineError(
            error.lineno, f"not valid JSON at column {error.colno} ({cause}).", _json_fix(error)
        ) from None
    except RecursionError:
        _scan_keys(text)  # finds the line
        raise SchemaError(*TOO_DEEP) from None
    except ValueError:
        raise SchemaError("a number has thousands of digits.", "Write it as text.") from None
    return Document(data, _scan_keys(text))


def _json_fix(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if not found or (found in "]}" and "','" in error.msg):
        return "A bracket that opens before this is never closed."
    if "','" in error.msg and found not in "/#":
        return "A comma is missing before this, or a quote inside text needs a backslash."
    if "':'" in error.msg:
        return "A colon is missing before this."
    if error.msg == "Extra data":
        return "The last bracket has closed before this. Remove one, or the text after it."
    if error.msg.startswith(("Unterminated", "Invalid control")):
        return "Close the quote, or write a line break as \\n."
    if error.msg.startswith("Invalid \\"):
        return "Write a backslash as \\\\."
    return "JSON needs double quotes, and allows no comments or trailing commas."


def _scan_keys(text: str) -> dict[tuple[object, ...], int]:
    """Find the keys' lines, repeated keys and deep nesting, none of which `json` reports."""
    lines: dict[tuple[object, ...], int] = {}
    path: list[object] = []  # the current key of each open container
    keys: list[set[str]] = []
    line, counted = 1, 0
    for token in _JSON_TOKEN.finditer(text):
        if token[1] and not token[2]:
            continue
        line, counted = line + text.count("\n", counted, token.start()), token.start()
        if token[1]:
            key = path[-1] = json.loads(token[1])
            if key in keys[-1]:
                raise LineError(line, *repeated_key(key, path[:-1]))
            keys[-1].add(key)
            if len(path) <= FIELD_DEPTH:
                lines[tuple(path)] = line
        elif token[0] in "[{":
            path.append(None)
            keys.append(set())
            if len(path) > MAX_DEPTH:
                raise LineError(line, *TOO_DEEP)
        else:
            path.pop()
            keys.pop()
    return lines


def repeated_key(key: object, parents: list[object]) -> tuple[str, str]:
    return f"the key {show(key)} appears twice{under(parents)}.", "Remove or rename one."


def under(parents: list[object]) -> str:
    """Where in the document something is, so that the message names its field."""
    names = [show(parent) for parent in parents if parent is not None][:3]
    return f" under {' > '.join(names)}" if names else ""
