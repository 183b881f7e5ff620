"""From the name that a user gives to the checkpoint that it stands for."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path, PureWindowsPath

from sayso.checkpoint.bundle import BUNDLE, read_bundle
from sayso.checkpoint.files import FileCheckpoint
from sayso.checkpoint.folder import LORA_CONFIG, FolderCheckpoint
from sayso.checkpoint.gguf.names import models_in
from sayso.checkpoint.hub import ArchitectureCheck, DownloadError, download
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.snapshot import HubSnapshot, find_cached, find_unfinished, is_snapshot
from sayso.errors import SaysoError
from sayso.messages import joined, show, show_all

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"

Fetch = Callable[[str, str | None], FileCheckpoint]
"""From a name on the hub, and a revision, to its files on this machine."""


def chosen_model(name_or_folder: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    if name_or_folder is None:
        name_or_folder = os.environ.get("SAYSO_MODEL") or DEFAULT_MODEL
    if not isinstance(name_or_folder, str | os.PathLike):
        raise SaysoError(f"Give a model's name or folder, not a {type(name_or_folder).__name__}.")
    return name_or_folder


def is_bundle(name: str | os.PathLike[str]) -> bool:
    """Whether it is a folder that `sayso export` wrote."""
    return bool(os.fspath(name)) and os.path.isfile(Path(os.path.expanduser(name), BUNDLE))  # noqa: PTH111, PTH113


def local_path(name: str | os.PathLike[str], revision: str | None = None) -> Path | None:
    """The folder or file that a name stands for, or None for a name on the hub."""
    if revision is not None and not (isinstance(revision, str) and revision):
        raise SaysoError(f"{show(revision)} is not a revision.", "Name a branch, a tag or a commit.")
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own raises on an unknown ~user
    text = os.fspath(name)
    if text and (os.path.isdir(path) or os.path.isfile(path)):  # noqa: PTH112, PTH113 - these never raise
        if revision is not None:
            kind = "folder" if path.is_dir() else "file"
            raise SaysoError(f"{text!r} is a {kind}, which has no revisions.", "Leave out the revision.")
        return path
    if text.endswith(".gguf") and ":" not in text[2:]:  # a drive's colon comes sooner
        raise SaysoError(f"There is no file {text!r}.", "Give its path, or OWNER/REPO:FILE on Hugging Face.")
    if not isinstance(name, str) or text.startswith((".", "/", "~")) or PureWindowsPath(text).is_absolute():
        raise SaysoError(
            f"{text!r} is not a folder or a file.", "Give a model's path, or its name on Hugging Face."
        )
    return None


def find_checkpoint(
    name: str | os.PathLike[str],
    revision: str | None = None,
    *,
    check: ArchitectureCheck | None = None,
    fetch: Fetch | None = None,
) -> Checkpoint:
    """A folder, a GGUF file or a model on the hub. The network is used only if it is not all in the cache."""
    fetch = fetch or partial(_cached_or_downloaded, check=check)
    found = _stored(name, revision, fetch)
    return _merged(found, fetch) if isinstance(found, FolderCheckpoint) and found.is_lora else found


def cached_checkpoint(name: str, revision: str | None) -> FileCheckpoint | None:
    """A model on the hub, if it is all in the cache."""
    if ":" in name:
        from sayso.checkpoint.gguf.source import cached_gguf

        return cached_gguf(name, revision)
    return find_cached(name, revision, HubSnapshot.if_complete)


def _stored(name: str | os.PathLike[str], revision: str | None, fetch: Fetch) -> FileCheckpoint:
    if (path := local_path(name, revision)) is None:
        return fetch(str(name), revision)
    if path.is_file():
        return _gguf_file(path)
    if is_bundle(path):
        return read_bundle(path)
    path = path.resolve()  # weights are read later, perhaps from another working folder
    folder = (HubSnapshot if is_snapshot(path) else FolderCheckpoint)(str(path), path)
    if folder.missing and not folder.is_lora and any(path.glob("*.gguf")):
        if len(files := sorted(parts[0] for parts in models_in(path).values())) > 1:
            raise SaysoError(f"{path} holds several GGUF files.", f"Give the path of one: {show_all(files)}.")
        if files:
            return _gguf_file(path / files[0])
    return folder.complete()


def _gguf_file(path: Path) -> FileCheckpoint:
    from sayso.checkpoint.gguf.source import open_gguf

    return open_gguf(path)


def _merged(adapter: FolderCheckpoint, fetch: Fetch) -> Checkpoint:
    from sayso.checkpoint.lora import LoraCheckpoint
    from sayso.checkpoint.lora_config import read_lora_config

    settings = read_lora_config(adapter)
    # The config holds what its trainer typed, in another working folder or on another machine.
    places = [Path(settings.base), adapter.path / settings.base]
    if settings.base.count("/") != 1 or settings.base.startswith((".", "/")):  # it is no name on the hub
        places.append(adapter.path.parent / PureWindowsPath(settings.base).name)
    here = next((p for p in filter(os.path.exists, places) if p.resolve() != adapter.path), None)
    try:
        base = _stored(here, None, fetch) if here else _stored(settings.base, settings.base_revision, fetch)
        if isinstance(base, FolderCheckpoint) and (base.is_lora or is_bundle(base.path)):
            raise SaysoError(f"{base.name} is not a whole model's weights.")
    except SaysoError as error:
        fix = joined(
            error.fix, f" The base is set by base_model_name_or_path in {adapter.path / LORA_CONFIG}"
        )
        raise SaysoError(error.within(f"The base of the LoRA {adapter.name}").cause, fix) from error
    return LoraCheckpoint(adapter.name, adapter, settings, base, revision=adapter.revision)


def _cached_or_downloaded(name: str, revision: str | None, check: ArchitectureCheck | None) -> FileCheckpoint:
    if cached := cached_checkpoint(name, revision):
        return cached
    unfinished = find_unfinished(name, revision)
    try:  # the commit whose weights are here is finished, though there may be a later one
        return download(name, unfinished.revision if unfinished else revision, check)
    except DownloadError as error:
        if unfinished is None:
            raise
        raise SaysoError(
            f"The cache has no {', '.join(unfinished.unfetched)}, which may change this model's answers. "
            f"{error.cause}",
            f"Load it once online, or give its folder to run it as it is: {unfinished.folder}",
        ) from error
