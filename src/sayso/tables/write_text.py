"""Turns rows into the bytes of CSV, TSV, JSONL and JSON."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from sayso.tables.cells import cell_json, cell_text, guarded
from sayso.tables.table import Column, JsonOrigin, Rows, Table, TableError

# The csv module quotes only for its own delimiter. Quoting for every common one keeps a cell whole in
# a program that guesses another, as Excel does where the semicolon is the custom.
_NEEDS_QUOTES = re.compile(r'[,;\t|"\r\n]|^[\s\ufeff]')


def utf8(text: str, place: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise TableError(
            f"{place}: \\u{ord(text[error.start]):04x} is half of a character, which only JSON can hold.",
            "Correct it, or write JSONL.",
        ) from None


def csv_delimiter(table: Table) -> str:
    """The delimiter of a .csv output: the input's, if a .csv file can be expected to have it."""
    kept = table.delimiter in (";", "|") or (table.style.sep_line and table.delimiter != "\t")
    return table.delimiter if table.delimiter and kept else ","


def csv_lines(
    table: Table, added: Sequence[Column], rows: Rows, delimiter: str, safe: bool
) -> Iterator[bytes]:
    """Text that a spreadsheet would run gets an apostrophe, unless it comes from a CSV file and `safe` is off."""
    style, same_delimiter = table.style, delimiter == table.delimiter

    def escaped(cell: Any) -> str:
        text = guarded(cell_text(cell))
        return "'" + text if safe and text.startswith(("\t", "\r", "\n")) else text

    def added_text(cell: Any) -> str:
        comma = style.decimal_comma and same_delimiter and isinstance(cell, float | Decimal)
        return escaped(cell).replace(".", ",") if comma else escaped(cell)

    def quoted(text: str) -> str:
        return (
            '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) or delimiter in text else text
        )

    own_text = escaped if safe or table.delimiter is None else cell_text

    def line(own: Iterable[Any], new: Iterable[Any], place: str) -> bytes:
        fields = map(quoted, [*map(own_text, own), *map(added_text, new)])
        return utf8((delimiter.join(fields) or '""') + style.line_end, place)

    if safe or style.marked:
        yield codecs.BOM_UTF8  # without it, Excel assumes the system's old code page
    if style.sep_line and same_delimiter:
        yield f"sep={delimiter}{style.line_end}".encode()
    yield line(table.headings or table.columns, [column.name for column in added], table.name)
    for row, values in rows:
        yield line(row.cells, values, table.where(row))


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
