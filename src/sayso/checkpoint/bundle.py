"""A bundle's folder, as a checkpoint. Only reading its manifest needs pydantic, which is slow to import."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.checkpoint.folder import FolderCheckpoint
from sayso.errors import SaysoError

if TYPE_CHECKING:
    from sayso.checkpoint.manifest import Manifest

BUNDLE = "bundle.json"
BINARY = (".bin", ".onnx", ".mlmodel")
"""Weights and graphs. A bundle's other files may be rewritten on their way, by git or Xcode."""
_REPAIR = "Restore the folder, or export again."


@dataclass(frozen=True, kw_only=True)
class Bundle(FolderCheckpoint):
    """It has its source's fingerprint, so that what was fitted on the source runs on it."""

    manifest: Manifest

    @property
    def weight_files(self) -> list[Path]:
        return [self.folder / name for name in self.manifest.files if name.endswith(".bin")]

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    @property
    def digest(self) -> str | None:
        return self.manifest.source_digest

    @property
    def verified_files(self) -> list[str]:
        return [name for name in self.manifest.files if name.endswith(BINARY)]

    @property
    def expected_digests(self) -> Mapping[str, str]:
        return self.manifest.digests

    @property
    def repair(self) -> str:
        return _REPAIR


def read_bundle(folder: Path) -> Bundle:
    manifest = read_manifest(folder)
    for name, size in manifest.files.items():
        if not os.path.isfile(folder / name):  # noqa: PTH113 - Path's own raises on an overlong name
            raise damaged(folder, f"{name} is missing")
        if name.endswith(BINARY) and (found := (folder / name).stat().st_size) != size:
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
    return SaysoError(f"The bundle in {folder} is damaged ({cause}).", _REPAIR)
