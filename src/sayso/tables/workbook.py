"""The sheets and cells of an XLSX file.

openpyxl knows the date rules, but its own reader cannot be used here: it leaves escaped characters
undecoded, trusts a sheet's declared size, and shows a formula with no saved result as an empty cell.
"""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, iterparse

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.cell import column_index_from_string, get_column_letter
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

from sayso.messages import describe_error
from sayso.tables.cells import fits_float
from sayso.tables.table import Record, TableError

MAX_COLUMNS = 16_384
_MAX_BYTES = 2 << 30  # of one part, unpacked
_MAX_RATIO = 200  # real sheets unpack to 5 to 30 times their size
_SMALL_BYTES = 32 << 20  # a part this small may have any ratio
_MAX_CELLS = 100_000_000  # counting the empty ones to the left of a value
_ASIAN_DATES = (*range(27, 37), *range(50, 59))  # built-in formats that openpyxl does not list
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_MERGE = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ParseError,
    LookupError,
    ValueError,
    EOFError,
    RuntimeError,
    OverflowError,
)


@dataclass(frozen=True)
class Sheet:
    title: str
    part: str
    hidden: bool


@dataclass(frozen=True)
class Workbook:
    path: Path
    name: str
    sheets: tuple[Sheet, ...]
    strings: list[str]
    formats: list[str]  # the number format of each cell style
    epoch: datetime
    recalculates: bool  # it asks to be calculated when it is opened
    formatted: Callable[[int | float, str], Any] | None = None  # a cell from a number and its format's code


@dataclass
class SheetMarkup:
    """What a sheet says beside its values, as far as it has been read. Columns count from 0."""

    formula_columns: set[int] = field(default_factory=set)
    has_result: bool = False  # some formula's is not 0
    hidden_columns: set[int] = field(default_factory=set)
    hidden_rows: set[int] = field(default_factory=set)


