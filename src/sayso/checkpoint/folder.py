"""A checkpoint as transformers' `save_pretrained` writes it: JSON files and safetensors in a folder."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import tokenizers

from sayso.checkpoint.digests import file_digest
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


@dataclass(frozen=True)
class FolderCheckpoint(Checkpoint):
    path: Path
    _verified: dict[str, str] = field(default_factory=dict, init=False, compare=False, repr=False)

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
    def fingerprint(self) -> str:
        if not self._verified:
            self.verify()  # so that damaged weights are not taken for another model's
        return self._sampled_digest

    @cached_property
    def _sampled_digest(self) -> str:
        """A hash of 256 samples of each weight file."""
        digest = hashlib.sha256()
        for path in self.weight_files:
            size = path.stat().st_size
            with path.open("rb") as file:
                for sample in range(256):
                    file.seek(size * sample // 256)
                    digest.update(file.read(4096))
        return digest.hexdigest()[:32]

    @property
    def digest(self) -> str | None:
        if not self._verified:
            self.verify()
        return hashlib.sha256(" ".join(self._verified.values()).encode()).hexdigest()

    def verify(self, *, afresh: bool = False) -> None:
        found = {name: file_digest(self.path / name, afresh=afresh) for name in self.verified_files}
        if self._verified and found != self._verified:
            raise SaysoError(f"{self.name} has been replaced since it was loaded.", "Load it again.")
        for name, digest in self.expected_digests.items():
            if found.get(name, digest) != digest:
                cause = f"{self.path / name} is damaged (its SHA-256 is not the one on record)."
                raise SaysoError(cause, self.repair)
        _ = self._sampled_digest  # it is taken now, since the files may be replaced while the model runs
        self._verified.update(found)

    @property
    def verified_files(self) -> list[str]:
        return [path.name for path in self.weight_files]

    @property
    def expected_digests(self) -> Mapping[str, str]:
        """Each file's SHA-256, where there is a record of it. A trained encoder keeps one."""
        recorded = (self.markers or {}).get("digests")
        return recorded if isinstance(recorded, dict) else {}

    @property
    def repair(self) -> str:
        """What to do about a damaged file."""
        return "Restore or download the file again."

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
            raise SaysoError(f"{self.path / file} must hold a JSON object.", self.repair)
        return data

    @property
    def weight_files(self) -> list[Path]:
        single = self.path / "model.safetensors"  # transformers also prefers it to an index
        shards = {} if single.is_file() else self.json(INDEX).get("weight_map", {})
        if not isinstance(shards, dict) or not all(map(_is_shard, shards.values())):
            raise SaysoError(
                f"The weight_map of {self.path / INDEX} must name safetensors files in its own folder.",
                self.repair,
            )
        return [self.path / name for name in sorted(set(shards.values()))] or [single]

    @property
    def missing(self) -> list[str]:
        """The files that it needs and lacks."""
        needed = [self.path / "config.json", self.path / "tokenizer.json", *self.weight_files]
        return [path.name for path in needed if not path.is_file()]

    def complete(self) -> Self:
        """Itself, unless it lacks a file that it needs."""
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
        except Exception as error:  # tokenizers raises plain Exception
            raise SaysoError(f"Cannot read {path}: {describe_error(error)}.", self.repair) from error


def _is_shard(name: object) -> bool:
    return isinstance(name, str) and name.endswith(".safetensors") and Path(name).name == name
