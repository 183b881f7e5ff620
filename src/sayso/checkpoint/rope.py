"""Reads a config's rotary position embeddings, in either of transformers' spellings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sayso.arrays import Floats
from sayso.checkpoint.interface import UnsupportedError

_ORIGINAL = "original_max_position_embeddings"
_SETTINGS = {
    *("rope_type", "type", "rope_theta", "partial_rotary_factor", "factor", _ORIGINAL),
    *("low_freq_factor", "high_freq_factor", "short_factor", "long_factor", "attention_factor"),
}


@dataclass(frozen=True)
class Rope:
    frequencies: Floats  # the inverse frequencies: one for each pair of a head's channels that turn
    scale: float  # of the cosines and sines
    context: int  # how many positions it holds for


def read_ropes(config: Mapping[str, Any], head_size: int) -> tuple[Rope, ...]:
    """That of all layers, or in Gemma 3 that of the full ones and then that of the sliding ones."""
    if config["model_type"] != "gemma3_text":
        return (_read(config, config.get("rope_scaling") or config.get("rope_parameters") or {}, head_size),)
    kinds = config.get("rope_parameters") or {}
    if extra := set(kinds) - {"full_attention", "sliding_attention"}:
        raise UnsupportedError(f"the rope setting {min(extra)}")
    full = (kinds.get("full_attention") or {}) | (config.get("rope_scaling") or {})
    sliding = {"rope_theta": config["rope_local_base_freq"]} | (kinds.get("sliding_attention") or {})
    return _read(config, full, head_size), _read(config, sliding, head_size)


def _read(config: Mapping[str, Any], rope: Mapping[str, Any], head_size: int) -> Rope:
    kind, is_phi = rope.get("rope_type", rope.get("type", "default")), config["model_type"] == "phi3"
    if is_phi and kind in ("su", "yarn"):  # its older names
        kind = "longrope"
    if kind not in ("default", "linear", "llama3", "longrope"):
        raise UnsupportedError(f"{kind} rope scaling")
    if extra := set(rope) - _SETTINGS:
        raise UnsupportedError(f"the rope setting {min(extra)}")
    share = rope.get("partial_rotary_factor", config.get("partial_rotary_factor"))
    size = head_size if share is None else int(head_size * share)
    if size != head_size and not (is_phi and 0 < size < head_size and size % 2 == 0):
        raise UnsupportedError(f"partial_rotary_factor={share!r}")

    theta = rope.get("rope_theta") or config.get("rope_theta") or 10000.0
    frequencies = float(theta) ** -(np.arange(0, size, 2) / size)
    scale, context = 1.0, config["max_position_embeddings"]
    if kind == "linear":
        frequencies /= rope["factor"]
    elif kind == "llama3":  # low frequencies are scaled, high ones kept, and those between are blended
        turns = rope[_ORIGINAL] * frequencies / (2 * math.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        frequencies *= kept + (1 - kept) / rope["factor"]
    elif kind == "longrope":
        # Past the original length every earlier position is rotated anew, so no cached prefix would hold.
        original = config.get(_ORIGINAL) or rope.get(_ORIGINAL, context)
        stretch = max(rope.get("factor") or context / original, 1)
        frequencies /= np.array(rope["short_factor"], float).reshape(len(frequencies))
        scale = rope.get("attention_factor") or math.sqrt(1 + math.log(stretch) / math.log(original))
        context = original
    return Rope(np.asarray(frequencies, np.float32), scale, context)
