"""From the name that a user gives to the checkpoint that it stands for."""

import os
from pathlib import Path

from sayso.checkpoint.bundle import BUNDLE, read_bundle
from sayso.checkpoint.folder import FolderCheckpoint
from sayso.checkpoint.hub import download, find_cached
from sayso.errors import SaysoError

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"

Checkpoint = FolderCheckpoint


def chosen_model(name_or_folder: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    if name_or_folder is None:
        name_or_folder = os.environ.get("SAYSO_MODEL") or DEFAULT_MODEL
    if not isinstance(name_or_folder, str | os.PathLike):
        raise SaysoError(f"Give a model's name or folder, not a {type(name_or_folder).__name__}.")
    return name_or_folder


def is_bundle(name: str | os.PathLike[str]) -> bool:
    """Whether it is a folder that `sayso export` wrote."""
    return bool(os.fspath(name)) and os.path.isfile(Path(os.path.expanduser(name), BUNDLE))  # noqa: PTH111, PTH113


def find_checkpoint(name: str | os.PathLike[str], revision: str | None = None) -> FolderCheckpoint:
    """A folder, or a model on the hub. The network is used only if the model is not cached."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own raises on an unknown ~user
    text = os.fspath(name)
    if text and os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on an overlong name
        if is_bundle(path):
            return read_bundle(path)
        checkpoint = FolderCheckpoint(str(path.resolve()), path.resolve())  # absolute: weights are read later
    elif not isinstance(name, str) or text.startswith((".", "/", "~")) or os.path.isfile(path):  # noqa: PTH113
        raise SaysoError(f"{text!r} is not a folder.", "Give a model's folder, or its name on Hugging Face.")
    else:
        checkpoint = find_cached(text, revision) or download(text, revision)
    if checkpoint.missing:
        unfinished = " If its download was cut short, try again online." if checkpoint.revision else ""
        raise SaysoError(
            f"The model {text!r} has no {', '.join(checkpoint.missing)}.",
            "sayso needs config.json, tokenizer.json and safetensors weights, as transformers' "
            f"save_pretrained writes them.{unfinished}",
        )
    return checkpoint
