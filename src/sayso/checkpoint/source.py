"""From the name that a user gives to the checkpoint that it stands for."""

import os
from pathlib import Path

from sayso.checkpoint.bundle import BUNDLE, read_bundle
from sayso.checkpoint.folder import FolderCheckpoint
from sayso.checkpoint.hub import ArchitectureCheck, DownloadError, download
from sayso.checkpoint.snapshot import HubSnapshot, find_cached, find_unfinished, is_snapshot
from sayso.errors import SaysoError
from sayso.messages import show

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"


def chosen_model(name_or_folder: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    if name_or_folder is None:
        name_or_folder = os.environ.get("SAYSO_MODEL") or DEFAULT_MODEL
    if not isinstance(name_or_folder, str | os.PathLike):
        raise SaysoError(f"Give a model's name or folder, not a {type(name_or_folder).__name__}.")
    return name_or_folder


def is_bundle(name: str | os.PathLike[str]) -> bool:
    """Whether it is a folder that `sayso export` wrote."""
    return bool(os.fspath(name)) and os.path.isfile(Path(os.path.expanduser(name), BUNDLE))  # noqa: PTH111, PTH113


def local_folder(name: str | os.PathLike[str], revision: str | None = None) -> Path | None:
    """The folder that a name stands for, or None for a name on the hub."""
    if revision is not None and not (isinstance(revision, str) and revision):
        raise SaysoError(f"{show(revision)} is not a revision.", "Name a branch, a tag or a commit.")
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own raises on an unknown ~user
    text = os.fspath(name)
    if text and os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on an overlong name
        if revision is not None:
            raise SaysoError(f"{text!r} is a folder, which has no revisions.", "Leave out the revision.")
        return path
    if not isinstance(name, str) or text.startswith((".", "/", "~")) or os.path.isfile(path):  # noqa: PTH113
        raise SaysoError(f"{text!r} is not a folder.", "Give a model's folder, or its name on Hugging Face.")
    return None


def find_checkpoint(
    name: str | os.PathLike[str], revision: str | None = None, *, check: ArchitectureCheck | None = None
) -> FolderCheckpoint:
    """A folder, or a model on the hub. The network is used only if the model is not all in the cache."""
    if (folder := local_folder(name, revision)) is None:
        return find_cached(str(name), revision) or _downloaded(str(name), revision, check)
    if is_bundle(folder):
        return read_bundle(folder)
    folder = folder.resolve()  # weights are read later, perhaps from another working folder
    return (HubSnapshot if is_snapshot(folder) else FolderCheckpoint)(str(folder), folder).complete()


def _downloaded(name: str, revision: str | None, check: ArchitectureCheck | None) -> FolderCheckpoint:
    partial = find_unfinished(name, revision)
    try:  # the commit whose weights are here is finished, though there may be a later one
        return download(name, partial.revision if partial else revision, check).complete()
    except DownloadError as error:
        if partial is None:
            raise
        raise SaysoError(
            f"The cache has no {', '.join(partial.unfetched)}, which may change this model's answers. {error.cause}",
            f"Load it once online, or give its folder to run it as it is: {partial.folder}",
        ) from error
