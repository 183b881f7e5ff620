"""Parquet files and folders, which DuckDB queries in place."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sayso.sql.duckdb.database import DuckDbFile
from sayso.sql.files import files_version
from sayso.sql.standard.database import clock_version
from sayso.tables.listing import list_folder
from sayso.tables.reader import reading
from sayso.tables.table import FORMATS, TableError

# What tells one part of a table from the next: a number, a date, or a writer's random id.
_PART = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|[0-9a-f]{16,}|[0-9]+", re.IGNORECASE)
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@dataclass(frozen=True)
class ParquetFiles(DuckDbFile):
    """A file is one table. In a folder, files and subfolders are a table for each name, less its numbers, so
    `sales_2023.parquet` and `sales_2024.parquet` are one if they have the same columns. The worker decides that."""

    def address(self) -> dict[str, Any]:
        if not self.path.is_dir():
            parts = [_part(self.path.stem, self.path.parent, [Path(self.path.name)])]
            return {"parquet": [parts[0] | {"joint_name": parts[0]["name"]}]}
        found: dict[str, list[Path]] = {}
        for file in self._files():
            top = file.parts[0] if file.parts[1:] else file.stem
            found.setdefault(self.path.stem if "=" in top and file.parts[1:] else top, []).append(file)
        parts = [_part(name, self.path, files) for name, files in found.items()]
        if len({part["family"] for part in parts}) == 1:
            parts = [part | {"joint_name": self.path.stem} if _is_generic(part) else part for part in parts]
        return {"parquet": parts}

    def version(self) -> Hashable | None:
        return clock_version(2) if self.path.is_dir() else super().version()

    def data_version(self) -> Hashable | None:
        if not self.path.is_dir():
            return super().version()
        names = tuple(str(self.path / file) for file in self._files())
        return (version := files_version(names)) and (names, version)

    def _files(self) -> list[Path]:
        with reading(self.name):
            for pattern, kind in _LOGS.items():
                if any(self.path.glob(pattern)) or any(self.path.glob(f"*/{pattern}")):
                    raise TableError(
                        f"{self.name} holds a table of {kind}, whose files include deleted rows.",
                        "Export it as plain Parquet.",
                    )
            return list_folder(self.path, self.name).paths


def _part(name: str, folder: Path, files: list[Path]) -> dict[str, Any]:
    name = re.sub(r"\.(snappy|gz|gzip|zstd|zst|lz4|brotli)$", "", name)
    is_generic = name.lower().startswith(("part-", "part.", "part_"))
    return {
        "name": name,
        "family": "#" if is_generic else _PART.sub("#", name.lower()),
        "joint_name": "part" if is_generic else _PART.split(name)[0].rstrip("-_. "),
        "files": [str(folder / file) for file in files],
        "is_partitioned": "=" in str(files[0].parent),
    }


def _is_generic(part: dict[str, Any]) -> bool:
    return part["joint_name"].lower() in ("", "part", "data")


def is_parquet(path: Path) -> bool:
    """A file that is named so, or a folder whose tables all are."""
    try:
        files = list_folder(path, path.name).paths if path.is_dir() else [path]
    except (TableError, OSError):
        return False
    return all(FORMATS.get(file.suffix.lower()) == "parquet" for file in files)
