"""Reads a workbook's sheets as tables, and chooses among them."""

from functools import partial
from itertools import islice

from sayso.messages import quantity, show, show_all
from sayso.tables.cells import cell_text, is_blank
from sayso.tables.grid import Grid, NoRowsError, grid_table
from sayso.tables.table import (
    GUIDE_COLUMNS,
    GUIDE_SHEET,
    ReadOptions,
    Table,
    TableError,
    assumed,
    with_option,
)
from sayso.tables.workbook import Sheet, SheetMarkup, Workbook, sheet_records

_NOTE_ROWS = 10  # a sheet of one column with more rows than this may well be the data


def read_xlsx(book: Workbook, options: ReadOptions, limit: int | None) -> Table:
    if options.sheet is not None:
        return read_sheet(book, named_sheet(book, options.sheet), options, limit)
    shapes = {sheet: _shape(book, sheet) for sheet in _data_sheets(book)}
    filled = [sheet for sheet, (height, _) in shapes.items() if height]
    if not filled:
        raise NoRowsError(
            f"{book.name} is empty.",
            with_option("Give a table, or pass {} to read a hidden sheet.", "sheet="),
        )
    tables = [s for s, (height, width) in shapes.items() if height > (1 if width > 1 else _NOTE_ROWS)]
    if len(filled) > 1 and len(tables) != 1:
        titles = show_all([sheet.title for sheet in filled])
        raise TableError(
            f"{book.name} has several sheets: {titles}.", with_option("Pass {} to choose one.", "sheet=")
        )
    chosen = (tables or filled)[0]
    table = read_sheet(book, chosen, options, limit)
    if others := [sheet.title for sheet in filled if sheet != chosen]:
        note = assumed(f"Read sheet {show(chosen.title)} of {book.name}, not {show_all(others)}.", "sheet=")
        return table.noting(note)
    return table


def read_sheet(book: Workbook, sheet: Sheet, options: ReadOptions, limit: int | None) -> Table:
    several = len(_data_sheets(book)) > 1
    name = f"{book.name} (sheet {show(sheet.title)})" if several else book.name
    markup = SheetMarkup()
    records = partial(sheet_records, book, sheet, name, markup)
    table = grid_table(Grid(name, records, "row", markup.hidden_columns, markup.hidden_rows), options, limit)
    if formulas := len(markup.formula_columns):
        if book.recalculates and not markup.has_result:  # as XlsxWriter and pandas save them
            raise TableError(
                f"The formulas in {name} were never calculated: each is saved as 0.",
                "Open the workbook in a spreadsheet and save it.",
            )
        note = f"{name} has formulas in {quantity(formulas, 'column')}. Their saved results were read."
        return table.noting(note)
    return table


def named_sheet(book: Workbook, wanted: str) -> Sheet:
    visible = [sheet for sheet in book.sheets if not sheet.hidden]
    matches = (
        [sheet for sheet in book.sheets if sheet.title == wanted]
        or [s for s in book.sheets if s.title.strip().casefold() == str(wanted).strip().casefold()]
        or [sheet for position, sheet in enumerate(visible, 1) if str(position) == str(wanted)]
    )
    if not matches:
        titles = show_all([sheet.title for sheet in book.sheets])
        raise TableError(f"{book.name} has no sheet {show(wanted)}.", f"Choose from {titles}.")
    return matches[0]


def guide_rows(book: Workbook) -> list[list[str]]:
    """The lines of the sheet in which `sample` shows its questions, if there is one."""
    for sheet in book.sheets:
        if sheet.title == GUIDE_SHEET:
            rows = (
                list(map(cell_text, cells))
                for _, cells in sheet_records(book, sheet, book.name, SheetMarkup())
            )
            if tuple(next(rows, ())) == GUIDE_COLUMNS:
                return [cells + [""] * (len(GUIDE_COLUMNS) - len(cells)) for cells in rows]
    return []


def _data_sheets(book: Workbook) -> list[Sheet]:
    return [s for s in book.sheets if not s.hidden and not (s.title == GUIDE_SHEET and guide_rows(book))]


def _shape(book: Workbook, sheet: Sheet) -> tuple[int, int]:
    """How many of the first rows are filled, and the most cells filled in one."""
    records = sheet_records(book, sheet, f"{book.name} (sheet {show(sheet.title)})", SheetMarkup())
    counts = (sum(not is_blank(cell) for cell in cells) for _, cells in records)
    filled = list(islice(filter(None, counts), _NOTE_ROWS + 1))
    return len(filled), max(filled, default=0)
