"""Reads a config into the one decoder shape that the graphs implement, or says why it does not fit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sayso.arrays import Floats
from sayso.checkpoint.tensors import FLOAT_TYPES, StoredTensor

_GRANITES = ("granite", "granitemoehybrid")
_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", *_GRANITES)
_MOST_LAYERS = 1000

# transformers' values for what a config leaves out, where families differ.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 131072, "sliding_window": 4096, "num_key_value_heads": 8},
    "qwen2": {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28},
    "qwen3": {
        "max_position_embeddings": 32768,
        "sliding_window": 4096,
        "max_window_layers": 28,
        "head_dim": 128,
    },
    "granite": {"max_position_embeddings": 2048},
    "granitemoehybrid": {"max_position_embeddings": 2048, "num_local_experts": 8},
}


class UnsupportedError(Exception):
    """The checkpoint uses something that this runtime does not implement. The message names it."""


@dataclass(frozen=True)
class DecoderConfig:
    width: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    epsilon: float
    windows: tuple[int | None, ...]  # per layer: the sliding window, or None for full attention
    frequencies: Floats  # [head_size / 2]: RoPE's inverse frequencies
    attention_scale: float
    embedding_scale: float
    residual_scale: float
    logit_scale: float
    tied: bool  # whether the output layer is the embedding table
    mlp_width: int
    fused_mlp: bool  # whether the gate and up projections are stored as one matrix
    head_norms: bool  # QK norm: an RMSNorm on each query and key head
    biased: frozenset[str]  # the projections that have a bias

    @property
    def layers(self) -> int:
        return len(self.windows)


def read_decoder(config: Mapping[str, Any]) -> DecoderConfig:
    family = config.get("model_type")
    if family not in _FAMILIES:
        raise UnsupportedError(f"the {family!r} architecture")
    config = {**_DEFAULTS[family], **config}
    for key, plain in {
        "hidden_act": "silu",
        "normalization_function": "rmsnorm",
        "num_local_experts": 0,
        "partial_rotary_factor": 1,
        "quantization_config": None,
        "rope_interleaved": False,
        "is_causal": True,
        "attn_logit_softcapping": None,
        "final_logit_softcapping": None,
    }.items():
        if config.get(key) not in (None, plain):
            raise UnsupportedError(key if plain is None else f"{key}={config[key]!r}")
    if family == "granitemoehybrid" and config.get("position_embedding_type") != "rope":
        raise UnsupportedError(f"position_embedding_type={config.get('position_embedding_type')!r}")
    try:
        width, heads = config["hidden_size"], config["num_attention_heads"]
        head_size = config.get("head_dim") or width // heads
        scales = config if family in _GRANITES else {"attention_multiplier": head_size**-0.5}
        fused = family == "granitemoehybrid"
        architecture = DecoderConfig(
            width=width,
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_size=head_size,
            vocabulary=config["vocab_size"],
            context=config["max_position_embeddings"],
            epsilon=config.get("rms_norm_eps", 1e-6),
            windows=_windows(config),
            frequencies=_frequencies(config, head_size),
            attention_scale=scales.get("attention_multiplier", 1.0),
            embedding_scale=scales.get("embedding_multiplier", 1.0),
            residual_scale=scales.get("residual_multiplier", 1.0),
            logit_scale=1 / scales.get("logits_scaling", 1.0),
            tied=config.get("tie_word_embeddings", False),
            mlp_width=config["shared_intermediate_size" if fused else "intermediate_size"],
            fused_mlp=fused,
            head_norms=family == "qwen3",
            biased=_biased(config),
        )
    except KeyError as error:
        raise UnsupportedError(f"a config without {error}") from error
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise UnsupportedError(f"a malformed config ({error})") from error
    _check_numbers(architecture)
    return architecture


def _check_numbers(a: DecoderConfig) -> None:
    sizes = [a.width, a.heads, a.kv_heads, a.head_size, a.vocabulary, a.context, a.mlp_width, a.layers]
    sizes += [window for window in a.windows if window is not None]
    scales = [a.epsilon, a.attention_scale, a.embedding_scale, a.residual_scale, a.logit_scale]
    wrong: list[float] = [size for size in sizes if type(size) is not int or size < 1]
    wrong += [scale for scale in scales if type(scale) not in (int, float) or not math.isfinite(scale)]
    if wrong:
        raise UnsupportedError(f"a malformed config ({wrong[0]!r} as a size or scale)")
    if a.heads % a.kv_heads or a.head_size % 2:
        raise UnsupportedError(f"{a.heads} heads of size {a.head_size} over {a.kv_heads} key heads")


def _biased(config: Mapping[str, Any]) -> frozenset[str]:
    family = config["model_type"]
    if family == "qwen2":
        return frozenset(f"self_attn.{part}_proj" for part in "qkv")
    attention = "qkvo" if config.get("attention_bias") and family != "mistral" else ""
    mlp = ("gate", "up", "down") if config.get("mlp_bias") and family in ("llama", "granite") else ()
    return frozenset(
        [*(f"self_attn.{part}_proj" for part in attention), *(f"mlp.{part}_proj" for part in mlp)]
    )


def _windows(config: Mapping[str, Any]) -> tuple[int | None, ...]:
    family, layers = config["model_type"], config["num_hidden_layers"]
    if layers > _MOST_LAYERS:
        raise UnsupportedError(f"{layers} layers")
    kinds = config.get("layer_types") or config.get("layers_block_type")
    if family == "mistral":
        kinds = kinds or ["sliding_attention"] * layers
    elif family.startswith("qwen"):
        if not config.get("use_sliding_window"):
            config = {**config, "sliding_window": None}
        sliding = [layer >= config["max_window_layers"] for layer in range(layers)]
        kinds = kinds or ["sliding_attention" if slides else "attention" for slides in sliding]
    elif kinds is None:
        kinds = ["mamba" if family == "granitemoehybrid" else "attention"] * layers
    known = {"attention": None, "full_attention": None}
    if "sliding_window" in _DEFAULTS[family]:
        known["sliding_attention"] = config["sliding_window"]
    if len(kinds) != layers:
        raise UnsupportedError(f"{len(kinds)} layer_types for {layers} layers")
    if unknown := set(kinds) - set(known):
        raise UnsupportedError(f"{min(map(str, unknown))} layers")
    return tuple(known[kind] for kind in kinds)


def _frequencies(config: Mapping[str, Any], head_size: int) -> Floats:
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    kind = rope.get("rope_type", rope.get("type", "default"))
    known = {"rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings"}
    extra = set(rope) - known - {"low_freq_factor", "high_freq_factor"}
    if rope.get("partial_rotary_factor") == 1:
        extra.remove("partial_rotary_factor")
    if kind not in ("default", "linear", "llama3"):
        raise UnsupportedError(f"{kind} rope scaling")
    if extra:
        raise UnsupportedError(f"the rope setting {min(extra)}")
    theta = rope.get("rope_theta") or config.get("rope_theta") or 10000.0
    frequencies = float(theta) ** -(np.arange(0, head_size, 2) / head_size)
    if kind == "linear":
        frequencies /= rope["factor"]
    elif kind == "llama3":  # low frequencies are scaled, high ones kept, and those between are blended
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        frequencies *= kept + (1 - kept) / rope["factor"]
    return np.asarray(frequencies, np.float32)


def check_weights(a: DecoderConfig, weights: Mapping[str, StoredTensor]) -> None:
    """Refuse a checkpoint that lacks a tensor, or has one that the graphs would leave unused."""
    queries, keys = a.heads * a.head_size, a.kv_heads * a.head_size
    parts: dict[str, tuple[int, ...]] = {
        "input_layernorm": (a.width,),
        "post_attention_layernorm": (a.width,),
        "self_attn.q_proj": (queries, a.width),
        "self_attn.k_proj": (keys, a.width),
        "self_attn.v_proj": (keys, a.width),
        "self_attn.o_proj": (a.width, queries),
    }
    if a.fused_mlp:
        parts["shared_mlp.input_linear"] = (2 * a.mlp_width, a.width)
        parts["shared_mlp.output_linear"] = (a.width, a.mlp_width)
    else:
        parts["mlp.gate_proj"] = parts["mlp.up_proj"] = (a.mlp_width, a.width)
        parts["mlp.down_proj"] = (a.width, a.mlp_width)
    if a.head_norms:
        parts["self_attn.q_norm"] = parts["self_attn.k_norm"] = (a.head_size,)
    needed: dict[str, tuple[int, ...]] = {
        "model.embed_tokens.weight": (a.vocabulary, a.width),
        "model.norm.weight": (a.width,),
    }
    if not a.tied or "lm_head.weight" in weights:
        needed["lm_head.weight"] = (a.vocabulary, a.width)
    optional = set()
    for layer in range(a.layers):
        block = f"model.layers.{layer}"
        needed |= {f"{block}.{part}.weight": shape for part, shape in parts.items()}
        needed |= {f"{block}.{part}.bias": parts[part][:1] for part in sorted(a.biased)}
        optional.add(f"{block}.self_attn.rotary_emb.inv_freq")
    for name, shape in needed.items():
        if name not in weights:
            raise UnsupportedError(f"a checkpoint without {name}")
        if shape != weights[name].shape:
            raise UnsupportedError(f"{name} of shape {weights[name].shape}, where the config says {shape}")
    for name, stored in weights.items():
        if name not in needed and name not in optional and 0 not in stored.shape:
            raise UnsupportedError(f"the tensor {name}")
        if stored.dtype not in FLOAT_TYPES:
            raise UnsupportedError(f"{stored.dtype} weights")
