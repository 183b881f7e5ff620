"""The options of every command that reads a table."""

from typing import Annotated

from typer import Option

from sayso.cli.terminal import note
from sayso.tables import ReadOptions, Table, open_table

Columns = Annotated[
    list[str] | None,
    Option("--column", "-c", metavar="NAME", help="The column that holds the text. Repeat it for several."),
]
Limit = Annotated[int | None, Option("--limit", metavar="N", help="Read only the first N rows.")]
Sheet = Annotated[str | None, Option("--sheet", metavar="NAME", help="A workbook's sheet, or its position.")]
NoHeader = Annotated[bool, Option("--no-header", help="The first row is data.")]
HeaderRow = Annotated[int | None, Option("--header-row", metavar="N", help="The row of the column names.")]
Delimiter = Annotated[
    str | None, Option("--delimiter", metavar="CHAR", help="One character, or tab. Default: detected.")
]
Encoding = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="Such as cp1251. Default: detected.")
]
Quotes = Annotated[
    bool | None,
    Option("--quotes/--no-quotes", help="Whether double quotes enclose cells. Default: detected."),
]


def read_options(
    sheet: str | None,
    no_header: bool,
    header_row: int | None,
    delimiter: str | None,
    encoding: str | None,
    quotes: bool | None,
) -> ReadOptions:
    return ReadOptions(sheet, not no_header, header_row, delimiter, encoding, quotes)


def open_noted(source: str, options: ReadOptions, *, limit: int | None = None, live: bool = False) -> Table:
    """Open a table, and tell the user what was skipped or assumed in reading it."""
    table = open_table(source, options, limit=limit, live=live)
    for text in table.notes:
        note(text)
    return table
