"""A checkpoint as transformers' `save_pretrained` writes it: JSON files and safetensors in a folder."""

import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from sayso.checkpoint.files import FileCheckpoint
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.tensors import StoredTensor, index_safetensors
from sayso.errors import SaysoError
from sayso.messages import describe_error

T = TypeVar("T")

MARKERS = "marker.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
LORA_CONFIG = "adapter_config.json"
LORA_WEIGHTS = "adapter_model.safetensors"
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


@dataclass(frozen=True)
class FolderCheckpoint(FileCheckpoint):
    @property
    def folder(self) -> Path:
        return self.path

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.json("config.json")

    @cached_property
    def tensors(self) -> Mapping[str, StoredTensor]:
        return index_safetensors(self.weight_files, self.repair)

    @property
    def expected_digests(self) -> Mapping[str, str]:
        recorded = (self.markers or {}).get("digests")  # a trained encoder keeps them
        return recorded if isinstance(recorded, dict) else {}

    @property
    def tokenizer_json(self) -> str:
        return self._parse("tokenizer.json", bytes.decode)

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
            raise SaysoError(f"{self.path / file} must hold a JSON object.", self.repair)
        return data

    def has(self, file: str) -> bool:
        return (self.path / file).is_file()

    @property
    def is_lora(self) -> bool:
        """Whether it holds a PEFT adapter alone. A whole model beside one is taken to have it merged in."""
        return self.has(LORA_CONFIG) and not (self.has(WEIGHTS) or self.has(INDEX))

    @property
    def weight_files(self) -> list[Path]:
        if self.is_lora:
            return [self.path / LORA_WEIGHTS]
        single = self.path / WEIGHTS  # transformers also prefers it to an index
        shards = {} if self.has(WEIGHTS) else self.json(INDEX).get("weight_map", {})
        if not isinstance(shards, dict) or not all(map(_is_shard, shards.values())):
            raise SaysoError(
                f"The weight_map of {self.path / INDEX} must name safetensors files in its own folder.",
                self.repair,
            )
        return [self.path / name for name in sorted(set(shards.values()))] or [single]

    @property
    def missing(self) -> list[str]:
        """The files that it needs and lacks."""
        settings = [LORA_CONFIG] if self.is_lora else ["config.json", "tokenizer.json"]
        needed = [*(self.path / name for name in settings), *self.weight_files]
        return [path.name for path in needed if not path.is_file()]

    def complete(self) -> Self:
        """Itself, unless it lacks a file that it needs."""
        if self.missing and self.is_lora:
            raise SaysoError(
                f"The LoRA {self.name!r} has no {', '.join(self.missing)}.",
                "sayso reads no pickles, so save it with PEFT's save_pretrained, as safetensors.",
            )
        if self.missing:
            raise SaysoError(
                f"The model {self.name!r} has no {', '.join(self.missing)}.",
                "sayso needs config.json, tokenizer.json and safetensors weights, as transformers' "
                "save_pretrained writes them.",
            )
        return self

    def _parse(self, file: str, parse: Callable[[bytes], T]) -> T:
        path = self.path / file
        try:
            return parse(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise SaysoError(f"Cannot read {path}: {describe_error(error)}.", self.repair) from error


def write_settings(checkpoint: Checkpoint, folder: Path) -> None:
    """All but the weights, as a folder holds them."""
    if isinstance(checkpoint, FolderCheckpoint):
        for name in SETTINGS:
            if (checkpoint.path / name).is_file():
                shutil.copyfile(checkpoint.path / name, folder / name)
        return
    texts = {
        "config.json": json.dumps(checkpoint.config),
        "generation_config.json": json.dumps(checkpoint.json("generation_config.json")),
        "tokenizer.json": checkpoint.tokenizer_json,
        "tokenizer_config.json": json.dumps(checkpoint.tokenizer_config),
        "chat_template.jinja": checkpoint.chat_template,
    }
    for name, text in texts.items():
        if text is not None:
            (folder / name).write_bytes(text.encode())


def _is_shard(name: object) -> bool:
    return isinstance(name, str) and name.endswith(".safetensors") and Path(name).name == name
