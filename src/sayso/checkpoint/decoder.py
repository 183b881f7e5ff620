"""Reads a config into the one decoder shape that the runtimes implement, or says why it does not fit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sayso.arrays import Floats
from sayso.checkpoint.interface import Checkpoint, UnsupportedError
from sayso.checkpoint.rope import Rope, read_ropes
from sayso.checkpoint.tensors import FLOAT_TYPES, StoredTensor

_GRANITES = ("granite", "granitemoehybrid")
_MOST_LAYERS = 1000
_MOST_HEAD_SIZE = 1 << 16  # RoPE's table is made before any weight can show that the size is wrong

_QWEN = {
    "max_position_embeddings": 32768,
    "use_sliding_window": False,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
# The families, with transformers' values for what a config leaves out, where they differ.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 131072, "sliding_window": 4096, "num_key_value_heads": 8},
    "qwen2": _QWEN,
    "qwen3": {**_QWEN, "head_dim": 128},
    "granite": {"max_position_embeddings": 2048},
    "granitemoehybrid": {"max_position_embeddings": 2048, "num_local_experts": 8},
    "phi3": {
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "sliding_window": None,
        "rms_norm_eps": 1e-5,
    },
    "smollm3": {
        "max_position_embeddings": 32768,
        "use_sliding_window": False,
        "sliding_window": None,
        "num_key_value_heads": 4,
        "no_rope_layer_interval": 4,
        "rope_theta": 2e6,
        "tie_word_embeddings": True,
    },
    "gemma3_text": {  # the models that also see leave most of these out
        "max_position_embeddings": 131072,
        "vocab_size": 262208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
        "tie_word_embeddings": True,
    },
}


@dataclass(frozen=True)
class DecoderConfig:
    family: str
    width: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    epsilon: float
    windows: tuple[int | None, ...]  # per layer: the sliding window, or None for full attention
    ropes: tuple[Rope, ...]
    layer_ropes: tuple[int | None, ...]  # per layer: its index in `ropes`, or None if it has no positions
    attention_scale: float
    embedding_scale: float
    residual_scale: float
    logit_scale: float
    tied: bool  # whether the output layer is the embedding table
    mlp_width: int
    gelu: bool  # the MLP's activation is GELU in its tanh form, and not SiLU
    gain_offset: float  # what is added to each norm's stored weight
    head_norms: bool  # QK norm: an RMSNorm on each query and key head
    mlp_norm: str  # the name of the norm before the MLP
    post_norms: tuple[str, ...]  # those on attention's and the MLP's outputs, if they have any
    biased: frozenset[str]  # the projections that have a bias

    @property
    def layers(self) -> int:
        return len(self.windows)

    @property
    def frequencies(self) -> Floats:
        """RoPE's, where all layers have the same."""
        return self.ropes[0].frequencies

    @property
    def fused_mlp(self) -> bool:
        """Whether the MLP is Granite 4's, whose gate and up projections are one matrix."""
        return self.family == "granitemoehybrid"

    @property
    def norms(self) -> dict[str, int]:
        """A block's norms, and their sizes."""
        heads = ("self_attn.q_norm", "self_attn.k_norm") if self.head_norms else ()
        wide = ("input_layernorm", self.mlp_norm, *self.post_norms)
        return dict.fromkeys(wide, self.width) | dict.fromkeys(heads, self.head_size)

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """A block's matrices, and their shapes."""
        queries, keys, mlp = self.heads * self.head_size, self.kv_heads * self.head_size, self.mlp_width
        qkv = {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": keys}
        gate_up, down = {"mlp.gate_proj": mlp, "mlp.up_proj": mlp}, "mlp.down_proj"
        if self.fused_mlp:
            gate_up, down = {"shared_mlp.input_linear": 2 * mlp}, "shared_mlp.output_linear"
        elif self.family == "phi3":
            qkv, gate_up = {"self_attn.qkv_proj": queries + 2 * keys}, {"mlp.gate_up_proj": 2 * mlp}
        reading = {name: (outputs, self.width) for name, outputs in (qkv | gate_up).items()}
        return reading | {"self_attn.o_proj": (self.width, queries), down: (self.width, mlp)}


def read_decoder(config: Mapping[str, Any]) -> DecoderConfig:
    if config.get("model_type") == "gemma3" and isinstance(text := config.get("text_config"), dict):
        shared = {key: config[key] for key in ("quantization_config", "tie_word_embeddings") if key in config}
        config = {"model_type": "gemma3_text", **text, **shared}
    family = config.get("model_type")
    if not isinstance(family, str) or family not in _DEFAULTS:
        raise UnsupportedError(f"the {family!r} architecture")
    config = {**_DEFAULTS[family], **config}
    gemma = family == "gemma3_text"
    for key, plain in {
        **({"hidden_activation": "gelu_pytorch_tanh"} if gemma else {"hidden_act": "silu"}),
        "normalization_function": "rmsnorm",
        "num_local_experts": 0,
        "quantization_config": None,
        "rope_interleaved": False,
        "is_causal": True,
        "use_bidirectional_attention": False,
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
        if head_size > _MOST_HEAD_SIZE:
            raise ValueError(f"heads of size {head_size}")
        scales = config if family in _GRANITES else {"attention_multiplier": head_size**-0.5}
        if gemma:
            scales = {
                "attention_multiplier": config["query_pre_attn_scalar"] ** -0.5,
                "embedding_multiplier": width**0.5,
            }
        ropes = read_ropes(config, head_size)
        decoder = DecoderConfig(
            family=family,
            width=width,
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_size=head_size,
            vocabulary=config["vocab_size"],
            context=min(rope.context for rope in ropes),
            epsilon=config.get("rms_norm_eps", 1e-6),
            windows=_windows(config),
            ropes=ropes,
            layer_ropes=_layer_ropes(config),
            attention_scale=scales.get("attention_multiplier", 1.0),
            embedding_scale=scales.get("embedding_multiplier", 1.0),
            residual_scale=scales.get("residual_multiplier", 1.0),
            logit_scale=1 / scales.get("logits_scaling", 1.0),
            tied=config.get("tie_word_embeddings", False),
            mlp_width=config[
                "shared_intermediate_size" if family == "granitemoehybrid" else "intermediate_size"
            ],
            gelu=gemma,
            gain_offset=float(gemma),
            head_norms=gemma or family == "qwen3",
            mlp_norm="pre_feedforward_layernorm" if gemma else "post_attention_layernorm",
            post_norms=("post_attention_layernorm", "post_feedforward_layernorm") if gemma else (),
            biased=_biased(config),
        )
    except KeyError as error:
        raise UnsupportedError(f"a config without {error}") from error
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise UnsupportedError(f"a malformed config ({error})") from error
    _check_numbers(decoder)
    return decoder


def _check_numbers(c: DecoderConfig) -> None:
    sizes = [c.width, c.heads, c.kv_heads, c.head_size, c.vocabulary, c.context, c.mlp_width, c.layers]
    sizes += [window for window in c.windows if window is not None]
    scales = [c.epsilon, c.attention_scale, c.embedding_scale, c.residual_scale, c.logit_scale]
    scales += [rope.scale for rope in c.ropes]
    wrong: list[float] = [size for size in sizes if type(size) is not int or size < 1]
    wrong += [scale for scale in scales if type(scale) not in (int, float) or not math.isfinite(scale)]
    if wrong:
        raise UnsupportedError(f"a malformed config ({wrong[0]!r} as a size or scale)")
    if c.heads % c.kv_heads or c.head_size % 2:
        raise UnsupportedError(f"{c.heads} heads of size {c.head_size} over {c.kv_heads} key heads")


def _biased(config: Mapping[str, Any]) -> frozenset[str]:
    family = config["model_type"]
    if family == "qwen2":
        return frozenset(f"self_attn.{part}_proj" for part in "qkv")
    attention = "qkvo" if config.get("attention_bias") and family not in ("mistral", "phi3") else ""
    mlp = (
        ("gate", "up", "down") if config.get("mlp_bias") and family in ("llama", "granite", "smollm3") else ()
    )
    return frozenset(
        [*(f"self_attn.{part}_proj" for part in attention), *(f"mlp.{part}_proj" for part in mlp)]
    )


def _layer_kinds(config: Mapping[str, Any]) -> Sequence[str]:
    family, layers = config["model_type"], config["num_hidden_layers"]
    if layers > _MOST_LAYERS:
        raise UnsupportedError(f"{layers} layers")
    kinds: Sequence[str] | None = config.get("layer_types") or config.get("layers_block_type")
    if kinds:
        if len(kinds) != layers:
            raise UnsupportedError(f"{len(kinds)} layer_types for {layers} layers")
        return kinds
    if family == "granitemoehybrid":
        return ["mamba"] * layers
    if family.startswith("qwen"):
        sliding = [layer >= config["max_window_layers"] for layer in range(layers)]
    elif family == "gemma3_text":
        sliding = [(layer + 1) % config["sliding_window_pattern"] != 0 for layer in range(layers)]
    elif family == "smollm3":
        sliding = [rope is None for rope in _layer_ropes(config)]
    else:
        sliding = [family in ("mistral", "phi3")] * layers
    return ["sliding_attention" if slides else "attention" for slides in sliding]


def _windows(config: Mapping[str, Any]) -> tuple[int | None, ...]:
    kinds, defaults = _layer_kinds(config), _DEFAULTS[config["model_type"]]
    known = {"attention": None, "full_attention": None}
    if "sliding_window" in defaults:
        is_off = "use_sliding_window" in defaults and not config["use_sliding_window"]
        known["sliding_attention"] = None if is_off else config["sliding_window"]
    if unknown := set(kinds) - set(known):
        raise UnsupportedError(f"{min(map(str, unknown))} layers")
    return tuple(known[kind] for kind in kinds)


def _layer_ropes(config: Mapping[str, Any]) -> tuple[int | None, ...]:
    layers = range(config["num_hidden_layers"])
    if config["model_type"] == "gemma3_text":
        return tuple(int(kind == "sliding_attention") for kind in _layer_kinds(config))
    if config["model_type"] == "smollm3":  # despite its name, the list has a 1 for each layer that has RoPE
        turning = config.get("no_rope_layers") or [(n + 1) % config["no_rope_layer_interval"] for n in layers]
        return tuple(0 if turning[layer] else None for layer in layers)
    return (0,) * len(layers)


def decoder_tensors(checkpoint: Checkpoint) -> Mapping[str, StoredTensor]:
    """Of a Gemma 3 that also sees, those of its text model, named as if that were alone."""
    if checkpoint.config.get("model_type") != "gemma3":
        return checkpoint.tensors
    return {
        name.replace("language_model.", "", 1): tensor
        for name, tensor in checkpoint.tensors.items()
        if not name.removeprefix("model.").startswith(("vision_tower.", "multi_modal_projector."))
    }


def check_weights(c: DecoderConfig, weights: Mapping[str, StoredTensor]) -> None:
    """Refuse a checkpoint that lacks a tensor, or has one that the runtimes would leave unused."""
    parts: dict[str, tuple[int, ...]] = {**{name: (size,) for name, size in c.norms.items()}, **c.projections}
    needed: dict[str, tuple[int, ...]] = {
        "model.embed_tokens.weight": (c.vocabulary, c.width),
        "model.norm.weight": (c.width,),
    }
    if not c.tied or "lm_head.weight" in weights:
        needed["lm_head.weight"] = (c.vocabulary, c.width)
    optional = set()
    for layer in range(c.layers):
        block = f"model.layers.{layer}"
        needed |= {f"{block}.{part}.weight": shape for part, shape in parts.items()}
        needed |= {f"{block}.{part}.bias": parts[part][:1] for part in sorted(c.biased)}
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
