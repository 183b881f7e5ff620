"""Where a trained encoder goes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayso.checkpoint.folder import MARKERS
from sayso.decide.fit_folder import HEADS_GLOB
from sayso.storage import atomic_folder, check_folder_destination, exists_error, user_path

_OPTIONAL_FILES = "fit.json", HEADS_GLOB, "special_tokens_map.json", "tokenizer_config.json"


def check_output(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """Only an empty folder, or an earlier trained encoder, is ever written into."""
    folder = user_path(path)
    if check_folder_destination(folder, "a trained encoder's folder", _is_trained) and not overwrite:
        raise exists_error(f"{path} holds a trained encoder.")
    return Path(os.path.realpath(folder))


@contextmanager
def encoder_draft(folder: Path) -> Iterator[Path]:
    """An old encoder loses its config first and gets the new one last, so a mix of the two never loads."""
    with atomic_folder(folder, last="config.json", stale=_OPTIONAL_FILES) as draft:
        yield draft
        (folder / "config.json").unlink(missing_ok=True)


def _is_trained(folder: Path) -> bool:
    return (folder / MARKERS).is_file() and (folder / "model.safetensors").is_file()
