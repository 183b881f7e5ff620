"""Finds a model in the Hugging Face cache, or downloads it there."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayso.checkpoint.folder import INDEX, SETTINGS, FolderCheckpoint
from sayso.errors import SaysoError
from sayso.messages import describe_error, show

_WEIGHTS = "model*.safetensors"  # never pickles or code
_DOWNLOADING = threading.Lock()  # the client's telemetry switch is global


def find_cached(name: str, revision: str | None) -> FolderCheckpoint | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except (ValueError, OSError):  # not a valid name; `download` says so
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    checkpoint = FolderCheckpoint(name, folder, revision=folder.name)
    return None if checkpoint.missing else checkpoint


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


def download(name: str, revision: str | None = None) -> FolderCheckpoint:
    """Fetch a model into the Hugging Face cache, with progress on standard error."""
    from huggingface_hub import errors, snapshot_download

    small = [*SETTINGS, INDEX]
    try:
        with _no_telemetry():
            # The weights come last, so a download that was cut short never looks complete.
            commit = Path(str(snapshot_download(name, revision=revision, allow_patterns=small))).name
            folder = Path(str(snapshot_download(name, revision=commit, allow_patterns=[*small, _WEIGHTS])))
    except errors.GatedRepoError as error:
        raise SaysoError(
            f"The model {show(name)} is gated.", "Accept its terms on Hugging Face, then run: hf auth login"
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise SaysoError(
            f"No model named {show(name)} was found, as a folder or on Hugging Face.",
            "Check the spelling; a name looks like ibm-granite/granite-4.0-350m.",
        ) from error
    except Exception as error:  # the HTTP client's own errors come through unwrapped
        cause = describe_error(error.__cause__ or error)
        raise SaysoError(
            f"The model {show(name)} is not a folder, is not cached and could not be downloaded ({cause}).",
            "Check its name, your connection and your free disk space.",
        ) from error
    return FolderCheckpoint(name, folder, revision=folder.name)
