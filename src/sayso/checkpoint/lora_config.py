"""PEFT's adapter_config.json: what merging needs of it, or the name of a variant that is no plain LoRA."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import regex  # type: ignore[import-untyped]

from sayso.checkpoint.folder import LORA_CONFIG, FolderCheckpoint
from sayso.errors import SaysoError
from sayso.messages import describe_error, show

_PLAIN: dict[str, tuple[object, ...]] = {
    "peft_type": ("LORA",),
    "task_type": (None, "CAUSAL_LM", "SEQ_2_SEQ_LM", "FEATURE_EXTRACTION"),
    # The others, such as PiSSA and LoftQ, change the base's weights before training.
    "init_lora_weights": (None, True, False, "gaussian", "eva", "orthogonal", "nora"),
}
# A variant is turned on by a flag, a list or a config of its own. These are honoured, or change no weight.
_KNOWN = {
    *_PLAIN,
    *("rank_pattern", "alpha_pattern", "use_rslora", "modules_to_save", "ensure_weight_tying"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "fan_in_fan_out"),
    *(
        "target_modules_to_tie",
        "modules_to_tie",
        "auto_mapping",
        "inference_mode",
        "runtime_config",
        "eva_config",
    ),
}
_PATTERN_SECONDS = 1


@dataclass(frozen=True)
class LoraConfig:
    base: str
    base_revision: str | None
    ranks: Sequence[tuple[regex.Pattern[str], float]]  # the first pattern that fits a module's name counts
    alphas: Sequence[tuple[regex.Pattern[str], float]]
    rank_stabilized: bool
    copied: Sequence[str]

    def rank_and_alpha(self, module: str) -> tuple[float, float]:
        try:
            rank, alpha = (
                next(value for pattern, value in patterns if pattern.match(module, timeout=_PATTERN_SECONDS))
                for patterns in (self.ranks, self.alphas)
            )
        except TimeoutError:
            raise SaysoError(f"A pattern in {LORA_CONFIG} takes too long to match.", "Simplify it.") from None
        return rank, alpha

    def copies(self, tensor: str) -> bool:
        """Whether PEFT trained a copy of the tensor's module."""
        return tensor.rpartition(".")[0].endswith(tuple(self.copied))


def read_lora_config(adapter: FolderCheckpoint) -> LoraConfig:
    config, file = adapter.json(LORA_CONFIG), adapter.path / LORA_CONFIG
    variants = [f"{key}={show(config.get(key))}" for key in _PLAIN if config.get(key) not in _PLAIN[key]]
    variants += [k for k, v in config.items() if k not in _KNOWN and v and isinstance(v, bool | list | dict)]
    if variants:
        raise SaysoError(
            f"{adapter.name} is not a plain LoRA: it has {variants[0]}.",
            "Merge it with PEFT's merge_and_unload, and load what that saves.",
        )
    if not isinstance(base := config.get("base_model_name_or_path"), str) or not base:
        raise SaysoError(f"{file} names no base model.", "Set its base_model_name_or_path.")
    try:
        ranks = _patterns(config.get("rank_pattern") or {}, config.get("r", 8))
        alphas = _patterns(config.get("alpha_pattern") or {}, config.get("lora_alpha", 8))
        copied = [str(name) for name in config.get("modules_to_save") or ()]
    except (AttributeError, TypeError, ValueError, OverflowError, regex.error) as error:
        raise SaysoError(f"{file} is damaged ({describe_error(error)}).", adapter.repair) from error
    return LoraConfig(base, config.get("revision"), ranks, alphas, bool(config.get("use_rslora")), copied)


def _patterns(special: Mapping[str, Any], usual: Any) -> list[tuple[regex.Pattern[str], float]]:
    """A pattern stands for the end of a module's name, as in PEFT."""
    values = [*special.items(), ("(?s:.*)", usual)]
    if wrong := [value for _, value in values if type(value) not in (int, float) or not math.isfinite(value)]:
        raise ValueError(f"{show(wrong[0])} is no rank or alpha")
    return [(regex.compile(rf"(.*\.)?({pattern})$"), value) for pattern, value in values]
