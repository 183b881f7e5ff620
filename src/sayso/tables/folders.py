"""Reads a folder of files as one table, and writes one back as a folder of the same files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from pathlib import Path

from sayso.messages import show_all
from sayso.storage import (
    atomic_folder,
    check_file_destination,
    exists_error,
    is_empty_folder,
    scratch_folder,
    writing,
)
from sayso.tables.listing import list_folder
from sayso.tables.reader import check_limit, open_documents, open_table, reading
from sayso.tables.table import Column, ReadOptions, Row, Rows, Table, TableError, table_errors
from sayso.tables.writer import check_names, check_output, write_table

Parts = dict[Path, Table]  # by their place within the folder, in order


def open_folder(folder: Path, options: ReadOptions, limit: int | None) -> tuple[Table, Parts]:
    """Its tables end to end, and each of them. A folder of documents is one table, with no parts."""
    name = folder.resolve().name
    check_limit(limit)
    with reading(name):
        listing = list_folder(folder, name)
    if listing.of_documents:
        return open_documents(folder, listing, options, limit), {}
    paths = listing.paths
    parts: Parts = {}
    count = 0
    for path in paths:
        if limit is None or count < limit or not parts:
            parts[path] = open_table(folder / path, options, limit=None if limit is None else limit - count)
            count += parts[path].count or 0
    first = parts[paths[0]]
    for path, part in parts.items():
        if part.columns != first.columns:
            raise TableError(
                f"{path} has the columns {show_all(part.columns)}, and {paths[0]} has {show_all(first.columns)}.",
                "Give a folder whose files have the same columns.",
            )

    def rows() -> Iterator[Row]:
        for number, row in enumerate(chain.from_iterable(part.rows() for part in parts.values()), 1):
            yield replace(row, number=number)

    notes = [note for part in parts.values() for note in part.notes]
    whole = replace(
        first,
        name=name,
        rows=rows,
        count=count,
        notes=(*notes, *listing.notes),
        unit="row",
        asides={},
        path=folder,
        files=tuple(folder / path for path in paths),
        hidden=frozenset().union(*(part.hidden for part in parts.values())),
    )
    if any(part.arrow_schema != first.arrow_schema for part in parts.values()):
        whole = replace(whole, arrow_schema=None)  # the types are then found from the values
    if any(part.delimiter is None for part in parts.values()):
        whole = replace(whole, delimiter=None)
    return whole, parts


def _check_free(output: Path, overwrite: bool) -> None:
    if not output.exists():
        check_file_destination(output, overwrite=False)  # which checks the folder above it
    elif not output.is_dir():
        raise TableError(f"{output} is not a folder.", "Choose another name for the output.")
    elif not overwrite and not is_empty_folder(output):
        raise exists_error(f"{output} already holds files.")


@table_errors()
def check_folder(output: Path, parts: Parts, added: Sequence[Column], overwrite: bool, safe: bool) -> None:
    """Raise now what `write_folder` would raise later."""
    with writing(output):
        _check_free(output, overwrite)
        with scratch_folder(output / output.name if output.is_dir() else output) as scratch:
            for path, part in parts.items():
                if (output / path).exists():
                    check_file_destination(output / path, inputs=part.inputs, overwrite=True)
                check_names(part.columns, added, str(path))
                check_output(scratch / path.name, part, added, safe=safe)


@table_errors()
def write_folder(
    output: Path, parts: Parts, added: Sequence[Column], rows: Rows, overwrite: bool, safe: bool
) -> None:
    """A new folder appears whole. In one that exists, files of the same names are replaced, and others stay."""
    by_row = (list(same) for _, same in groupby(rows, lambda pair: pair[0].number))  # a row may be repeated
    place, first = next(iter(parts.items()))
    source = [path.parents[len(place.parts) - 1] for path in first.inputs]  # the input's folder
    with atomic_folder(output, inputs=source) as draft:
        for path, part in parts.items():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            write_table(draft / path, part, added, chain.from_iterable(islice(by_row, part.count)), safe=safe)
        next(by_row, None)  # lets the reader check that the last file did not change
        _check_free(output, overwrite)
