"""sayso's cache on disk: a folder for each kind of thing that it can make again, with entries named by a digest."""

import hashlib
import os
import shutil
from pathlib import Path

_DIGITS = 32


def cache_folder(name: str) -> Path | None:
    """A private folder in sayso's cache, unless that is off or cannot be made."""
    setting = os.environ.get("SAYSO_CACHE")
    if setting == "off":
        return None
    try:
        home = Path(setting or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "sayso")).expanduser()
        (folder := home.absolute() / name).mkdir(0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # there is no home folder, or it is read-only
        return None
    return folder


def entry_name(facts: object) -> str:
    """`facts` are all that the entry depends on."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:_DIGITS]


def entries(folder: Path) -> list[Path]:
    """Only those with a digest for a name: SAYSO_CACHE may be a folder that holds other things too."""
    return sorted(folder.glob("[0-9a-f]" * _DIGITS + "*"))


def evict_others(used: Path, most: int) -> None:
    """Leaves `most` entries in its folder, counting itself. The least recently used go first."""
    os.utime(used)
    others = [path for path in entries(used.parent) if path != used]
    for old in sorted(others, key=os.path.getmtime, reverse=True)[most - 1 :]:
        shutil.rmtree(old, ignore_errors=True)
