"""Parquet files and folders, which DuckDB queries in place."""

import itertools
import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sayso.sql.duckdb.database import DuckDbFile
from sayso.sql.files import files_version
from sayso.sql.standard.database import clock_version
from sayso.tables.listing import Listing, list_folder
from sayso.tables.reader import reading
from sayso.tables.table import FORMATS, TableError

_NUMBER = re.compile(r"[0-9]+")
_LETTERLESS = re.compile(r"[\W\d_]*")
# What Spark, Dask, Arrow and the like call the files of one table.
_PART = re.compile(
    r"(part|data|chunk)[-._]?[0-9].*|data|.*([0-9a-f]{8}-[0-9a-f]{4}-|[0-9a-f]{20}).*", re.IGNORECASE
)
_CODEC = re.compile(r"\.(snappy|gz|gzip|zstd|zst|lz4|brotli)$")
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@dataclass(frozen=True)
class ParquetFiles(DuckDbFile):
    """A file is a table, and so is a folder of partitions or of numbered parts.

    Pieces of one family are one table if their columns agree, which the worker decides: `sales_2023.parquet` with
    `sales_2024.parquet`, or `sales/jan.parquet` with `sales/feb.parquet`. A column `file` keeps those names.
    """

    def address(self) -> dict[str, Any]:
        if not self.path.is_dir():
            name = _CODEC.sub("", self.path.stem)
            return {"parquet": [_piece(name, name, name, self.path.parent, [Path(self.path.name)])]}
        listing, found = self._listing(), dict[tuple[tuple[str, ...], bool], list[Path]]()
        for file in listing.paths:
            found.setdefault(_table_of(file), []).append(file)
        uses, pieces = Counter(names[-1:] for names, _ in found), []
        for (names, is_folder), files in found.items():
            name = "_".join(names if uses[names[-1:]] > 1 else names[-1:]) or self.path.stem
            if is_folder or len(names) < 2:
                family, joint = _NUMBER.sub("#", "/".join(names)), _NUMBER.split(name)[0].rstrip("-_. ")
            else:
                family, joint = "/".join([*names[:-1], ""]), names[-2]
            pieces.append(_piece(name, family, joint or self.path.stem, self.path, files))
        return {"parquet": pieces, "notices": listing.notes}

    def version(self) -> Hashable | None:
        return clock_version(2) if self.path.is_dir() else super().version()

    def data_version(self) -> Hashable | None:
        if not self.path.is_dir():
            return super().version()
        names = tuple(str(self.path / file) for file in self._listing().paths)
        return (version := files_version(names)) and (names, version)

    def _listing(self) -> Listing:
        with reading(self.name):
            for pattern, kind in _LOGS.items():
                if any(self.path.glob(pattern)) or any(self.path.glob(f"*/{pattern}")):
                    raise TableError(
                        f"{self.name} holds a table of {kind}, whose files include deleted rows.",
                        "Export it as plain Parquet.",
                    )
            return list_folder(self.path, self.name)


def _table_of(file: Path) -> tuple[tuple[str, ...], bool]:
    """The names on its path that can be a table's, and whether the last of them is a folder's."""
    *folders, stem = *file.parts[:-1], _CODEC.sub("", file.stem)
    named = tuple(
        itertools.takewhile(lambda name: "=" not in name and not _LETTERLESS.fullmatch(name), folders)
    )
    is_part = len(named) < len(folders) or bool(_PART.fullmatch(stem) or _LETTERLESS.fullmatch(stem))
    return (named, True) if is_part else ((*named, stem), False)


def _piece(name: str, family: str, joint_name: str, folder: Path, files: list[Path]) -> dict[str, Any]:
    is_partitioned = "=" in str(files[0].parent)
    is_dated = any(map(_LETTERLESS.fullmatch, (*files[0].parts[:-1], files[0].stem)))  # 2024/01.parquet
    return {
        "name": name,
        "family": family.lower(),
        "joint_name": joint_name,
        "folder": str(folder),
        "files": [str(folder / file) for file in files],
        "is_partitioned": is_partitioned,
        "shows_file": is_dated and len(files) > 1 and not is_partitioned,
    }


def is_parquet(path: Path) -> bool:
    """A file that is named so, or a folder whose tables all are."""
    try:
        files = list_folder(path, path.name).paths if path.is_dir() else [path]
    except (TableError, OSError):
        return False
    return all(FORMATS.get(file.suffix.lower()) == "parquet" for file in files)
