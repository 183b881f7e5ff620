"""Documents as a table, with a row for each file."""

import json
import os
import posixpath
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from sayso.messages import Wording, joined, quantity, show_all, worded_for
from sayso.storage import scratch_folder, writing
from sayso.tables.documents.worker import DocumentReader
from sayso.tables.table import Row, Table, TableError, table_errors

_MOST_NOTES = 10


@table_errors()
def read_documents(files: Mapping[str, Path], name: str, encoding: str | None) -> Table:
    """`files` are by their names, with any subfolders. Each is read once, and its text waits in a scratch file."""
    columns = ("file", "folder", "text") if any("/" in file for file in files) else ("file", "text")
    notes, failed = list[str](), list[str]()
    with ExitStack() as stack, writing("the documents' text in the temporary folder"):
        spool = stack.enter_context(scratch_folder()) / "documents.jsonl"
        with DocumentReader(encoding) as reader, spool.open("w", encoding="ascii") as lines:
            for file, path in files.items():
                file = os.fsencode(file).decode(errors="backslashreplace")
                try:
                    document, failure = reader.read(path, file), None
                    notes += document.notes
                except TableError as error:
                    document, failure = None, joined(error.cause, " ", error.fix)
                    failed.append(file)
                known = {"file": file, "folder": posixpath.dirname(file), "text": document and document.text}
                cells = [known[column] for column in columns]
                print(json.dumps([cells, failure and [failure, worded_for(failure, "command")]]), file=lines)

        def spooled() -> Iterator[Row]:
            with spool.open(encoding="ascii") as lines:
                for number, (cells, failure) in enumerate(map(json.loads, lines), 1):
                    yield Row(number, tuple(cells), error=failure and Wording(*failure))

        weakref.finalize(spooled, stack.pop_all().close)

    def rows() -> Iterator[Row]:  # an unfinished iterator holds `spooled`, and so the scratch file
        yield from spooled()

    if len(failed) == len(files):
        first = next(rows()).error or ""
        raise TableError(joined(f"No file of {name} can be read. " if len(files) > 1 else "", first))
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"There are {quantity(len(notes) - _MOST_NOTES, 'more note')} like these."]
    if failed:
        notes.append(f"Could not read {quantity(len(failed), 'file')} in {name}: {show_all(failed, 3)}.")
    return Table(
        name, columns, rows, len(files), tuple(notes), files=tuple(files.values()), of_documents=True
    )
