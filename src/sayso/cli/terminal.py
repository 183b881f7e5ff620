"""Prints to a terminal. Users' text is shown as text: never as markup or as an escape sequence."""

import json
import re
import sys
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """`text` with control characters spelled out, apart from tabs and newlines."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def print_json(data: Any) -> None:
    print(json.dumps(data, ensure_ascii=False, indent=2 if sys.stdout.isatty() else None))


def count(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"
