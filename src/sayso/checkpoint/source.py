"""Finds a checkpoint's files, in a folder, in the Hugging Face cache or by downloading them."""

from __future__ import annotations

import hashlib
import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sayso.checkpoint.tensors import StoredTensor, index_safetensors
from sayso.errors import SaysoError

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
BUNDLE = "bundle.json"

_DOWNLOADING = threading.Lock()
_INDEX = "model.safetensors.index.json"
SETTINGS = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "marker.json",
]
"""Every file of a checkpoint that is read, but for its weights."""
_FILES = [*SETTINGS, _INDEX, "model*.safetensors"]  # never pickles or code


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """The name on the hub, or the folder's absolute path."""
    folder: Path
    revision: str | None = None
    """The hub's commit. A plain folder has none."""

    def json(self, file: str) -> dict[str, Any]:
        """One of its JSON files, or nothing if it has no such file."""
        path = self.folder / file
        if not path.is_file():
            return {}
        try:
            data = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise SaysoError(
                f"Cannot read {path}: {error}.", "Restore or download the file again."
            ) from error
        if not isinstance(data, dict):
            raise SaysoError(f"{path} must hold a JSON object.", "Restore or download the file again.")
        return data

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.json("config.json")

    @property
    def weight_files(self) -> list[Path]:
        single = self.folder / "model.safetensors"
        shards = {} if single.is_file() else self.json(_INDEX).get("weight_map", {})  # transformers' order
        if not isinstance(shards, dict) or not all(map(_is_shard, shards.values())):
            raise SaysoError(
                f"The weight_map of {self.folder / _INDEX} must name safetensors files in its own folder.",
                "Restore or download the file again.",
            )
        return [self.folder / name for name in sorted(set(shards.values()))] or [single]

    @cached_property
    def tensors(self) -> Mapping[str, StoredTensor]:
        """Its weights, by their names in transformers. None is read until it is asked for."""
        return index_safetensors(self.weight_files)

    @property
    def missing(self) -> list[str]:
        """The files that it needs and lacks."""
        needed = [self.folder / "config.json", self.folder / "tokenizer.json", *self.weight_files]
        return [path.name for path in needed if not path.is_file()]

    @cached_property
    def fingerprint(self) -> str:
        """Tells checkpoints apart wherever they lie, from 256 samples of each weight file."""
        digest = hashlib.sha256()
        for path in self.weight_files:
            size = path.stat().st_size
            with path.open("rb") as file:
                for sample in range(256):
                    file.seek(size * sample // 256)
                    digest.update(file.read(4096))
        return digest.hexdigest()[:32]


def _is_shard(name: object) -> bool:
    return isinstance(name, str) and name.endswith(".safetensors") and Path(name).name == name


def chosen_model(name_or_folder: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    if name_or_folder is None:
        name_or_folder = os.environ.get("SAYSO_MODEL") or DEFAULT_MODEL
    if not isinstance(name_or_folder, str | os.PathLike):
        raise SaysoError(f"Give a model's name or folder, not a {type(name_or_folder).__name__}.")
    return name_or_folder


def is_bundle(name: str | os.PathLike[str]) -> bool:
    """Whether it is a folder that `sayso export` wrote."""
    return bool(os.fspath(name)) and os.path.isfile(Path(os.path.expanduser(name), BUNDLE))  # noqa: PTH111, PTH113


def find_checkpoint(name: str | os.PathLike[str], revision: str | None = None) -> Checkpoint:
    """A folder, or a model on the hub. The network is used only if the model is not cached."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own raises on an unknown ~user
    text = os.fspath(name)
    if text and os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on an overlong name
        if is_bundle(path):
            from sayso.checkpoint.manifest import read_bundle

            return read_bundle(path)
        checkpoint = Checkpoint(str(path.resolve()), path.resolve())  # some weights are read later
    elif not isinstance(name, str) or text.startswith((".", "/", "~")) or os.path.isfile(path):  # noqa: PTH113
        raise SaysoError(f"{text!r} is not a folder.", "Give a model's folder, or its name on Hugging Face.")
    else:
        checkpoint = _cached(text, revision) or download(text, revision)
    if checkpoint.missing:
        unfinished = " If its download was cut short, try again online." if checkpoint.revision else ""
        raise SaysoError(
            f"The model {text!r} has no {', '.join(checkpoint.missing)}. sayso needs config.json, "
            "tokenizer.json and safetensors weights, as transformers' save_pretrained writes them."
            + unfinished
        )
    return checkpoint


def _cached(name: str, revision: str | None) -> Checkpoint | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except (ValueError, OSError):  # not a valid name; `download` says so
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    checkpoint = Checkpoint(name, folder, folder.name)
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


def download(name: str, revision: str | None = None) -> Checkpoint:
    """Fetch a model into the Hugging Face cache, with progress on standard error."""
    from huggingface_hub import errors, snapshot_download

    try:
        with _no_telemetry():
            # The weights come last, so a download that was cut short never looks complete.
            commit = Path(str(snapshot_download(name, revision=revision, allow_patterns=_FILES[:-1]))).name
            folder = Path(str(snapshot_download(name, revision=commit, allow_patterns=_FILES)))
    except errors.GatedRepoError as error:
        raise SaysoError(
            f"The model {name!r} is gated.", "Accept its terms on Hugging Face, then run: hf auth login"
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise SaysoError(
            f"No model named {name!r} was found, as a folder or on Hugging Face.",
            f"Check the spelling; a name looks like {DEFAULT_MODEL}.",
        ) from error
    except Exception as error:  # the HTTP client's own errors come through unwrapped
        cause = next(iter(str(error.__cause__ or error).strip().splitlines()), type(error).__name__)
        raise SaysoError(
            f"The model {name!r} is not a folder, is not cached and could not be downloaded ({cause}).",
            "Check its name, your connection and your free disk space.",
        ) from error
    return Checkpoint(name, folder, folder.name)
