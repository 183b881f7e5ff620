"""Keeps arrays on disk by a key, privately and within bounds.

Nothing here is ever needed: an entry that is missing, damaged or cannot be written is read by the model again.
"""

import os
import shutil
import time
from contextlib import suppress
from functools import partial
from typing import Any

import safetensors.numpy
from xxhash import xxh3_64_digest

from sayso.backends.build_cache import MIN_FREE_BYTES
from sayso.checkpoint.cache import cache_folder

MAX_BYTES, MAX_ENTRIES = 2 << 30, 50_000
"""The least recently used go first."""
MAX_SECONDS = 30 * 86_400
"""Hidden states tell much of their text, so those that nobody uses do not stay for ever."""

_SUFFIX = ".reading"
_ROUNDS = 20  # the cache is trimmed whenever one part in so many of it has been written


class ReadingCache:
    """A file for each entry, which begins with its checksum. Any number of processes can share the folder."""

    def __init__(self) -> None:
        self._folder = cache_folder("readings")
        self._written = 0.0  # since the last trim, as a share of the limits
        self._has_room = self._trim()

    def get(self, key: str) -> dict[str, Any] | None:
        if self._folder is not None:
            with suppress(OSError):
                stored = (path := self._folder / (key + _SUFFIX)).read_bytes()
                if stored[:8] == xxh3_64_digest(key.encode() + stored[8:]):
                    with suppress(OSError):  # the cache can only be read
                        os.utime(path)
                    return safetensors.numpy.load(stored[8:])
        return None

    def put(self, key: str, arrays: dict[str, Any]) -> None:
        if self._folder is None or not self._has_room:
            return
        data, path = safetensors.numpy.save(arrays), self._folder / (key + _SUFFIX)
        # There is no rename and no fsync: the checksum shows a file that a kill or a power cut left short.
        with suppress(OSError), open(path, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(xxh3_64_digest(key.encode() + data) + data)
        self._written += max(len(data) / MAX_BYTES, 1 / MAX_ENTRIES)
        if self._written * _ROUNDS >= 1:
            self._written, self._has_room = 0.0, self._trim()

    def _trim(self) -> bool:
        """Makes room for the next round of entries. Returns whether the disk has it."""
        if self._folder is None:
            return False
        entries, size, share = [], 0, 1 - 1 / _ROUNDS
        for path in self._folder.glob(f"*{_SUFFIX}"):
            with suppress(OSError):  # another process is trimming too
                entries.append((path.stat(), path))
        for count, (stat, path) in enumerate(sorted(entries, key=lambda entry: -entry[0].st_mtime), 1):
            size += stat.st_size
            if (
                size > share * MAX_BYTES
                or count > share * MAX_ENTRIES
                or time.time() - stat.st_mtime > MAX_SECONDS
            ):
                with suppress(OSError):
                    path.unlink()
        with suppress(OSError):
            return shutil.disk_usage(self._folder).free > MIN_FREE_BYTES + MAX_BYTES // _ROUNDS
        return False
