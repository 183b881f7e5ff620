"""Which of a folder's files are its rows: its tables, or its documents."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sayso.messages import quantity, show_all
from sayso.tables.documents.document import KINDS, is_document
from sayso.tables.table import FORMATS, TableError

_ABOUT_DATA = ("readme", "license", "licence", "source", "notes", "changelog")


class Listing(NamedTuple):
    paths: list[Path]  # within the folder, in order
    of_documents: bool
    notes: tuple[str, ...]


def list_folder(folder: Path, name: str) -> Listing:
    """At any depth. It is a folder of documents if they outnumber its tables."""
    found = sorted(path.relative_to(folder) for path in _files(folder, frozenset()))
    # Spark and others keep what is not data under names that begin with an underscore.
    data = [path for path in found if not any(part.startswith("_") for part in path.parts)]
    tables = [path for path in data if path.suffix.lower() in FORMATS]
    rivals = sum(path.suffix.lower() in KINDS and path.stem.lower() not in _ABOUT_DATA for path in data)
    if of_documents := not tables or rivals > len(tables):
        data, paths = found, [path for path in found if is_document(path.name)]
    else:
        paths = tables
    if not paths:
        raise TableError(
            f"The folder {name} holds no CSV, JSONL, Parquet or XLSX file, and no PDF, .docx, .eml, HTML or .txt.",
            "Choose another.",
        )
    others = sorted(map(str, {*data} - {*paths}))
    note = f"Skipped {quantity(len(others), 'file')} in {name}: {show_all(others, 3)}."
    return Listing(paths, of_documents, (note,) if others else ())


def _files(folder: Path, above: frozenset[str]) -> Iterator[Path]:
    """But for hidden files, Word's lock files, the pictures of a saved page, and a link back up."""
    if (real := os.path.realpath(folder)) in above:
        return
    names = {path.name for path in folder.iterdir()}
    for name in names:
        page = name.removesuffix("_files")
        of_a_page = page != name and not names.isdisjoint((f"{page}.html", f"{page}.htm"))
        if not name.startswith((".", "~$")) and not of_a_page:
            yield from _files(folder / name, above | {real}) if (folder / name).is_dir() else [folder / name]
