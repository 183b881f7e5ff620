"""Reads CSV and TSV, working out the delimiter and whether quotes are special."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from sayso.messages import show_all
from sayso.tables.grid import Grid, grid_table
from sayso.tables.table import CsvStyle, ReadOptions, Record, Table, TableError, assumed, with_option
from sayso.tables.text import MAX_CHARACTERS, TextFile

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\udfff"  # the csv module needs one, and decoded text never holds this
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
_DECIMAL = re.compile(r'(?:^|;)"?[-€$£ ]{0,3}\d[\d., ]{0,20}?([.,])\d+\s?[€%]?"?(?=;|\r?$)', re.MULTILINE)
_DATE = re.compile(r"\d+\.\d+\.\d+")
_BACKSLASH = re.compile(r"""\\(["'\\\n])?""")


class _QuoteError(TableError):
    """The file's quotes do not pair up."""


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    skip: int = 0  # lines at the top that are not parsed
    quotes: bool = True
    spaced: bool = False  # a space follows each delimiter
    backslashes: bool = False  # a quote within a cell is written \"
    declared: bool = False  # by a sep= line

    def reader(self, lines: Iterable[str], *, strict: bool) -> Any:
        if self.backslashes:  # the csv module would drop one before any other character, as in C:\temp
            lines = (_BACKSLASH.sub(lambda match: match[0] if match[1] else "\\\\", line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar='"' if self.quotes else None,
            escapechar="\\" if self.backslashes else None,
            skipinitialspace=self.spaced,
            strict=strict,
        )


def read_csv(file: TextFile, options: ReadOptions, limit: int | None, *, tabs: bool) -> Table:
    # The limit is global to the process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    dialect, notes = _dialect(file, options, tabs)

    # Many programs write TSV with no quoting at all, so there a quote may be plain text.
    unsure = dialect.delimiter == "\t" and options.quotes is None
    try:
        table = _read(file, dialect, options, limit)
    except _QuoteError:
        if not (unsure and _even_without_quotes(file, dialect)):
            raise
        table = _read(file, replace(dialect, quotes=False), options, limit)
        notes.append(f"The quotes in {file.name} do not pair up, so all were read as ordinary text.")
    else:
        if unsure and _even_without_quotes(file, dialect):
            _refuse_joined_lines(file, table)
    if any("\0" in line for line in islice(file.lines(), None if limit is None else limit + 1)):
        notes.append(f"{file.name} holds NUL characters. They were kept.")
    return replace(table.noting(*notes), delimiter=dialect.delimiter, style=_style(file, dialect))


def _read(file: TextFile, dialect: _Dialect, options: ReadOptions, limit: int | None) -> Table:
    """A file that is broken as standard CSV may escape its quotes with backslashes, as MySQL and Spark do."""
    reached: dict[_Dialect, int] = {}

    def records(dialect: _Dialect) -> Iterator[Record]:
        for record in _records(file, dialect):
            reached[dialect] = record[0]
            yield record

    try:
        return grid_table(Grid(file.name, partial(records, dialect), "line"), options, limit)
    except TableError as standard:
        if not dialect.quotes or dialect.delimiter == "\\" or not any('\\"' in line for line in file.lines()):
            raise
        escaping = replace(dialect, backslashes=True)
        try:
            table = grid_table(Grid(file.name, partial(records, escaping), "line"), options, limit)
        except TableError as error:  # the reading that got further has found the true fault
            raise (error if reached.get(escaping, 0) > reached.get(dialect, 0) else standard) from None
    return table.noting(f'{file.name} writes a quote as \\", and was read that way.')


def _style(file: TextFile, dialect: _Dialect) -> CsvStyle:
    lines = [line[-4096:] for line in islice(file.lines(), 300)]
    marked = not file.is_utf8 or file.has_utf8_mark()
    marks = {match[1] for match in _DECIMAL.finditer(_DATE.sub("", "".join(lines)))}
    return CsvStyle(
        marked,
        # Excel overlooks the mark before a sep= line, which would garble text that was not UTF-8 before.
        sep_line=dialect.declared and file.is_utf8,
        line_end="\r\n" if lines[0].endswith("\r\n") else "\n",
        # A spreadsheet separates with semicolons where its decimal sign is the comma, or else its numbers say so.
        decimal_comma=dialect.delimiter == ";" and ("," in marks or (marked and not marks)),
    )


def _records(file: TextFile, dialect: _Dialect) -> Iterator[Record]:
    reader = dialect.reader(islice(file.lines(), dialect.skip, None), strict=True)
    number = dialect.skip + 1
    try:
        for cells in reader:
            yield number, cells
            number = dialect.skip + reader.line_num + 1
    except csv.Error as error:
        if "limit" in str(error):
            cause = f"a quoted cell runs on for over {MAX_CHARACTERS:,} characters"
        elif "end of data" in str(error):
            cause = "a quote opens a cell and is never closed"
        else:
            line = dialect.skip + reader.line_num
            cause = f"a quoted cell has text after its closing quote, on line {line}"
        fix = "Close the quote and double any inside the cell"
        raise _QuoteError(
            f"{file.name}, line {number}: {cause}.",
            with_option(fix + ", or pass {}.", "quotes=False")
            if _even_without_quotes(file, dialect)
            else fix + ".",
        ) from None


def _even_without_quotes(file: TextFile, dialect: _Dialect) -> bool:
    """Whether every line, but for titles, has the same number of delimiters."""
    expected = 0
    for line in islice(file.lines(), dialect.skip, None):
        found = line.count(dialect.delimiter)
        expected = expected or found
        if found != expected and line.strip():
            return False
    return expected > 0 or dialect.delimiter == _NO_DELIMITER


def _refuse_joined_lines(file: TextFile, table: Table) -> None:
    """Two stray quotes can swallow the rows between them and still parse."""
    for row in table.rows():
        if any("\n" in cell or "\r" in cell for cell in row.cells):
            raise TableError(
                f"{file.name}, line {row.number}: a quote joins several lines that each look like a row.",
                with_option(
                    "Pass {} if they are rows, or {} if they are one cell.", "quotes=False", "quotes=True"
                ),
            )


def _dialect(file: TextFile, options: ReadOptions, tabs: bool) -> tuple[_Dialect, list[str]]:
    skip = (options.header_row or 1) - 1
    lines, size = [], 0
    for line in islice(file.lines(), skip, skip + 300):
        lines.append(line)
        if (size := size + len(line)) > 1 << 20 and len(lines) > 5:
            break
    delimiter, notes = options.delimiter, list[str]()
    quotes = options.quotes is not False
    if declared := _SEP_LINE.fullmatch(lines[0]) if lines else None:
        delimiter, skip, lines = delimiter or declared[1], skip + 1, lines[1:]
    if delimiter is None:
        delimiter = _delimiter(file.name, lines, options, tabs)
    if delimiter == _NO_DELIMITER:
        if any(
            len(cells) > 1 for other in _DELIMITERS for cells in _split(lines, other, quotes, spaced=True)
        ):
            notes.append(assumed(f"Read {file.name} as one column of whole lines.", "delimiter="))
        return _Dialect(delimiter, skip, quotes), notes
    wide = [cells[1:] for cells in _split(lines, delimiter, quotes) if any(cells[1:])][:20]
    spaced = bool(wide) and all(cell.startswith(" ") for cell in wide[0] if cell)
    spaced = spaced and (options.header or _all_spaced(wide))
    return _Dialect(delimiter, skip, quotes, spaced, declared=bool(declared)), notes


def _split(lines: list[str], delimiter: str, quotes: bool, spaced: bool = False) -> list[list[str]]:
    """A lenient parse of the sample, without its blank lines."""
    reader = _Dialect(delimiter, quotes=quotes, spaced=spaced).reader(lines, strict=False)
    try:
        return [cells for cells in reader if any(map(str.strip, cells))]
    except csv.Error:
        return []


def _all_spaced(rows: list[list[str]]) -> bool:
    return all(cell.startswith(" ") for cells in rows for cell in cells if cell)


def _delimiter(name: str, lines: list[str], options: ReadOptions, tabs: bool) -> str:
    """The delimiter that splits the most rows evenly.

    `csv.Sniffer` and CleverCSV cannot be used: on some files they silently choose a comma within sentences.
    """
    quotes = options.quotes is not False
    scores: dict[str, tuple[float, bool, bool, bool]] = {}
    for delimiter in _DELIMITERS:
        rows = _split(lines, delimiter, quotes, spaced=True)
        if not rows and delimiter in "".join(lines):  # nothing but delimiters
            return delimiter
        if not (wide := [cells for cells in rows if len(cells) > 1]):
            continue
        at_top, even = len(rows[0]) > 1, max(Counter(map(len, wide)).values())
        if at_top and tabs and delimiter == "\t":
            return delimiter
        # A mark within a sentence has a space after it.
        spaced = [_all_spaced([cells[1:]]) for cells in _split(lines, delimiter, quotes) if len(cells) > 1]
        prose = delimiter != "\t" and all(spaced[:1]) and (at_top or 2 * sum(spaced) > len(spaced))
        if at_top:
            plausible = options.header or not prose or even == len(rows)
        else:  # either a title comes first, or this is punctuation in a single column
            below_titles = len(rows) - min(rows.index(wide[0]), 20)
            plausible = options.header and not prose and even > 1 and even >= 0.8 * below_titles
        if plausible:
            # A header that this delimiter splits outweighs ragged rows, which get their own error later.
            headed = at_top and not prose and len(wide) * 2 > len(rows)
            share = (len(wide) if headed else even) / len(rows)
            scores[delimiter] = share, even == len(rows), not prose, delimiter == "\t"
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        best = [delimiter for delimiter in best if _parses(lines, delimiter)] or best
    if len(best) > 1:
        raise TableError(
            f"{name} splits evenly at each of {show_all(best)}.",
            with_option("Pass {} to choose.", "delimiter="),
        )
    return best[0] if best else _NO_DELIMITER


def _parses(lines: list[str], delimiter: str) -> bool:
    try:
        list(csv.reader(lines, delimiter=delimiter, strict=True))
    except csv.Error as error:
        return "end of data" in str(error)  # the sample may stop inside a cell
    return True
