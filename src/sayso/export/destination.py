"""Where a bundle may be written, and how it replaces an earlier one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sayso.checkpoint.bundle import BUNDLE, read_manifest
from sayso.checkpoint.snapshot import is_snapshot
from sayso.errors import SaysoError
from sayso.storage import (
    atomic_folder,
    check_folder_destination,
    restrict_to,
    scratch_folder,
    user_path,
    writing,
)


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Only an empty folder may be replaced, or a bundle that nobody has added a file to."""
    folder = Path(os.path.realpath(user_path(path)))
    check_folder_destination(folder, "a bundle", _is_replaceable)
    if folder == Path.cwd() or os.path.ismount(folder):
        raise SaysoError(
            f"A bundle cannot replace {str(folder)!r}, which is mounted or is the current folder.",
            "Name a folder inside it.",
        )
    return folder


def _is_replaceable(folder: Path) -> bool:
    try:
        own = {BUNDLE, ".DS_Store", *read_manifest(folder).files}
    except SaysoError:
        return False
    if added := [name for name in files_in(folder) if name not in own]:
        raise SaysoError(
            f"{str(folder)!r} holds {added[0]}, which is no part of its bundle.",
            "Move it, or choose a new name.",
        )
    return True


def files_in(folder: Path) -> dict[str, int]:
    """Each file's size, by its path within the folder."""
    found = (path for path in sorted(folder.rglob("*")) if path.is_symlink() or not path.is_dir())
    return {path.relative_to(folder).as_posix(): path.lstat().st_size for path in found}


@contextmanager
def drafted(folder: Path, sources: Sequence[Path]) -> Iterator[Path]:
    """An empty folder, which becomes `folder` if the block succeeds. On Windows, none of its files may stay open.

    An earlier bundle is swapped out whole: replaced file by file, its graphs could meet the new weights.
    It is no more open to other users than the folders of its `sources`, their config and their fit. Two modes are
    nobody's choice, and do not count: that of the hub's cache, and the 0600 that safetensors gives every file.
    """
    sources = [source for source in sources if not is_snapshot(source)]
    private = [source / name for source in sources for name in ("config.json", "fit.json")]
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder) as scratch:
            new, old = scratch / "new", scratch / "old"
            with atomic_folder(new, inputs=[*private, folder / BUNDLE]) as draft, writing(folder):
                yield draft
            restrict_to(new, [*sources, folder])
            try:
                if check_destination(folder).exists():
                    folder.rename(old)
                new.rename(folder)
            finally:
                if old.exists() and not folder.exists():
                    old.rename(folder)
