"""Downloads a model into the Hugging Face cache, or repairs it there."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from logging import ERROR
from pathlib import Path

from sayso.checkpoint.digests import file_digest
from sayso.checkpoint.files import FileCheckpoint
from sayso.checkpoint.folder import INDEX, LORA_CONFIG, SETTINGS, WEIGHTS
from sayso.checkpoint.gguf.names import models_among, split_tag
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.snapshot import COMMIT, HubSnapshot
from sayso.errors import SaysoError
from sayso.fork_safety import ForkSafeLock
from sayso.messages import describe_error, show

ArchitectureCheck = Callable[[Checkpoint], None]
"""Raises if a model cannot be run. It is given one whose weights are not here yet."""

_DOWNLOADING = ForkSafeLock()  # the client's telemetry switch is global
_TIMEOUT = 30  # seconds, for the hub to name a commit


class DownloadError(SaysoError):
    """The hub could not be reached, or a file did not arrive."""


def download(name: str, revision: str | None, check: ArchitectureCheck | None = None) -> FileCheckpoint:
    """Fetch the files that are missing or damaged, with progress on standard error. Never pickles or code.

    They come one by one in this thread. A pool's threads would hold up Ctrl-C and SIGTERM until they finished.
    """
    import huggingface_hub as client

    repository, tag = split_tag(name)
    with _no_telemetry(), _explained(repository, revision):
        snapshot = _listed(repository, revision)
        fetch = partial(_fetch, snapshot)
        has_weights = any(map(snapshot.has, (WEIGHTS, INDEX, LORA_CONFIG)))
        found: FileCheckpoint
        if tag is not None or (not has_weights and models_among(snapshot.files)):
            from sayso.checkpoint.gguf.source import fetch_gguf

            found = fetch_gguf(name, snapshot, fetch)
        else:
            found = _fetch_folder(snapshot, fetch, check)
        # The branch moves last, so an update that is cut short leaves the old commit in use.
        anchor = next(name for name in ("config.json", *found.verified_files) if name in snapshot.files)
        client.hf_hub_download(repository, anchor, revision=revision)
    return found


def _listed(repository: str, revision: str | None) -> HubSnapshot:
    """The revision's commit, with its listing."""
    import huggingface_hub as client
    from huggingface_hub import errors
    from huggingface_hub.utils import logging
    from huggingface_hub.utils.tqdm import disable_progress_bars

    commit = revision or ""
    if not COMMIT.fullmatch(commit):
        commit = str(client.HfApi().model_info(repository, revision=revision, timeout=_TIMEOUT).sha)
    # A gated model stops here. Its listing would have no digests, and the client keeps a listing for ever.
    with suppress(errors.RemoteEntryNotFoundError):
        client.hf_hub_download(repository, "config.json", revision=commit)
    verbosity = logging.get_verbosity()
    logging.set_verbosity(ERROR)  # or it warns that there is no such file
    try:
        with disable_progress_bars():  # this fetches no file, and keeps the commit's listing
            folder = client.snapshot_download(repository, revision=commit, allow_patterns=["config.json"])
    finally:
        logging.set_verbosity(verbosity)
    snapshot = HubSnapshot(repository, Path(str(folder)), revision=commit)
    if snapshot.listing is None:
        raise ConnectionError("its files could not be listed")
    return snapshot


def _fetch_folder(
    snapshot: HubSnapshot, fetch: Callable[[str], None], check: ArchitectureCheck | None
) -> HubSnapshot:
    for file in filter(snapshot.has, (*SETTINGS, LORA_CONFIG if snapshot.is_lora else INDEX)):
        fetch(file)
    weights = snapshot.verified_files
    if all(map(snapshot.has, snapshot.missing)):  # otherwise `complete` names what it lacks
        if snapshot.is_lora:
            from sayso.checkpoint.lora_config import read_lora_config

            read_lora_config(snapshot)
        elif check and snapshot.missing:
            check(snapshot)
        for file in weights:
            fetch(file)
        snapshot.verify()
    return snapshot.complete()


def _fetch(snapshot: HubSnapshot, file: str) -> None:
    from huggingface_hub import hf_hub_download

    if file not in (snapshot.listing or ()):  # somebody put it there
        return
    hf_hub_download(snapshot.name, file, revision=snapshot.revision)
    if not _is_intact(snapshot, file):
        hf_hub_download(snapshot.name, file, revision=snapshot.revision, force_download=True)


def _is_intact(snapshot: HubSnapshot, file: str) -> bool:
    """The hub knows a large file by its SHA-256, and any other by git's hash."""
    path, entry = snapshot.path / file, (snapshot.listing or {})[file]
    if entry.get("lfs_sha256"):
        return snapshot.hub_digest(file) in (None, file_digest(path, afresh=True))
    with path.open("rb") as stream:
        header = b"blob %d\0" % path.stat().st_size
        found = hashlib.file_digest(stream, lambda: hashlib.sha1(header, usedforsecurity=False))
    return found.hexdigest() == str(entry["blob_id"])


@contextmanager
def _no_telemetry() -> Iterator[None]:
    """Left alone, the hub's client reports the installed libraries and the program that started it."""
    from huggingface_hub import constants

    with _DOWNLOADING:
        setting, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
        try:
            yield
        finally:
            constants.HF_HUB_DISABLE_TELEMETRY = setting


@contextmanager
def _explained(name: str, revision: str | None) -> Iterator[None]:
    from huggingface_hub import constants, errors

    try:
        yield
    except SaysoError:
        raise
    except errors.GatedRepoError as error:
        raise DownloadError(
            f"The model {show(name)} is gated.", "Accept its terms on Hugging Face, then run: hf auth login"
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise DownloadError(
            f"No model named {show(name)} was found, as a path or on Hugging Face.",
            "Check the spelling; a name looks like ibm-granite/granite-4.0-350m.",
        ) from error
    except errors.RevisionNotFoundError as error:
        raise DownloadError(
            f"The model {show(name)} has no revision {show(revision or 'main')}.",
            "Name one of its branches, tags or commits.",
        ) from error
    except Exception as error:  # the HTTP client's own errors come through unwrapped
        cause = (
            "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else describe_error(error.__cause__ or error)
        )
        raise DownloadError(
            f"The model {show(name)} could not be downloaded ({cause}).",
            "Check its name, your connection and your free disk space.",
        ) from error
