"""Keeps what a runtime builds from a checkpoint on disk, so that the next process starts sooner.

Nothing here is ever needed: an entry that is missing, damaged or cannot be written is built again.
"""

from __future__ import annotations

import hashlib
import mmap
import shutil
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from sayso import storage
from sayso.checkpoint.cache import cache_folder, entry_name, evict_others
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.inventory import note_build

MIN_WEIGHT_BYTES = 50_000_000
"""A smaller model is quick to build anyway."""
MAX_BUILDS = 3
"""The least recently used goes first."""
MIN_FREE_BYTES = 1 << 30
"""So much of the disk is left for others."""

_SHARED_CODE = (
    "backends/token_tables.py",
    "checkpoint/adapter.py",
    "checkpoint/decoder.py",
    "checkpoint/gguf/tensors.py",
    "checkpoint/lora.py",
    "checkpoint/lora_config.py",
    "checkpoint/rope.py",
    "checkpoint/tensors.py",
)

Bytes = NDArray[np.uint8]


def code_digest(*folders: Path) -> str:
    """Stands for the code that makes a build. Take it on import: a process may outlive an upgrade."""
    files = [Path(__file__).parents[1] / name for name in _SHARED_CODE]
    files += sorted(file for folder in folders for file in folder.glob("*.py"))
    return xxh3_64(b"".join(map(Path.read_bytes, files))).hexdigest()


@dataclass(frozen=True)
class BuildCache:
    """One build: a private folder of entries, each in a file called NAME.CHECKSUM."""

    folder: Path | None = None  # without one, nothing is kept
    verify_checkpoint: Callable[[], None] = field(default=lambda: None)
    """Call it before building from the checkpoint, so that a damaged one is never kept. It reads the files once."""

    @classmethod
    def of(cls, checkpoint: Checkpoint, recipe: object) -> BuildCache:
        """`recipe` is all that the build depends on, besides the checkpoint."""
        weights = [(path.resolve(), path.stat()) for path in checkpoint.weight_files]
        size = sum(stat.st_size for _, stat in weights)
        if size < MIN_WEIGHT_BYTES or not (builds := cache_folder("builds")):
            return cls()
        versions = [(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in weights]
        name = entry_name((versions, checkpoint.config, recipe))
        try:
            (folder := builds / name).mkdir(0o700, exist_ok=True)
        except OSError:  # the cache is read-only, and lacks this build
            return cls()
        with suppress(OSError):  # another process is evicting too, or the builds can only be read
            note_build(folder, checkpoint)
            evict_others(folder, MAX_BUILDS)
        return cls(folder, cache(partial(checkpoint.verify, afresh=True)))

    def load(self, name: str, size: int, build: Callable[[], Iterable[Bytes]]) -> Bytes:
        """The entry, or else the `size` bytes that `build` yields: on disk if they can be, and else in memory."""
        if (entry := self.read(name)) is None:
            self.write(name, size, build())
            entry = self.read(name)
        if entry is not None and len(entry) == size:
            return entry
        memory = np.frombuffer(mmap.mmap(-1, size), np.uint8)  # aligned, as a file's map is
        start = 0
        for chunk in build():
            memory[start : start + len(chunk)] = chunk
            start += len(chunk)
        return memory

    def read(self, name: str) -> Bytes | None:
        """The entry, mapped, so that processes which run the same model share it."""
        for path in self.folder.glob(f"{name}.*") if self.folder else ():
            with suppress(OSError, ValueError), path.open("rb") as file:
                # The checksum reads the file and not the map, so that unused rows never take memory.
                if f".{hashlib.file_digest(file, xxh3_64).hexdigest()}" == path.suffix:
                    return np.asarray(np.memmap(file, np.uint8, "c"))
        return None

    def write(self, name: str, size: int, chunks: Iterable[Bytes]) -> None:
        """Saves an entry of `size` bytes, if there is room for it."""
        # A build that was evicted stays gone: what would make its folder again does not make it private.
        if self.folder is None or not self.folder.is_dir():
            return
        with suppress(OSError), storage.scratch_folder(self.folder / name) as scratch:
            if shutil.disk_usage(scratch).free < size + MIN_FREE_BYTES:
                return
            checksum = xxh3_64()
            with (scratch / name).open("wb") as file:
                for chunk in chunks:
                    checksum.update(chunk.data)
                    file.write(chunk.data)
            # There is no fsync: if the power fails, the checksum shows it.
            (scratch / name).replace(self.folder / f"{name}.{checksum.hexdigest()}")


def release(entry: Bytes) -> None:
    """Lets go of the memory that reading a mapped entry took. It is read from its file again when it is needed."""
    if isinstance(entry.base, np.memmap) and sys.platform != "win32":
        entry.base._mmap.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]
