"""One GGUF file, or the parts of a split one, as a checkpoint."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from sayso.checkpoint.decoder import check_weights, read_decoder
from sayso.checkpoint.files import FileCheckpoint
from sayso.checkpoint.gguf.config import FAMILIES, Factors, read_config, read_family
from sayso.checkpoint.gguf.header import Header, read_header
from sayso.checkpoint.gguf.tensors import Placed, check_types, named_tensors
from sayso.checkpoint.gguf.vocabulary import Vocabulary
from sayso.checkpoint.interface import UnsupportedError
from sayso.checkpoint.snapshot import HubSnapshot
from sayso.checkpoint.tensors import StoredTensor
from sayso.errors import SaysoError
from sayso.messages import describe_error

_TEMPLATE = "tokenizer.chat_template"


@dataclass(frozen=True)
class Contents:
    config: dict[str, Any]
    tensors: Mapping[str, StoredTensor]
    vocabulary: Vocabulary
    template: str | None
    tool_template: str | None


@dataclass(frozen=True)
class GgufCheckpoint(FileCheckpoint):
    files: tuple[str, ...]
    """Its parts in order, below `path`."""
    snapshot: HubSnapshot | None = field(default=None, compare=False)

    @property
    def sources(self) -> list[Path]:
        return self.weight_files

    @property
    def weight_files(self) -> list[Path]:
        return [self.path / name for name in self.files]

    @property
    def is_converted(self) -> bool:
        return True

    @property
    def verified_files(self) -> list[str]:
        return list(self.files)

    @property
    def expected_digests(self) -> Mapping[str, str]:
        snapshot = self.snapshot
        return {name: digest for name in self.files if snapshot and (digest := snapshot.hub_digest(name))}

    @property
    def repair(self) -> str:
        return self.snapshot.pull_command(f":{self.files[0]}") if self.snapshot else super().repair

    @property
    def config(self) -> dict[str, Any]:
        return self._contents.config

    @property
    def tensors(self) -> Mapping[str, StoredTensor]:
        return self._contents.tensors

    @property
    def tokenizer_json(self) -> str:
        with explained(self.weight_files[0], self.repair):
            return self._contents.vocabulary.to_json()

    @property
    def tokenizer_config(self) -> dict[str, Any]:
        named, for_tools = self._contents.vocabulary.named, self._contents.tool_template
        listed = [
            {"name": "default", "template": self.chat_template},
            {"name": "tool_use", "template": for_tools},
        ]
        return {**named, "chat_template": listed} if for_tools else named

    @property
    def chat_template(self) -> str | None:
        return self._contents.template

    def complete(self) -> Self:
        """Itself, unless it is damaged or cannot be run."""
        _ = self._contents
        return self

    @cached_property
    def _contents(self) -> Contents:
        headers = []
        for path in self.weight_files:
            with explained(path, self.repair), path.open("rb") as file:
                headers.append(header := read_header(file, os.fstat(file.fileno()).st_size))
                _check_norms(header, path)
        return read_contents(self.weight_files, headers, self.repair, _stored_factors)


def check_headers(paths: Sequence[Path], headers: Sequence[Header], repair: str) -> None:
    """Raise unless files with these headers could be run. It reads no weights."""
    read_contents(paths, headers, repair, lambda placed: [1.0] * placed.entry.shape[0])


def read_contents(
    paths: Sequence[Path], headers: Sequence[Header], repair: str, factors: Factors
) -> Contents:
    metadata = headers[0].metadata
    stored: dict[str, Placed] = {}
    for number, (path, header) in enumerate(zip(paths, headers, strict=True)):
        if (count := header.metadata.get("split.count") or 1) != len(paths):
            raise SaysoError(
                f"{path} is one of {count} parts, and its name does not say so.",
                "Give the parts their own names again, such as model-00001-of-00003.gguf.",
            )
        with explained(path, repair):
            if header.metadata.get("split.no", 0) != number:
                raise ValueError("it is another part than its name says")
        stored |= {name: Placed(entry, path) for name, entry in header.tensors.items()}
    with explained(paths[0], repair):
        vocabulary = Vocabulary.of(metadata, read_family(metadata))
        check_types(stored)
        config = read_config(metadata, stored, factors) | {"eos_token_id": vocabulary.end_tokens}
        decoder, tensors = read_decoder(config), named_tensors(stored, config)
        check_weights(decoder, tensors)
        template, for_tools = metadata.get(_TEMPLATE), metadata.get(f"{_TEMPLATE}.tool_use")
        if not isinstance(template, str | None):
            raise ValueError("its chat template is not text")
        return Contents(config, tensors, vocabulary, template, for_tools)


@contextmanager
def explained(file: Path, repair: str) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as reason:
        raise SaysoError(
            f"sayso cannot run {file}, a GGUF file with {reason}.",
            f"Use the model's safetensors release, or another file. It reads {', '.join(FAMILIES)}.",
        ) from None
    except OSError as error:
        raise SaysoError(f"Cannot read {file}: {describe_error(error)}.", repair) from error
    except KeyError as error:
        raise SaysoError(f"{file} is damaged (it has no {error}).", repair) from error
    except (ArithmeticError, TypeError, ValueError) as error:  # a key can hold a value of any type
        raise SaysoError(f"{file} is damaged ({describe_error(error)}).", repair) from error


def _stored_factors(placed: Placed) -> list[float]:
    return list(placed.floats(placed.raw())[0].astype(float).tolist())


def _check_norms(header: Header, path: Path) -> None:
    """The format has no checksum, but norms lie all through a file, and an unfinished download leaves zeros."""
    for name, entry in header.tensors.items():
        if name.endswith("norm.weight") and entry.kind.name == "F32":
            gains = Placed(entry, path).raw().view(np.float32)
            if not (gains.any() and np.isfinite(gains).all()):
                raise ValueError(f"{name} is all zeros, or not numbers")
