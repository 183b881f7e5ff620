"""Downloads a model into the Hugging Face cache, or repairs it there."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sayso.checkpoint.digests import file_digest
from sayso.checkpoint.folder import INDEX, SETTINGS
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


def download(name: str, revision: str | None, check: ArchitectureCheck | None = None) -> HubSnapshot:
    """Fetch the files that are missing or damaged, with progress on standard error. Never pickles or code.

    They come one by one in this thread. A pool's threads would hold up Ctrl-C and SIGTERM until they finished.
    """
    import huggingface_hub as client
    from huggingface_hub.utils.tqdm import disable_progress_bars

    with _no_telemetry(), _explained(name, revision):
        commit = revision or ""
        if not COMMIT.fullmatch(commit):
            commit = str(client.HfApi().model_info(name, revision=revision, timeout=_TIMEOUT).sha)
        folder = Path(str(client.hf_hub_download(name, "config.json", revision=commit))).parent
        with disable_progress_bars():  # this fetches no file, and keeps the commit's listing
            client.snapshot_download(name, revision=commit, allow_patterns=["config.json"])
        snapshot = HubSnapshot(name, folder, revision=commit)
        if (listing := snapshot.listing) is None:
            raise ConnectionError("its files could not be listed")

        def fetch(file: str) -> None:
            client.hf_hub_download(name, file, revision=commit)
            if not _is_intact(snapshot, file):
                client.hf_hub_download(name, file, revision=commit, force_download=True)

        for file in filter(listing.__contains__, (*SETTINGS, INDEX)):
            fetch(file)
        whole = "model.safetensors" in listing
        weights = ["model.safetensors"] if whole else [path.name for path in snapshot.weight_files]
        if listing.keys() >= {"tokenizer.json", *weights}:  # otherwise the caller names what it lacks
            if check and snapshot.missing:
                check(snapshot)
            for file in weights:
                fetch(file)
            snapshot.verify()
            # The branch moves last, so an update that is cut short leaves the old commit in use.
            client.hf_hub_download(name, "config.json", revision=revision)
    return snapshot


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
            f"No model named {show(name)} was found, as a folder or on Hugging Face.",
            "Check the spelling; a name looks like ibm-granite/granite-4.0-350m.",
        ) from error
    except errors.RevisionNotFoundError as error:
        raise DownloadError(
            f"The model {show(name)} has no revision {show(revision or 'main')}.",
            "Name one of its branches, tags or commits.",
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        raise SaysoError(
            f"The model {show(name)} has no config.json.", "Choose its release with safetensors weights."
        ) from error
    except Exception as error:  # the HTTP client's own errors come through unwrapped
        cause = (
            "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else describe_error(error.__cause__ or error)
        )
        raise DownloadError(
            f"The model {show(name)} could not be downloaded ({cause}).",
            "Check its name, your connection and your free disk space.",
        ) from error
