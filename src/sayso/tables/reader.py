"""Opens a table in any format."""

import io
import os
import re
import shutil
import sys
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import IO

from sayso.charsets import ENCODING_FIX, detect_encoding
from sayso.messages import describe_error, joined
from sayso.storage import scratch_folder
from sayso.tables.documents.document import KINDS, is_document
from sayso.tables.documents.table import read_documents
from sayso.tables.listing import Listing, list_folder
from sayso.tables.read_csv import read_csv
from sayso.tables.read_json import read_json, read_live
from sayso.tables.table import FORMATS, Format, ReadOptions, Row, Table, TableError, assumed, with_option
from sayso.tables.text import TextFile

_STDIN = "standard input"
_STDIN_PATH = Path("/dev/stdin")  # leads to the file that the shell has redirected, if any
_LOOK_AHEAD = 100_000  # lines past a limit from which the encoding is found
_REFUSED = {  # by magic number: what the file is, and the fix
    b"\xd0\xcf\x11\xe0": ("an old .xls or a password-protected workbook", "Save it as plain .xlsx or CSV."),
    b"\x1f\x8b": ("compressed with gzip", "Unpack it first."),
    b"\x28\xb5\x2f\xfd": ("compressed with zstd", "Unpack it first."),
    b"\xfd7zXZ": ("compressed with xz", "Unpack it first."),
    b"SQLite format 3\0": ("a SQLite database", "Export the table as CSV."),
}


def open_table(
    source: object, options: ReadOptions | None = None, *, limit: int | None = None, live: bool = False
) -> Table:
    """Open a path, "-" for JSONL on standard input, or data in memory, as `as_frame` takes it.

    A document, or a folder of them, has a row for each file. A text file or workbook is read through once
    here, so that its faults show before any work starts. `limit` keeps to the first rows. Standard input is copied
    to a temporary file, unless `live` asks for each row as it arrives; such a table has no count, and can be
    written only as JSON or JSONL.
    """
    options = options or ReadOptions()
    check_limit(limit)
    if not isinstance(source, str | os.PathLike):
        from sayso.tables.read_arrow import read_frame

        refuse_options(options, "a table in memory")
        return read_frame(source, limit)
    if source == "-":
        refuse_options(options, _STDIN, "encoding")
        if live:
            stream = _BorrowedStream(
                sys.stdin.buffer, options.encoding or "utf-8", "surrogateescape", newline=""
            )
            return replace(read_live(stream, _STDIN, limit), files=(_STDIN_PATH,))
        return replace(_open_copy(sys.stdin.buffer, _STDIN, ".jsonl", options, limit), files=(_STDIN_PATH,))
    path = Path(source)
    if path == _STDIN_PATH:  # this may be a socket or a terminal, and on macOS cannot be read twice
        return replace(_open_copy(sys.stdin.buffer, _STDIN, "", options, limit), files=(path,))
    with reading(path.name):
        if path.is_dir():
            return open_documents(path, list_folder(path, path.resolve().name), options, limit)
        if path.is_fifo():  # such as a shell's <(...), which can be read only once
            with path.open("rb") as pipe:
                return _open_copy(pipe, str(path), path.suffix, options, limit)
        return _open_file(existing_file(path), path.name, options, limit)


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise TableError(f"The limit is {limit} rows.", "Give 1 or more.")


def open_documents(folder: Path, listing: Listing, options: ReadOptions, limit: int | None) -> Table:
    name = folder.resolve().name
    if not listing.of_documents:
        raise TableError(f"{name} is a folder of tables.", "Give one of them, or a folder of documents.")
    refuse_options(options, "documents", "encoding")
    files = {path.as_posix(): folder / path for path in listing.paths[:limit]}
    return replace(read_documents(files, name, options.encoding), path=folder).noting(*listing.notes)


def is_one_document(path: Path) -> bool:
    """A lone text file is a table, with a row for each line."""
    with path.open("rb") as stream:
        is_pdf = stream.read(5) == b"%PDF-"
    return is_pdf or (is_document(path.name) and KINDS.get(path.suffix.lower()) != "text")


class _BorrowedStream(io.TextIOWrapper):
    def close(self) -> None:
        """Leave the stream underneath open, as it belongs to the process."""


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TableError(
            f"Cannot read {name}: {describe_error(error)}.", "Check the file and try again."
        ) from None


def existing_file(path: Path) -> Path:
    if not path.is_file():
        cause = "is not a file" if path.exists() else "does not exist"
        raise TableError(f"{str(path)!r} {cause}.", "Give the path of a table or a document.")
    return path.absolute()


