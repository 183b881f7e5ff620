"""Prints to a terminal. Users' text is shown as text: never as markup or as an escape sequence."""

import json
import re
import sys
from collections.abc import Container, Iterable, Sequence
from typing import Any, cast

from sayso.messages import worded_for
from sayso.schema import Question, Score, Value, YesNo

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """`text` with control characters spelled out, apart from tabs and newlines."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def note(message: str) -> None:
    print(printable(worded_for(message, "command")), file=sys.stderr, flush=True)


def print_notes(notes: Iterable[str], already: Sequence[str] = ()) -> None:
    for text in notes:
        if text not in already:
            note(text)


def print_json(data: Any) -> None:
    print(json.dumps(data, ensure_ascii=False, indent=2 if sys.stdout.isatty() else None))


def answer_label(question: Question, value: Value | list[Value]) -> str:
    if isinstance(value, list):
        return ", ".join(answer_label(question, each) for each in value) or "none"
    if isinstance(question, YesNo):
        return "yes" if value else "no"
    if isinstance(question, Score):
        return f"{question.levels[cast(int, value)]} ({value})"
    all_text = all(isinstance(option.value, str) and option.value.strip() for option in question.options)
    return str(value) if all_text else json.dumps(value, ensure_ascii=False)


def print_table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    numeric: Container[int] = (),
    width: int | None = None,
) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [
        Column(Text(printable(title)), justify="right" if i in numeric else "left", overflow="fold")
        for i, title in enumerate(header)
    ]
    table = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(highlight=False, width=width).print(table)
