"""A checkpoint as transformers' `save_pretrained` writes it: JSON files and safetensors in a folder."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import tokenizers

from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.tensors import StoredTensor, index_safetensors
from sayso.errors import SaysoError
from sayso.messages import describe_error

T = TypeVar("T")

MARKERS = "marker.json"
INDEX = "model.safetensors.index.json"
SETTINGS = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    MARKERS,
]
"""Every file of a checkpoint that is read, but for its weights."""
_RESTORE = "Restore or download the file again."


@dataclass(frozen=True)
class FolderCheckpoint(Checkpoint):
    path: Path

    @property
    def folder(self) -> Path:
        return self.path

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.json("config.json")

    @cached_property
    def tensors(self) -> Mapping[str, StoredTensor]:
        return index_safetensors(self.weight_files)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of 256 samples of each weight file."""
        digest = hashlib.sha256()
        for path in self.weight_files:
            size = path.stat().st_size
            with path.open("rb") as file:
                for sample in range(256):
                    file.seek(size * sample // 256)
                    digest.update(file.read(4096))
        return digest.hexdigest()[:32]

    def read_tokenizer(self) -> tokenizers.Tokenizer:
        return self._parse("tokenizer.json", tokenizers.Tokenizer.from_buffer)

    @property
    def tokenizer_config(self) -> dict[str, Any]:
        return self.json("special_tokens_map.json") | self.json("tokenizer_config.json")

    @property
    def chat_template(self) -> str | None:
        if (self.path / "chat_template.jinja").is_file():
            return self._parse("chat_template.jinja", bytes.decode)
        source = (self.json("chat_template.json") | self.json("tokenizer_config.json")).get("chat_template")
        if isinstance(source, list):
            named = [entry for entry in source if isinstance(entry, dict) and entry.get("name") == "default"]
            source = named[0].get("template") if named else source
        if source is None or isinstance(source, str):
            return source
        raise SaysoError(
            f"The chat_template of {self.name} is neither text nor a list with a 'default' template.",
            "Correct or remove it.",
        )

    @property
    def markers(self) -> dict[str, Any] | None:
        return self.json(MARKERS) if (self.path / MARKERS).is_file() else None

    def json(self, file: str) -> dict[str, Any]:
        data = self._parse(file, json.loads) if (self.path / file).is_file() else {}
        if not isinstance(data, dict):
            raise SaysoError(f"{self.path / file} must hold a JSON object.", _RESTORE)
        return data

    @property
    def weight_files(self) -> list[Path]:
        single = self.path / "model.safetensors"  # transformers also prefers it to an index
        shards = {} if single.is_file() else self.json(INDEX).get("weight_map", {})
        if not isinstance(shards, dict) or not all(map(_is_shard, shards.values())):
            raise SaysoError(
                f"The weight_map of {self.path / INDEX} must name safetensors files in its own folder.",
                _RESTORE,
            )
        return [self.path / name for name in sorted(set(shards.values()))] or [single]

    @property
    def missing(self) -> list[str]:
        """The files that it needs and lacks."""
        needed = [self.path / "config.json", self.path / "tokenizer.json", *self.weight_files]
        return [path.name for path in needed if not path.is_file()]

    def _parse(self, file: str, parse: Callable[[bytes], T]) -> T:
        path = self.path / file
        try:
            return parse(path.read_bytes())
        except Exception as error:  # tokenizers raises plain Exception
            raise SaysoError(f"Cannot read {path}: {describe_error(error)}.", _RESTORE) from error


def _is_shard(name: object) -> bool:
    return isinstance(name, str) and name.endswith(".safetensors") and Path(name).name == name
