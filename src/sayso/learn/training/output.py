"""Where a trained encoder goes."""

import os
from pathlib import Path

from sayso.checkpoint.markers import MANIFEST
from sayso.errors import SaysoError

_REPLACED = (
    "config.json",
    "fit.json",
    "heads-*.safetensors",
    "special_tokens_map.json",
    "tokenizer_config.json",
)


def check_output(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """Only an empty folder, or an earlier trained encoder, is ever written into."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise SaysoError(f"{path!r} is not a path.", "Give a folder's name.")
    folder = Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 - Path's raises on an unknown ~user
    try:
        if (folder / MANIFEST).is_file() and (folder / "model.safetensors").is_file():
            if not overwrite:
                raise SaysoError(
                    f"{path} holds a trained encoder.", "Choose another name, or pass --overwrite."
                )
        elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise SaysoError(
                f"{os.fspath(path)!r} exists and is not a trained encoder's folder.", "Choose a new name."
            )
    except OSError as error:
        raise SaysoError(f"Cannot write {path}: {error.strerror}.", "Choose another place.") from error
    return folder


def publish(draft: Path, folder: Path) -> None:
    """A new folder appears whole. An old one does not load until it is whole again, and keeps its other files."""
    if not folder.exists():
        draft.rename(folder)
        return
    for old in (old for pattern in _REPLACED for old in list(folder.glob(pattern))):
        old.unlink()
    for new in sorted(draft.iterdir(), key=lambda path: path.name == "config.json"):
        new.replace(folder / new.name)
