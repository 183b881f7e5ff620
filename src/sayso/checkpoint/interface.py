"""What sayso needs from a stored model. A new file format is a subclass, which `source.py` chooses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sayso.checkpoint.tensors import StoredTensor
from sayso.errors import SaysoError


class UnsupportedError(Exception):
    """The checkpoint uses something that this runtime does not implement. The message names it."""


@dataclass(frozen=True)
class Checkpoint(ABC):
    """Whatever the source, settings and tensors go by their names in transformers."""

    name: str
    """The name on the hub, or an absolute path."""
    revision: str | None = field(default=None, kw_only=True)
    """The hub's commit."""

    @property
    @abstractmethod
    def config(self) -> dict[str, Any]: ...

    @property
    @abstractmethod
    def tensors(self) -> Mapping[str, StoredTensor]:
        """Its weights. None is read until it is asked for."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """The same for the same weights, wherever they lie. It samples them, so it may miss a small change."""

    @property
    def digest(self) -> str | None:
        """A SHA-256 of all its weights, where one can be known."""
        return None

    @property
    def is_converted(self) -> bool:
        """Whether its weights are another checkpoint's in a new format, and perhaps quantized."""
        return False

    def verify(self, *, afresh: bool = False) -> None:  # noqa: B027 - a format may have nothing to check
        """Raise if its weights are known to be damaged, or have changed since the first call.

        A file is read whole only once while it is not written to, unless `afresh`.
        """

    @property
    def repair(self) -> str:
        """What to do about a damaged file."""
        return "Restore or download the file again."

    @property
    @abstractmethod
    def tokenizer_json(self) -> str:
        """As tokenizer.json would hold it."""

    @property
    def tokenizer_config(self) -> dict[str, Any]:
        """Such as `eos_token`."""
        return {}

    @property
    def chat_template(self) -> str | None:
        """Its Jinja source. A base model has none."""
        return None

    @property
    def markers(self) -> dict[str, Any] | None:
        """The settings that `sayso train` stores with a marker encoder."""
        return None

    def json(self, file: str) -> dict[str, Any]:
        """Further settings, by the name of their file in a folder, or nothing."""
        return {}

    @property
    def sources(self) -> list[Path]:
        """The folders and files that it is read from. The first is the one that its name stands for."""
        return []

    @property
    def weight_files(self) -> list[Path]:
        """Every file that its tensors depend on."""
        return []

    @property
    def folder(self) -> Path:
        """For code that needs the files themselves, as training does."""
        raise SaysoError(
            f"This needs a whole model's folder, and {self.name} is not one.",
            "Use the model's safetensors release, with any LoRA merged in.",
        )
