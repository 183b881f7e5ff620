"""Databases that are files.

This process never opens one itself: on POSIX, closing any descriptor of a file drops the locks that the user's own
connections hold on it. Only SQLite knows to avoid that.
"""

import os
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from sayso.sql.interface import Database

_CLOCK_TICK_NS = 20_000_000


@dataclass(frozen=True)
class DatabaseFile(Database, os.PathLike[str]):
    """It serves wherever its path does."""

    log_suffix: ClassVar[str]  # of its write-ahead log

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    def version(self) -> Hashable | None:
        return files_version([str(self.path), f"{self.path}{self.log_suffix}"])


def files_version(names: Iterable[str]) -> tuple[int, ...] | None:
    """A value that differs after any write. None while a write is too recent for the clock to tell."""
    marks: list[int] = []
    for name in names:
        try:
            status = os.stat(name)  # noqa: PTH116 (runs on every check)
        except OSError:
            continue
        if status.st_size:  # readers make and touch empty logs
            tick = _CLOCK_TICK_NS if status.st_mtime_ns % 10**9 else 2 * 10**9  # some disks keep only seconds
            if abs(time.time_ns() - status.st_mtime_ns) < tick:
                return None
            marks += (status.st_ino, status.st_size, status.st_mtime_ns)
    return tuple(marks)
