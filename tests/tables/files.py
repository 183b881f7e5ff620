"""Small files for the table tests."""

import zipfile
from pathlib import Path

import xlsxwriter

from sayso.tables import ReadOptions, open_table, write_table


def saved(folder: Path, content: str | bytes, name: str = "t.csv") -> Path:
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def cells(source, **options) -> list[tuple]:
    """The column names, then each row."""
    table = open_table(source, ReadOptions(**options))
    rows = [row.cells for row in table.rows()]
    assert table.count == len(rows)
    return [table.columns, *rows]


def copied(source, destination: Path, **options) -> Path:
    table = open_table(source)
    write_table(destination, table, [], ((row, ()) for row in table.rows()), **options)
    return destination


def workbook(
    folder: Path, sheets: dict[str, list[list]], hidden=(), hidden_columns=(), hidden_rows=(), **options
) -> Path:
    """A cell is a value, or a pair of a value and its number format."""
    path = folder / "t.xlsx"
    with xlsxwriter.Workbook(path, options) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            if title in hidden:
                sheet.hide()
            for c in hidden_columns:
                sheet.set_column(c, c, None, None, {"hidden": True})
            for r in hidden_rows:
                sheet.set_row(r, None, None, {"hidden": True})
            for r, row in enumerate(rows):
                for c, cell in enumerate(row):
                    value, code = cell if isinstance(cell, tuple) else (cell, "General")
                    sheet.write(r, c, value, book.add_format({"num_format": code}))
    return path


def edit_sheet(path: Path, old: bytes, new: bytes) -> None:
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts["xl/worksheets/sheet1.xml"]
    parts["xl/worksheets/sheet1.xml"] = parts["xl/worksheets/sheet1.xml"].replace(old, new)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=5) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
