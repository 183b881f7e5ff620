"""Makes a bundle's folder appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayso.checkpoint.manifest import read_manifest
from sayso.checkpoint.source import BUNDLE
from sayso.errors import SaysoError


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Only an empty folder may be replaced, or a bundle that nobody has added a file to."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise SaysoError(f"{path!r} is not a path.", "Give a folder's name.")
    folder = Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 - Path's own raises
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            try:
                own = {BUNDLE, ".DS_Store", *read_manifest(folder).files}
            except SaysoError:
                raise SaysoError(
                    f"{str(folder)!r} exists and is not a bundle.", "Choose a new name."
                ) from None
            if added := [name for name in files_in(folder) if name not in own]:
                raise SaysoError(
                    f"{str(folder)!r} holds {added[0]}, which is no part of its bundle.",
                    "Move it, or choose a new name.",
                )
        if folder == Path.cwd():
            raise SaysoError("A bundle cannot replace the current folder.", "Name a folder inside it.")
        if os.path.ismount(folder):
            raise SaysoError(
                f"A bundle cannot replace {str(folder)!r}, which is mounted.", "Name a folder inside it."
            )
        above = next(parent for parent in folder.parents if parent.exists())
        if not above.is_dir() or not os.access(above, os.W_OK):
            raise SaysoError(f"Cannot make a folder in {str(above)!r}.", "Choose another place.")
    except OSError as error:
        raise _unwritable(folder, error) from error
    return folder


def files_in(folder: Path) -> dict[str, int]:
    """Each file's size, by its path within the folder."""
    found = (path for path in sorted(folder.rglob("*")) if path.is_symlink() or not path.is_dir())
    return {path.relative_to(folder).as_posix(): path.lstat().st_size for path in found}


@contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """An empty folder, which becomes `folder` if the block succeeds."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".sayso-partial", f".{folder.name[:40]}.", folder.parent) as scratch:
            draft, old = Path(scratch, "new"), Path(scratch, "old")
            draft.mkdir()
            yield draft
            for name in files_in(draft):
                with (draft / name).open("rb+") as file:
                    os.fsync(file.fileno())
            try:
                if check_destination(folder).exists():
                    folder.rename(old)
                draft.rename(folder)
            finally:
                if old.exists() and not folder.exists():
                    old.rename(folder)
    except OSError as error:
        raise _unwritable(folder, error) from error


def _unwritable(folder: Path, error: OSError) -> SaysoError:
    return SaysoError(
        f"Cannot write {folder}: {error.strerror or error}.", "Free some space, or choose another place."
    )
