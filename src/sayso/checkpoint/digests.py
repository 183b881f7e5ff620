"""The SHA-256 of whole files. A large file's is remembered, so that it is read once and not at every load."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from sayso.checkpoint.cache import cache_folder, entries, entry_name
from sayso.errors import SaysoError
from sayso.messages import describe_error

MIN_REMEMBERED_BYTES = 8_000_000
"""A smaller file is quick to read again."""
_MOST_REMEMBERED = 1000

_remembered: dict[str, str] = {}  # by a file's version


def file_digest(path: Path, *, afresh: bool = False) -> str:
    """`afresh` reads the file though it has not been written to, which shows what a failing disk did."""
    try:
        with path.open("rb") as file:
            stat = os.fstat(file.fileno())
            if stat.st_size < MIN_REMEMBERED_BYTES:
                return hashlib.file_digest(file, "sha256").hexdigest()
            # Unlike mtime, ctime cannot be set back.
            version = entry_name(
                (path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            )
            if afresh or not (digest := _remembered.get(version) or _recall(version)):
                _remember(version, digest := hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        raise SaysoError(
            f"Cannot read {path}: {describe_error(error)}.", "Restore or download the file again."
        ) from error
    _remembered[version] = digest
    return digest


def _recall(version: str) -> str | None:
    with suppress(OSError, ValueError):
        if folder := cache_folder("digests"):
            digest, _, checksum = (folder / version).read_text().partition(" ")
            return digest if checksum == _checksum(digest) else None
    return None


def _remember(version: str, digest: str) -> None:
    with suppress(OSError):
        if folder := cache_folder("digests"):
            (folder / version).write_text(f"{digest} {_checksum(digest)}")
            for old in sorted(entries(folder), key=os.path.getmtime)[:-_MOST_REMEMBERED]:
                old.unlink()


def _checksum(digest: str) -> str:
    """A damaged or half-written note must not pass for damaged weights."""
    return hashlib.sha256(digest.encode()).hexdigest()[:8]
