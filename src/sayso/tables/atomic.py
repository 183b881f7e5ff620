"""Makes a file appear whole or not at all."""

import errno
import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sayso.messages import describe_error
from sayso.tables.table import TableError


def check_destination(path: Path, source: Path | None, overwrite: bool) -> None:
    try:
        if not path.parent.is_dir():
            raise TableError(f"The folder {str(path.parent)!r} does not exist.", "Create it first.")
        if not os.access(path.parent, os.W_OK):
            raise TableError(f"The folder {str(path.parent)!r} cannot be written to.", "Choose another.")
        if not path.exists():
            return
        if source is not None and source.exists() and path.samefile(source):
            raise TableError(f"{path.name} is the input.", "Choose another name for the output.")
        if not path.is_file():
            raise TableError(f"{str(path)!r} is not an ordinary file.", "Choose another name for the output.")
    except OSError as error:
        raise write_error(path.name, error) from None
    if not overwrite:
        raise _exists(path)


def _exists(path: Path) -> TableError:
    return TableError(f"{path.name} already exists.", "Pass --overwrite, or choose another name.")


def write_error(name: str, error: OSError) -> TableError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return TableError(f"Cannot write {name}: the disk is full.", "Free some space and run again.")
    return TableError(f"Cannot write {name}: {describe_error(error)}.", "Choose another place for it.")


@contextmanager
def atomic_file(path: Path, *, source: Path | None, overwrite: bool) -> Iterator[Path]:
    """A path to write to, in a scratch folder of its own, that becomes `path` if the block succeeds."""
    check_destination(path, source, overwrite)
    target = path.resolve()  # a link keeps pointing at the new file
    try:
        with scratch_folder(target) as folder:
            draft = folder / "draft"
            yield draft
            with draft.open("rb+") as stream:
                os.fsync(stream.fileno())
            check_destination(path, source, overwrite)
            _publish(draft, target, overwrite)
    except OSError as error:
        raise write_error(path.name, error) from None


def _publish(draft: Path, target: Path, overwrite: bool) -> None:
    if overwrite:
        with suppress(OSError):
            shutil.copymode(target, draft)  # a private file stays private
        draft.replace(target)
        return
    try:
        target.hardlink_to(draft)  # unlike a rename, this fails if the name has just been taken
    except FileExistsError:
        raise _exists(target) from None
    except OSError:  # a file system without links
        draft.replace(target)


@contextmanager
def scratch_folder(target: Path) -> Iterator[Path]:
    """A hidden folder beside the target. Those that killed runs left behind are removed."""
    prefix, suffix = f".{target.name[:40]}.", ".sayso-partial"
    for stale in target.parent.glob(f"{glob.escape(prefix)}*{suffix}"):
        with _lock(stale) as held:
            if held:
                shutil.rmtree(stale, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(suffix, prefix, target.parent))
    try:
        with _lock(folder):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _lock(folder: Path) -> Iterator[bool]:
    """Whether this process got the folder's lock, which the system frees however the process ends."""
    held = False
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = True
        yield held
