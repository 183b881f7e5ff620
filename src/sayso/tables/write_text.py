"""Turns rows into the bytes of CSV, TSV, JSONL and JSON."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sayso.tables.cells import cell_json, cell_text
from sayso.tables.table import Column, JsonOrigin, Rows, Table, TableError

# The csv module quotes only for its own delimiter. Quoting for every common one keeps a cell whole in
# a program that guesses another, as Excel does where the semicolon is the custom.
_NEEDS_QUOTES = re.compile(r'[,;\t|"\r\n]|^[\s\ufeff]')
_FORMULA = re.compile(r"[\t\r\n]|[\s\0]*[-=+@\uff1d\uff0b\uff0d\uff20]")
_NEGATIVE = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?")


def utf8(text: str, place: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise TableError(
            f"{place}: \\u{ord(text[error.start]):04x} is half of a character, which only JSON can hold.",
            "Correct it, or write JSONL.",
        ) from None


def csv_lines(
    table: Table, added: Sequence[Column], rows: Rows, delimiter: str, safe: bool
) -> Iterator[bytes]:
    def field(cell: Any) -> str:
        text = cell_text(cell)
        if safe and _FORMULA.match(text) and not _NEGATIVE.fullmatch(text):
            text = "'" + text
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text

    def line(cells: Iterable[Any], place: str) -> bytes:
        return utf8((delimiter.join(map(field, cells)) or '""') + "\n", place)

    if safe:
        yield codecs.BOM_UTF8  # without it, Excel assumes the system's old code page
    yield line([*(table.headings or table.columns), *(column.name for column in added)], table.name)
    for row, values in rows:
        yield line([*row.cells, *values], table.where(row))


def json_lines(table: Table, added: Sequence[Column], rows: Rows) -> Iterator[bytes]:
    own_keys = [cell_json(name) for name in table.columns]
    new_keys = [cell_json(column.name) for column in added]
    for row, values in rows:
        if isinstance(row.origin, JsonOrigin):
            # A JSON string holds no raw line break, so these are only indentation.
            own = " ".join(part.strip(" \t") for part in re.split("[\r\n]+", row.origin.text[1:-1])).strip()
            members = [own] if own else []
        else:
            members = [f"{key}: {cell_json(cell)}" for key, cell in zip(own_keys, row.cells, strict=True)]
        members += [f"{key}: {cell_json(value)}" for key, value in zip(new_keys, values, strict=True)]
        # Half a character comes out as the \ud83d escape that it came in as.
        yield ("{" + ", ".join(members) + "}\n").encode(errors="backslashreplace")


def json_array(table: Table, added: Sequence[Column], rows: Rows) -> Iterator[bytes]:
    yield b"["
    for index, text in enumerate(json_lines(table, added, rows)):
        yield (b",\n" if index else b"\n") + text.rstrip()
    yield b"\n]\n"
