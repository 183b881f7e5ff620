"""A bundle's folder, as a checkpoint. Only reading its manifest needs pydantic, which is slow to import."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.checkpoint.folder import FolderCheckpoint
from sayso.errors import SaysoError

if TYPE_CHECKING:
    from sayso.checkpoint.manifest import Manifest

BUNDLE = "bundle.json"


@dataclass(frozen=True, kw_only=True)
class Bundle(FolderCheckpoint):
    """It has its source's fingerprint, so that what was fitted on the source runs on it."""

    manifest: Manifest

    @property
    def weight_files(self) -> list[Path]:
        return [self.folder / name for name in self.manifest.files if name.endswith(".bin")]

    @cached_property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    def check_unchanged(self, bucket: int) -> None:
        """Buckets load on demand, and by then another export may have taken the folder."""
        now, own = read_manifest(self.folder), self.manifest
        free = {"source", "device", "buckets", "files", "check"}
        if bucket not in now.buckets or now.model_dump(exclude=free) != own.model_dump(exclude=free):
            raise SaysoError(f"{self.name} has been replaced since it was loaded.", "Load it again.")


def read_bundle(folder: Path) -> Bundle:
    manifest = read_manifest(folder)
    for name, size in manifest.files.items():
        if not os.path.isfile(folder / name):  # noqa: PTH113 - Path's own raises on an overlong name
            raise damaged(folder, f"{name} is missing")
        # Text files and the package's own may be rewritten on their way, by git or Xcode.
        if name.endswith((".bin", ".onnx")) and (found := (folder / name).stat().st_size) != size:
            raise damaged(folder, f"{name} has {found:,} bytes, not {size:,}")
    return Bundle(str(folder.resolve()), folder.resolve(), manifest=manifest)


def read_manifest(folder: Path) -> Manifest:
    from sayso.checkpoint.manifest import parse_manifest

    try:
        return parse_manifest((folder / BUNDLE).read_bytes(), folder)
    except (OSError, ValueError, RecursionError) as error:
        raise damaged(folder, f"{BUNDLE}: {error}") from None


def damaged(folder: Path, cause: object) -> SaysoError:
    cause = " ".join(str(cause).split())[:300]
    return SaysoError(f"The bundle in {folder} is damaged ({cause}).", "Restore the folder, or export again.")
