"""A PEFT LoRA and its base, as the model that merging them would give. Each tensor is merged as it is read."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats
from sayso.checkpoint.encoder import is_encoder
from sayso.checkpoint.folder import LORA_CONFIG, LORA_WEIGHTS, FolderCheckpoint
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.lora_config import LoraConfig
from sayso.checkpoint.tensors import FLOAT_TYPES, StoredTensor
from sayso.errors import SaysoError

_FACTOR = re.compile(r"(.+)\.lora_(?:([AB])\.weight|embedding_([AB]))")
# A class of transformers puts these before its tensors' names, and a checkpoint may not.
_WRAPPERS = ("model", "transformer", "bert", "roberta", "mpnet", "base_layer")
_EMBEDDINGS = ("embed_tokens.weight", "wte.weight", "word_embeddings.weight")
_OUTPUT = "lm_head.weight"
_TRANSPOSED = ("gpt2", "openai-gpt")  # their blocks' matrices are [inputs, outputs]


@dataclass(frozen=True)
class MergedTensor(StoredTensor):
    base: StoredTensor
    a: StoredTensor  # [rank, inputs]
    b: StoredTensor  # [outputs, rank]
    scale: float
    transposed: bool  # the weight is [inputs, outputs]
    damaged: Callable[[str], SaysoError]

    def mapped(self) -> NDArray[Any]:
        return self.rows(0, self.shape[0])

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        left, right = (
            (self.a.mapped().T, self.b.mapped().T) if self.transposed else (self.b.mapped(), self.a.mapped())
        )
        left, right = left[start:stop].astype(np.float32), right.astype(np.float32)
        if not (np.isfinite(left).all() and np.isfinite(right).all()):
            raise self.damaged("it holds NaN or infinity")
        merged: Floats = (left * np.float32(self.scale)) @ right
        merged += self.base.rows(start, stop)
        return merged


@dataclass(frozen=True)
class LoraCheckpoint(Checkpoint):
    """The tokenizer and the chat template are the adapter's, where it was saved with them."""

    adapter: FolderCheckpoint
    settings: LoraConfig
    base: Checkpoint

    @cached_property
    def config(self) -> dict[str, Any]:
        config, tensors = dict(self.base.config), self.tensors
        if (name := self._embeddings) is None:
            return config
        changes: dict[str, Any] = {}
        if tensors[name].shape != self.base.tensors[name].shape:
            changes["vocab_size"] = tensors[name].shape[0]
        if _OUTPUT in tensors and any(tensors[n] is not self.base.tensors.get(n) for n in (name, _OUTPUT)):
            changes["tie_word_embeddings"] = False
        if isinstance(config.get("text_config"), dict):
            config["text_config"] = config["text_config"] | changes
        return config | changes

    @cached_property
    def tensors(self) -> Mapping[str, StoredTensor]:
        factors: dict[str, dict[str, StoredTensor]] = {}
        replaced: dict[str, StoredTensor] = {}
        for name, tensor in self.adapter.tensors.items():
            if tensor.dtype not in FLOAT_TYPES:
                raise self._damaged(f"{name} is {tensor.dtype}")
            if match := _FACTOR.fullmatch(name := name.removeprefix("base_model.model.")):
                factors.setdefault(match[1], {})[match[2] or match[3]] = tensor
            else:
                replaced[name] = tensor
        if not factors:
            raise self._damaged("it holds no LoRA weights")
        tensors = self._with_replaced(replaced)
        for module, pair in factors.items():
            name = self._place(f"{module}.weight")
            tensors[name] = self._merged(module, tensors[name], pair)
        if self._tied and tensors[_OUTPUT] is tensors[self._embeddings or ""]:
            del tensors[_OUTPUT]
        return tensors

    def _with_replaced(self, replaced: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
        """The base's tensors, with those that PEFT saved whole, and with a tied output layer as one of its own."""
        tensors, embeddings = dict(self.base.tensors), self._embeddings or ""
        tied = [embeddings, _OUTPUT] if self._tied else []
        if tied:
            tensors[_OUTPUT] = tensors[embeddings]
        # A module of modules_to_save is a copy, which unties it. Anything else is loaded into the shared weight.
        for name in sorted(replaced, key=self.settings.copies):
            place, tensor = self._place(name), replaced[name]
            grows = place in (embeddings, _OUTPUT) or place.endswith(f".{_OUTPUT}")
            if tensor.shape[grows:] != tensors[place].shape[grows:]:
                raise self._misfit(f"its {name} is {tensor.shape}, and the base's is {tensors[place].shape}")
            if tensor.shape != tensors[place].shape and self._tokenizer_source is self.base:
                raise SaysoError(
                    f"The LoRA {self.name} changes the vocabulary, and has no tokenizer.json.",
                    "Save its tokenizer in the same folder.",
                )
            shared = place in tied and not self.settings.copies(name)
            tensors |= dict.fromkeys(tied if shared else [place], tensor)
        return tensors

    def _merged(self, module: str, base: StoredTensor, pair: Mapping[str, StoredTensor]) -> MergedTensor:
        if len(pair) < 2:
            raise self._damaged(f"{module} has only one of lora_A and lora_B")
        a, b, (rank, alpha) = pair["A"], pair["B"], self.settings.rank_and_alpha(module)
        if a.shape[:1] != (rank,) or b.shape[1:] != (rank,):
            raise SaysoError(
                f"In {self.name}, {module} has factors of {a.shape} and {b.shape}, where the config says rank {rank}.",
                f"Use the {LORA_CONFIG} that was saved with these weights.",
            )
        is_table = f"base_model.model.{module}.lora_embedding_A" in self.adapter.tensors
        transposed = is_table or (self.base.config.get("model_type") in _TRANSPOSED and module != "lm_head")
        if (shape := (b.shape[0], *a.shape[1:])[:: -1 if transposed else 1]) != base.shape:
            raise self._misfit(f"its {module} is {shape}, and the base's is {base.shape}")
        scale = alpha / (math.sqrt(rank) if self.settings.rank_stabilized else rank)
        return MergedTensor("F32", base.shape, base, a, b, scale, transposed, self._damaged)

    def _place(self, name: str) -> str:
        """The base's name for one of the adapter's tensors."""
        if (found := self._places.get(_unwrapped(name))) is None:
            raise self._misfit(f"the base has no place for {name}")
        return found

    @cached_property
    def _places(self) -> dict[str, str]:
        names = [*self.base.tensors, *([_OUTPUT] if self._tied else [])]
        return {_unwrapped(name): name for name in names}

    @cached_property
    def _embeddings(self) -> str | None:
        """The name of a language model's embeddings."""
        names = (name for name in self.base.tensors if name.endswith(_EMBEDDINGS))
        return (
            None if is_encoder(self.base) or self.base.config.get("is_encoder_decoder") else next(names, None)
        )

    @cached_property
    def _tied(self) -> bool:
        stored = any(name.endswith(_OUTPUT) for name in self.base.tensors)
        return self._embeddings is not None and not stored

    def _damaged(self, cause: str) -> SaysoError:
        return SaysoError(f"{self.adapter.path / LORA_WEIGHTS} is damaged ({cause}).", self.repair)

    def _misfit(self, cause: str) -> SaysoError:
        return SaysoError(
            f"The LoRA {self.name} does not fit {self.base.name}: {cause}.",
            f"Set base_model_name_or_path in its {LORA_CONFIG} to the model that it was trained on.",
        )

    @property
    def fingerprint(self) -> str:
        return self._joined(self.base.fingerprint)[:32]

    @property
    def digest(self) -> str | None:
        return self.base.digest and self._joined(self.base.digest)

    def _joined(self, of_base: str) -> str:
        """Of its config only the scales count, so that where the base lies may be corrected."""
        scales = sorted((name, t.scale) for name, t in self.tensors.items() if isinstance(t, MergedTensor))
        return hashlib.sha256(repr((of_base, self.adapter.digest, scales)).encode()).hexdigest()

    def verify(self, *, afresh: bool = False) -> None:
        self.adapter.verify(afresh=afresh)
        self.base.verify(afresh=afresh)

    @property
    def repair(self) -> str:
        return self.adapter.repair

    @property
    def sources(self) -> list[Path]:
        return [*self.adapter.sources, *self.base.sources]

    @property
    def weight_files(self) -> list[Path]:
        return [*self.adapter.weight_files, self.adapter.path / LORA_CONFIG, *self.base.weight_files]

    @property
    def _tokenizer_source(self) -> Checkpoint:
        return self.adapter if self.adapter.has("tokenizer.json") else self.base

    @property
    def tokenizer_json(self) -> str:
        return self._tokenizer_source.tokenizer_json

    @property
    def tokenizer_config(self) -> dict[str, Any]:
        return self.base.tokenizer_config | self.adapter.tokenizer_config

    @property
    def chat_template(self) -> str | None:
        return self.adapter.chat_template or self.base.chat_template

    def json(self, file: str) -> dict[str, Any]:
        return self.adapter.json(file) or self.base.json(file)


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)
