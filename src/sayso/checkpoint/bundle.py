"""A bundle's folder, as a checkpoint. Only reading its manifest needs pydantic, which is slow to import."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sayso.checkpoint.source import Checkpoint
from sayso.errors import SaysoError

if TYPE_CHECKING:
    from sayso.checkpoint.manifest import Manifest

Format = Literal["onnx", "coreml"]


@dataclass(frozen=True, kw_only=True)
class Bundle(Checkpoint):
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
        from sayso.checkpoint.manifest import read_manifest

        now, apart = read_manifest(self.folder), {"source", "device", "buckets", "files", "check"}
        if bucket not in now.buckets or now.model_dump(exclude=apart) != self.manifest.model_dump(
            exclude=apart
        ):
            raise SaysoError(f"{self.name} has been replaced since it was loaded.", "Load it again.")


def damaged(folder: Path, cause: object) -> SaysoError:
    cause = " ".join(str(cause).split())[:300]
    return SaysoError(f"The bundle in {folder} is damaged ({cause}).", "Restore the folder, or export again.")