def refuse_options(options: ReadOptions, name: str, *allowed: str) -> None:
    for field in fields(options):
        if field.name not in allowed and getattr(options, field.name) != field.default:
            setting = with_option("{}", "header=False" if field.name == "header" else f"{field.name}=")
            raise TableError(joined(setting, f" does not apply to {name}."), "Leave it out.")


def binary_format(path: Path, name: str) -> Format | None:
    """The format if the file is Parquet or a workbook, whatever it is called."""
    with path.open("rb") as stream:
        head = stream.read(16)
    for magic, (kind, fix) in _REFUSED.items():
        if head.startswith(magic):
            raise TableError(f"{name} is {kind}.", fix)
    if not head:
        raise TableError(f"{name} is empty.", "Give a table with at least one row.")
    if head.startswith(b"PK\x03\x04"):
        return "xlsx"
    is_parquet = head.startswith(b"PAR1\x15") or FORMATS.get(path.suffix.lower()) == "parquet"
    return "parquet" if is_parquet else None


def _open_file(path: Path, name: str, options: ReadOptions, limit: int | None) -> Table:
    def stamp() -> tuple[int, int]:
        status = path.stat()
        return status.st_size, status.st_mtime_ns

    opened = stamp()
    table = _read(path, name, options, limit)

    def check_unchanged() -> None:
        if stamp() != opened:
            raise TableError(f"{name} changed while it was being read.", "Run again once it is complete.")

    def rows() -> Iterator[Row]:
        with reading(name):
            check_unchanged()
            yield from table.rows()
            check_unchanged()

    return replace(table, rows=rows, path=path)


def _read(path: Path, name: str, options: ReadOptions, limit: int | None) -> Table:
    if is_one_document(path):
        refuse_options(options, name, "encoding")
        return read_documents({name: path}, name, options.encoding)
    binary = binary_format(path, name)
    if binary == "parquet":
        from sayso.tables.read_arrow import read_parquet

        refuse_options(options, name)
        return read_parquet(path, name, limit)
    if binary == "xlsx":
        from sayso.tables.read_xlsx import read_xlsx
        from sayso.tables.workbook import open_workbook

        refuse_options(options, name, "sheet", "header", "header_row")
        return read_xlsx(open_workbook(path, name), options, limit)

    with path.open("rb") as raw:
        file = TextFile(path, name, options.encoding or detect_encoding(raw, limit and limit + _LOOK_AHEAD))
    with file.open() as stream:
        start = stream.read(4096).lstrip()
    if re.match(r"\ufffe|[^\r\n]*\0", start):  # UTF-16 that is too short or damaged to be recognised
        raise TableError(f"{name} is not a text file in an encoding that can be recognised.", ENCODING_FIX)
    if start.startswith("```"):
        raise TableError(f"{name} begins with a Markdown code fence.", "Delete the lines with ```.")
    if start.lower().startswith(("<!doctype", "<html", "<?xml", "<table")):
        raise TableError(f"{name} is HTML or XML.", "Open it in a spreadsheet and save it as CSV or .xlsx.")
    named = FORMATS.get(path.suffix.lower())
    looks_json = named is None and "".join(start.split()).startswith(('{"', '[{"'))
    if named in ("json", "jsonl") or looks_json:
        refuse_options(options, name, "encoding")
        table = read_json(file, limit)
    else:
        refuse_options(options, name, "header", "header_row", "delimiter", "encoding", "quotes")
        table = read_csv(file, options, limit, tabs=named == "tsv")
    if file.encoding == "cp1252" and options.encoding is None:
        return table.noting(assumed(f"Read {name} as Windows-1252, since it is not UTF-8.", "encoding="))
    return table


def _open_copy(stream: IO[bytes], name: str, suffix: str, options: ReadOptions, limit: int | None) -> Table:
    """Spools a stream to a temporary file, which lasts as long as the table."""
    with ExitStack() as stack:
        try:
            path = stack.enter_context(scratch_folder()) / f"input{suffix}"
            with path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        except OSError as error:
            cause = f"Cannot copy {name} to the temporary folder: {describe_error(error)}."
            raise TableError(cause, "Free space, or set TMPDIR.") from None
        table = _open_file(path, name, options, limit)
        weakref.finalize(table.rows, stack.pop_all().close)

    def rows() -> Iterator[Row]:  # an unfinished iterator holds `table`, and so the copy
        yield from table.rows()

    return replace(table, rows=rows, path=None)
