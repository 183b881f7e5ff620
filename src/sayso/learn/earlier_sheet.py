"""What the file of an earlier round of labels holds beside its cells."""

import zipfile
from pathlib import Path

from sayso.decide.fit import Fit
from sayso.label.sample import blank_column
from sayso.learn.label_cells import offered_tags
from sayso.learn.sheet import LabelSheet
from sayso.tables.cells import cell_text
from sayso.tables.columns import match_column
from sayso.tables.read_xlsx import guide_rows
from sayso.tables.reader import binary_format
from sayso.tables.table import DRAWN_COLUMN, GUIDE_SHEET, Table, TableError
from sayso.tables.workbook import open_workbook


def check_replaceable(earlier: Table, sheet: LabelSheet) -> None:
    """Raise unless the table can be extended in place: it is for these labels, and holds nothing but its cells."""
    path, fix = earlier.path, "To extend it into a new file, name it with --extend, and give -o a new name."
    assert path is not None
    names = [*(cells.column.name for cells in sheet.fields.values()), DRAWN_COLUMN]
    unrelated = all(match_column(earlier, name) is None for name in names)
    if unrelated and len(sheet.table.columns) >= len(earlier.columns):
        raise TableError(
            f"{path.name} already exists, and has no column for a field.", f"Pass --overwrite. {fix}"
        )
    lost = "a title" if any("header_row=" in note for note in earlier.notes) else None
    if binary_format(path, path.name) == "xlsx":
        lost = lost or _beyond_cells(path, earlier)
    if lost:
        raise TableError(f"{path.name} has {lost}, which writing it again would lose.", fix)


def _beyond_cells(path: Path, table: Table) -> str | None:
    book = open_workbook(path, path.name)
    ours = {("Options", True), (GUIDE_SHEET, False)} if guide_rows(book) else {("Options", True)}
    if sum((sheet.title, bool(sheet.hidden)) not in ours for sheet in book.sheets) > 1:
        return "other sheets"
    if any("has formulas" in note for note in table.notes):
        return "formulas"
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if any(part in name.lower() for name in names for part in ("comment", "/media/", "/charts/")):
            return "comments or pictures"
        if "xl/styles.xml" in names and b'patternType="solid"' in archive.read("xl/styles.xml"):
            return "coloured cells"
    return None


def earlier_options(earlier: Table, fit: Fit | None, prefix: str) -> dict[str, list[str]]:
    """What each column of labels offered: the table may say, and otherwise a fit's schema may."""
    offered: dict[str, list[str]] = {}
    if earlier.path and binary_format(earlier.path, earlier.name) == "xlsx":
        column = ""
        for name, _, option, *_ in guide_rows(open_workbook(earlier.path, earlier.name)):
            offered.setdefault(column := name or column, []).extend(filter(None, [option]))
    if not offered and fit:
        offered = {
            prefix + n: list(map(cell_text, blank_column(n, q).options)) for n, q in fit.schema.items()
        }
    return offered | offered_tags(earlier)
