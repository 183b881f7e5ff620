"""Reads a folder of files as one table, and writes one back as a folder of the same files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from sayso.messages import quantity, show_all
from sayso.tables.atomic import scratch_folder, write_error
from sayso.tables.reader import open_table, reading
from sayso.tables.table import FORMATS, Column, ReadOptions, Row, Table, TableError
from sayso.tables.writer import check_names, check_output, write_table

Parts = dict[Path, Table]  # by their place within the folder, in order


def open_folder(folder: Path, options: ReadOptions, limit: int | None) -> tuple[Table, Parts]:
    """Every table at any depth, in order of name. Names that begin with . or _ are not data."""
    name = folder.resolve().name
    with reading(name):
        found = sorted(path.relative_to(folder) for path in _files(folder))
    paths = [path for path in found if path.suffix.lower() in FORMATS]
    if not paths:
        raise TableError(f"The folder {name} holds no CSV, JSONL, Parquet or XLSX file.", "Choose another.")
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
            yield Row(number, row.cells, row.origin)

    notes = [note for part in parts.values() for note in part.notes]
    if others := [str(path) for path in found if path.suffix.lower() not in FORMATS]:
        notes.append(f"Skipped {quantity(len(others), 'file')} in {name}: {show_all(others, 3)}.")
    whole = replace(first, name=name, rows=rows, count=count, notes=tuple(notes), unit="row", path=folder)
    if any(part.arrow_schema != first.arrow_schema for part in parts.values()):
        whole = replace(whole, arrow_schema=None)  # the types are then found from the values
    if any(part.delimiter is None for part in parts.values()):
        whole = replace(whole, delimiter=None)
    return whole, parts


def _files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if not path.name.startswith((".", "_")):
            yield from _files(path) if path.is_dir() else [path]


def check_outside(output: Path, folder: Path) -> None:
    if output.resolve().is_relative_to(folder.resolve()):
        raise TableError(f"{output} is within the input's folder.", "Choose a place outside it.")


def check_folder(output: Path, parts: Parts, added: Sequence[Column], overwrite: bool, safe: bool) -> None:
    """Raise now what `write_folder` would raise later."""
    try:
        if output.exists() and not output.is_dir():
            raise TableError(f"{output} is not a folder.", "Choose another name for the output.")
        if not overwrite and output.exists() and any(output.iterdir()):
            raise TableError(f"{output} already holds files.", "Pass --overwrite, or choose another name.")
        with scratch_folder(output.resolve()) as scratch:
            for path, part in parts.items():
                if part.path is not None and (output / path).exists() and (output / path).samefile(part.path):
                    raise TableError(f"{output / path} is the input.", "Choose another name for the output.")
                check_names(part.columns, added, str(path))
                check_output(scratch / path.name, part, added, safe=safe)
    except OSError as error:
        raise write_error(str(output), error) from None


def write_folder(
    output: Path,
    parts: Parts,
    added: Sequence[Column],
    rows: Iterable[tuple[Row, Sequence[Any]]],
    overwrite: bool,
    safe: bool,
) -> None:
    """A new folder appears whole. In one that exists, files of the same names are replaced, and others stay."""
    target, rows = output.resolve(), iter(rows)
    try:
        with scratch_folder(target) as scratch:
            draft = scratch / "draft"
            for path, part in parts.items():
                (draft / path).parent.mkdir(parents=True, exist_ok=True)
                write_table(draft / path, part, added, islice(rows, part.count), safe=safe)
            next(rows, None)  # lets the reader check that the last file did not change
            if not (overwrite and target.exists()):
                draft.rename(target)  # which fails if the folder has gained a file
                return
            for path in parts:
                (target / path).parent.mkdir(parents=True, exist_ok=True)
                (draft / path).replace(target / path)
    except OSError as error:
        raise write_error(str(output), error) from None
