"""Keeps a model's compiled graphs on disk, so that the next process starts sooner.

Nothing here is ever needed: an entry that is missing, damaged or cannot be written is built again.
"""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
import tempfile
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sayso.backends.openvino.library import ov
from sayso.checkpoint import decoder
from sayso.checkpoint.source import Checkpoint

SMALLEST = 50_000_000
"""Bytes of weights, below which building is quick anyway."""
KEPT = 3
"""Builds. The one that was used longest ago goes first."""
SPARE = 1 << 30
"""Bytes of the disk that are left free for others."""

_PARTIAL = ".partial"
_ABANDONED = 600  # seconds, after which a write that never ended is taken to have been killed
_SOURCES = [*sorted(Path(__file__).parent.glob("openvino/*.py")), Path(decoder.__file__)]
# Read as it is imported: a process that outlives an upgrade still builds with the old code.
_CODE = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()


@dataclass(frozen=True)
class BuildCache:
    folder: Path

    @classmethod
    def of(cls, checkpoint: Checkpoint, precision: str) -> BuildCache | None:
        setting = os.environ.get("SAYSO_CACHE")
        weights = [(path.resolve(), path.stat()) for path in checkpoint.weight_files]
        if (
            setting == "off"
            or precision not in ("w8a8", "int8")
            or sum(s.st_size for _, s in weights) < SMALLEST
        ):
            return None
        core = ov.Core()
        built_from = (
            [(str(path), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in weights],
            checkpoint.config,
            precision,
            _CODE,
            ov.__version__,
            platform.platform(),
            [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")],
            _instruction_sets(),
        )
        name = hashlib.sha256(repr(built_from).encode()).hexdigest()[:32]
        try:
            home = Path(setting or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "sayso")).expanduser()
            folder = home.absolute() / "builds" / name
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except (OSError, RuntimeError):  # no home folder, or a read-only one
            return None
        with suppress(OSError):  # another process is tidying too, or the builds can only be read
            _tidy(folder)
        return cls(folder)

    def read(self, name: str) -> NDArray[np.uint8] | None:
        """Mapped, so that processes which run the same model share it."""
        try:
            saved = np.memmap(self.folder / name, np.uint8, "c")
        except (OSError, ValueError):
            return None
        return saved[:-4] if _checksum(saved[:-4].data) == saved[-4:].tobytes() else None

    def write(self, name: str, graph: memoryview) -> None:
        with suppress(OSError), tempfile.TemporaryDirectory(_PARTIAL, dir=self.folder) as scratch:
            if shutil.disk_usage(scratch).free < graph.nbytes + SPARE:
                return
            with Path(scratch, name).open("wb") as file:
                file.writelines([graph, _checksum(graph)])
            Path(scratch, name).replace(self.folder / name)


def _tidy(used: Path) -> None:
    """Mark a build as used, and remove the older ones and whatever killed writes left."""
    os.utime(used)
    others = [path for path in used.parent.glob("[0-9a-f]" * len(used.name)) if path != used]
    for old in sorted(others, key=lambda path: -path.stat().st_mtime)[KEPT - 1 :]:
        shutil.rmtree(old, ignore_errors=True)
    for partial in used.glob(f"*{_PARTIAL}"):
        if time.time() - partial.stat().st_mtime > _ABANDONED:
            shutil.rmtree(partial, ignore_errors=True)


def _checksum(data: memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def _instruction_sets() -> list[str]:
    """Virtual machines give different CPUs one name, and may share a home folder."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line.split() for line in lines if line.startswith(("flags", "Features"))), [])
    return []