@contextmanager
def _archive(path: Path, name: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except _DAMAGE as error:
        raise TableError(
            f"{name} is not a sound XLSX workbook ({describe_error(error)}).",
            "Save it again as .xlsx or CSV.",
        ) from None


def _local(tag: str) -> str:
    return tag.rpartition("}")[2]


def _elements(archive: zipfile.ZipFile, part: str, *tags: str) -> Iterator[Element]:
    """Each element with one of these tags, whatever its namespace. Memory holds one at a time."""
    info = archive.getinfo(part)  # zipfile never unpacks more than the size declared here
    if info.file_size > min(_MAX_BYTES, max(_SMALL_BYTES, info.compress_size * _MAX_RATIO)):
        raise ValueError(f"{info.compress_size:,} bytes of it unpack to {info.file_size:,}, like a zip bomb")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is packed by a method that the format does not allow")
    with archive.open(info) as stream:
        if b"<!DOCTYPE" in stream.read(1 << 16).replace(b"\0", b""):
            raise ValueError("its XML declares a document type")
    with archive.open(info) as stream:
        parents: list[Element] = []
        wanted = None
        for event, element in iterparse(stream, ("start", "end")):
            if wanted is not None and element is not wanted:
                continue
            if event == "start":
                parents.append(element)
                wanted = element if _local(element.tag) in tags else None
                continue
            if wanted is not None:
                yield element
            wanted = None
            parents.pop()
            if parents:
                parents[-1].remove(element)


def _relationships(archive: zipfile.ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """The type and the path of each part that this one points to, by id."""
    folder, file = posixpath.split(part)
    return {
        link.attrib["Id"]: (
            link.attrib["Type"].rpartition("/")[2],
            posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/"),
        )
        for link in _elements(archive, posixpath.join(folder, "_rels", f"{file}.rels"), "Relationship")
    }


def open_workbook(path: Path, name: str) -> Workbook:
    with _archive(path, name) as archive:
        main = dict(_relationships(archive, "").values())["officeDocument"]
        links = _relationships(archive, main)
        sheets, epoch, recalculates = [], WINDOWS_EPOCH, False
        for element in _elements(archive, main, "sheet", "workbookPr", "calcPr"):
            fields = {_local(key): value for key, value in element.items()}
            if fields.get("date1904") in ("1", "true"):
                epoch = MAC_EPOCH
            recalculates |= fields.get("fullCalcOnLoad") in ("1", "true")
            link = links.get(fields["id"]) if _local(element.tag) == "sheet" else None
            if link and link[0] == "worksheet":
                sheets.append(Sheet(fields["name"], link[1], fields.get("state", "visible") != "visible"))
        parts = dict(links.values())
        shared = _elements(archive, parts["sharedStrings"], "si") if "sharedStrings" in parts else ()
        strings = [_string(element) for element in shared]
        formats = _formats(archive, parts["styles"]) if "styles" in parts else []
    return Workbook(path, name, tuple(sheets), strings, formats, epoch, recalculates)


def _formats(archive: zipfile.ZipFile, part: str) -> list[str]:
    codes = {**dict.fromkeys(_ASIAN_DATES, "yyyy-mm-dd"), **BUILTIN_FORMATS}
    styles = []
    for group in _elements(archive, part, "numFmts", "cellXfs", "dxfs"):
        if _local(group.tag) == "numFmts":
            codes.update({int(item.attrib["numFmtId"]): item.attrib["formatCode"] for item in group})
        elif _local(group.tag) == "cellXfs":
            styles = [int(item.get("numFmtId", 0)) for item in group]
    return [codes.get(style, "General") for style in styles]


def _string(element: Element) -> str:
    """Plain or rich text, without the phonetic guides that Japanese workbooks add."""
    runs = (run for child in element if _local(child.tag) != "rPh" for run in child.iter())
    return _unescaped("".join(run.text or "" for run in runs if _local(run.tag) == "t"))


def _unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")  # joins escaped pairs


def sheet_records(book: Workbook, sheet: Sheet, name: str, markup: SheetMarkup) -> Iterator[Record]:
    """The sheet's rows. `markup` is filled in along the way."""
    with _archive(book.path, book.name) as archive:
        end = 0
        for first, last in sorted(_hidden_spans(archive, sheet)):
            markup.hidden_columns.update(range(max(first - 1, end), end := max(last, end)))
        merges, carried = _merges(archive, sheet), dict[int, tuple[int, str]]()
        number = total = 0
        for row in _elements(archive, sheet.part, "row"):
            previous, number = number, int(row.get("r") or number + 1)
            if number <= previous:
                raise ValueError(f"row {number} is out of order")
            if _is_hidden(row, "ht"):
                markup.hidden_rows.add(number)
            space = row.tag.removesuffix("row")
            cells: list[Any] = []
            column = 0
            for cell in row.iterfind(space + "c"):
                letters = cell.get("r", "").rstrip("0123456789")
                column = column_index_from_string(letters) if letters else column + 1
                value = _value(book, cell, space)
                if cell.find(space + "f") is not None:
                    markup.formula_columns.add(column - 1)
                    markup.has_result |= cell.findtext(space + "v") != "0"
                    if value is None and cell.get("t") != "str":
                        raise TableError(
                            f"{name}, cell {get_column_letter(column)}{number}: a formula has no saved result.",
                            "Open the workbook in a spreadsheet and save it.",
                        )
                if value is not None and value != "":
                    cells.extend([None] * (column - len(cells)))
                    cells[column - 1] = value
            if cells and (carried or number in merges):
                carried = _fill_merged(cells, number, merges.get(number, {}), carried)
            if (total := total + len(cells)) > _MAX_CELLS:
                raise TableError(f"{name} spans over {_MAX_CELLS:,} cells.", "Save it as CSV.")
            yield number, cells


def _hidden_spans(archive: zipfile.ZipFile, sheet: Sheet) -> Iterator[tuple[int, int]]:
    """The first and last number of each run of hidden columns. They are listed above the rows."""
    for element in islice(_elements(archive, sheet.part, "col", "row"), MAX_COLUMNS):
        if _local(element.tag) == "row":
            return
        if _is_hidden(element, "width"):
            yield max(int(element.attrib["min"]), 1), min(int(element.attrib["max"]), MAX_COLUMNS)


def _merges(archive: zipfile.ZipFile, sheet: Sheet) -> dict[int, dict[int, int]]:
    """The last row of each merged range, by its first row and column.

    They are listed below the rows, so a search of the bytes saves parsing the sheet twice.
    """
    merges: dict[int, dict[int, int]] = {}
    with archive.open(sheet.part) as stream:
        tail = b""
        while chunk := stream.read(1 << 20):
            for letters, first, last in _MERGE.findall(tail + chunk):
                merges.setdefault(int(first), {})[column_index_from_string(letters.decode()) - 1] = int(last)
            tail = chunk[-100:]
    return merges


def _fill_merged(
    cells: list[Any], number: int, starting: dict[int, int], carried: dict[int, tuple[int, str]]
) -> dict[int, tuple[int, str]]:
    """Gives a row the texts merged into it from above, and returns those to carry on, with their last rows.

    A merged number stays in its first row alone, so that a sum counts it once.
    """
    for column, (last, text) in carried.items():
        if number <= last:
            cells.extend([None] * (column + 1 - len(cells)))
            cells[column] = text
    new = {
        i: (last, cells[i]) for i, last in starting.items() if i < len(cells) and isinstance(cells[i], str)
    }
    return {column: merged for column, merged in (carried | new).items() if number < merged[0]}


def _is_hidden(element: Element, size: str) -> bool:
    return element.get("hidden") in ("1", "true") or float(element.get(size) or 1) == 0


def _value(book: Workbook, cell: Element, space: str) -> Any:
    kind = cell.get("t", "n")
    if kind == "inlineStr":
        inline = cell.find(space + "is")
        return None if inline is None else _string(inline)
    text = cell.findtext(space + "v")
    if not text:
        return None
    if kind == "s":
        return book.strings[int(text)]
    if kind == "b":
        return text in ("1", "true")
    if kind == "d":
        return from_ISO8601(text)
    if kind != "n":  # a formula's text, or an error such as #N/A
        return _unescaped(text)
    style = int(cell.get("s") or 0)
    return _number(text, book.formats[style] if style < len(book.formats) else "General", book)


def _number(text: str, code: str, book: Workbook) -> Any:
    number: int | float = int(text) if text.lstrip("-").isdigit() else float(text)
    if isinstance(number, float) and number.is_integer():
        if abs(number) < 1e15:
            number = int(number)
        elif abs(number) < 1e30 and fits_float(text):  # a long id, which Excel stores as 1.2345E+17
            number = int(Decimal(text))
    kind, template = _format_kind(code)
    if kind == "padded" and isinstance(number, int) and number >= 0:
        places = template.count("0")
        digits = str(number).zfill(places)
        spare = len(digits) - places + 1
        return template.replace("0", "{}").format(digits[:spare], *digits[spare:])
    if kind in ("date", "datetime", "duration") and (number >= 0 or kind == "duration"):
        try:
            moment = from_excel(number, book.epoch, timedelta=kind == "duration")
        except (OverflowError, ValueError):
            return number
        if kind == "date" and isinstance(moment, datetime) and moment.time() == time():
            return moment.date()
        return moment
    return book.formatted(number, code) if book.formatted and kind == "number" else number


@lru_cache(maxsize=1024)
def _format_kind(code: str) -> tuple[str, str]:
    """What a number format makes of a number. Zero padding, as in 00000 or 000-0000, has a template."""
    positive = code.split(";")[0]
    if is_timedelta_format(code):
        return "duration", ""
    if is_date_format(code):
        bare = re.sub(r'"[^"]*"|\[[^\]]*\]|\\.', "", positive).lower()
        return "datetime" if "h" in bare or "s" in bare else "date", ""
    if re.fullmatch(r'(?:[-0 ()+]|\\[^0{}]|"[^"0{}]*")+', positive) and positive.count("0") > 1:
        return "padded", re.sub(r'\\(.)|"', r"\1", positive)
    return "number", ""
