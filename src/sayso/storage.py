"""How sayso writes: files and folders that appear whole or not at all, locks, and format versions."""

import errno
import glob
import os
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from sayso.errors import SaysoError
from sayso.messages import describe_error, show, with_setting

_PARTIAL = ".sayso-partial"
_PRIVATE = 0o777 if sys.platform == "win32" else 0o700  # on Windows, a file would keep a private folder's ACL


class WriteError(SaysoError):
    """A file or folder cannot be written where it was asked for."""


def user_path(path: object) -> Path:
    """A path that a user gave, with `~` expanded."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
        raise SaysoError(f"{show(path)} is not a path.", "Give the name of a file or a folder.")
    return Path(os.path.expanduser(os.fsdecode(path)))  # noqa: PTH111 - Path.expanduser raises on an unknown ~user


def check_format(name: object, kind: str, found: object, latest: int) -> None:
    """Refuse what a later release wrote. A version that is no number is damage, which its reader reports."""
    if type(found) is int and found > latest:
        raise SaysoError(
            f"{name} is in {kind} format {found}, and this release reads up to {latest}.", "Upgrade sayso."
        )


def write_error(name: object, error: OSError) -> WriteError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return WriteError(f"Cannot write {name}: the disk is full.", "Free some space and run again.")
    return WriteError(f"Cannot write {name}: {describe_error(error)}.", "Choose another place for it.")


@contextmanager
def writing(name: object) -> Iterator[None]:
    """Reports the block's `OSError` as a failure to write `name`."""
    try:
        yield
    except OSError as error:
        raise write_error(name, error) from None


def exists_error(cause: str) -> WriteError:
    fix = "Pass {}, or choose another name."
    return WriteError(cause, with_setting(fix, "overwrite=True", "--overwrite", "Choose another name."))


def check_file_destination(path: Path, *, inputs: Iterable[Path] = (), overwrite: bool) -> None:
    """Raise if a file may not be written here. It never replaces one of the `inputs` that it is made from."""
    with writing(path.name):
        if not path.parent.is_dir():
            raise WriteError(f"The folder {str(path.parent)!r} does not exist.", "Create it first.")
        if not os.access(path.parent, os.W_OK):
            raise WriteError(f"The folder {str(path.parent)!r} cannot be written to.", "Choose another.")
        if not path.exists():
            return
        _refuse_input(path, inputs)
        if not path.is_file():
            raise WriteError(f"{str(path)!r} is not an ordinary file.", "Choose another name for the output.")
    if not overwrite:
        raise exists_error(f"{path.name} already exists.")


def _refuse_input(path: Path, inputs: Iterable[Path]) -> None:
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise WriteError(f"{path.name} is the input.", "Choose another name for the output.")


def is_empty_folder(path: Path) -> bool:
    """The scratch folder that a killed run left in it does not count."""
    return path.is_dir() and all(
        entry.stem.endswith(_PARTIAL) or entry.suffix == _PARTIAL for entry in path.iterdir()
    )


def is_unfinished(folder: Path, patterns: Sequence[str]) -> bool:
    """Whether a save was killed as it moved its files into this folder, which was empty before."""
    with suppress(OSError):
        names = [entry.name for entry in folder.iterdir()]
        own = [name for name in names if _PARTIAL not in name]
        return len(own) < len(names) and all(any(fnmatchcase(n, p) for p in patterns) for n in own)
    return False


def check_folder_destination(folder: Path, kind: str, is_kind: Callable[[Path], bool]) -> bool:
    """Raise unless the folder is new, empty or of the `kind` that is about to be written. True for the last."""
    with writing(folder):
        if folder.exists() and not is_empty_folder(folder):
            if not (folder.is_dir() and is_kind(folder)):
                raise WriteError(f"{str(folder)!r} exists and is not {kind}.", "Choose a new name.")
            return True
        above = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
        if not above.is_dir() or not os.access(above, os.W_OK):
            raise WriteError(f"Cannot make a folder in {str(above)!r}.", "Choose another place.")
    return False


@contextmanager
def locked(lock_file: Path) -> Iterator[bool]:
    """Whether this block got the lock, without waiting. The system frees it however the process ends.

    The lock file stays, so that every process locks the same one.
    """
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock_file, timeout=0, thread_local=False))
        except Timeout:
            yield False
        else:
            yield True


@contextmanager
def scratch_folder(beside: Path | None = None) -> Iterator[Path]:
    """A private, hidden folder beside a path, or else in the system's temporary folder, for one block.

    Those that killed runs left in the same place are removed first.
    """
    parent = Path(tempfile.gettempdir()) if beside is None else beside.parent
    _clear_abandoned(parent)
    folder = parent / f".{'sayso' if beside is None else beside.name[:40]}.{secrets.token_hex(6)}{_PARTIAL}"
    owner, lock = os.getpid(), ExitStack()
    try:
        with suppress(OSError):  # a file system without locks can still be written to
            lock.enter_context(locked(_lock_file(folder)))  # first, so that no other run sees it unlocked
        folder.mkdir(_PRIVATE)
        yield folder
    finally:
        if os.getpid() == owner:  # a forked child leaves the folder to its parent
            shutil.rmtree(folder, ignore_errors=True)
            lock.close()
            with suppress(OSError):
                _lock_file(folder).unlink()


def _clear_abandoned(parent: Path) -> None:
    found = glob.glob(f".*{_PARTIAL}*", root_dir=parent)  # noqa: PTH207 - Path.glob raises on an overlong name
    for stale in {parent / name.removesuffix(".lock") for name in found}:
        # This fails, and leaves the folder alone, if it is another user's or the file system has no locks.
        with suppress(OSError):
            if stale.suffix != _PARTIAL:
                continue
            with locked(_lock_file(stale)) as abandoned:
                if abandoned:
                    shutil.rmtree(stale, ignore_errors=True)
            if abandoned:
                _lock_file(stale).unlink()


def _lock_file(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.lock")


@contextmanager
def atomic_file(path: Path, *, inputs: Sequence[Path] = (), overwrite: bool = True) -> Iterator[Path]:
    """A path to write to, alone in a scratch folder, that becomes `path` if the block succeeds.

    The file is no more open to other users than its `inputs` are, or than the file that it replaces.
    """
    check_file_destination(path, inputs=inputs, overwrite=overwrite)
    target = Path(os.path.realpath(path))  # a link keeps pointing at the new file
    with writing(path.name), scratch_folder(target) as scratch:
        yield (draft := scratch / "draft")
        check_file_destination(path, inputs=inputs, overwrite=overwrite)
        # This fails if there is no old file, the file system has no modes, or the group is not ours.
        with suppress(OSError):
            shutil.copymode(target, draft)
            if sys.platform != "win32":
                os.chown(draft, -1, target.stat().st_gid)
        _finish(draft, target, inputs)
        if not overwrite:
            try:  # unlike a rename, a link fails if the name has just been taken
                return target.hardlink_to(draft)
            except FileExistsError:
                raise exists_error(f"{path.name} already exists.") from None
            except OSError:  # a file system without links
                pass
        draft.replace(target)


@contextmanager
def atomic_folder(
    folder: Path, *, last: str | None = None, stale: Sequence[str] = (), inputs: Sequence[Path] = ()
) -> Iterator[Path]:
    """An empty folder to write to, whose files become `folder`'s if the block succeeds.

    A new folder appears whole, by one rename. An existing one keeps its other files: the new ones are moved in,
    with the one named `last` at the end, and then the old ones that match a pattern in `stale` are removed.
    What is new is no more open to other users than the `inputs` are.
    """
    target = Path(os.path.realpath(folder))
    with writing(folder):
        target.parent.mkdir(parents=True, exist_ok=True)
        _clear_abandoned(target.parent)
        # Inside an existing folder, which may be a mount, or lie where nothing else can be written.
        with scratch_folder(target / target.name if target.is_dir() else target) as scratch:
            (draft := scratch / "draft").mkdir()
            yield draft
            names = [path.relative_to(draft) for path in draft.rglob("*") if path.is_file()]
            for name in names:
                _refuse_input(target / name, inputs)
                _finish(draft / name, target / name, inputs)
            if not target.exists():
                for made in (draft, *filter(Path.is_dir, draft.rglob("*"))):
                    restrict_to(made, inputs)
                draft.rename(target)
                return
            old = {path for pattern in stale for path in target.glob(pattern)} - {target / n for n in names}
            for name in sorted(names, key=lambda name: name.as_posix() == last):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).replace(target / name)
            for path in old:
                path.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Makes the renames in it outlast a power cut."""
    with suppress(OSError):  # Windows and some file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def restrict_to(path: Path, inputs: Iterable[Path]) -> None:
    """Takes from the group and from others whatever access to a file or folder they lack to any of its inputs."""
    with suppress(OSError):  # a file system without modes
        status, shared = path.stat(), set(path.resolve().parents)
        mode = stat.S_IMODE(status.st_mode)
        for source in inputs:
            with suppress(OSError):  # an input that has gone since
                if source.is_file() or source.is_dir():  # a pipe's mode says nothing of its data
                    access = _access(source, status.st_gid)
                    mode &= ~0o077 | access | (access & 0o044) >> 2  # who may read a file may enter a folder
                    for folder in set(source.resolve().parents) - shared:
                        # Whoever cannot enter the folder gets no access.
                        mode &= ~0o077 | (_access(folder, status.st_gid) & 0o011) * 7
        path.chmod(mode)


def _access(path: Path, group: int) -> int:
    """The mode bits that are sure to hold for the members of `group`, and for all others."""
    status = path.stat()
    if status.st_gid == group:
        return status.st_mode & 0o077
    return (status.st_mode >> 3 & status.st_mode & 0o007) * 0o011


def _finish(draft: Path, target: Path, inputs: Iterable[Path]) -> None:
    """Flushes a file to the disk, and makes it no more open than its inputs or the `target` that it replaces."""
    mode = "rb+" if sys.platform == "win32" else "rb"  # Windows syncs only what it may write
    with draft.open(mode) as file:
        os.fsync(file.fileno())
    restrict_to(draft, [*inputs, target])
