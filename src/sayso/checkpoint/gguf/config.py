"""A GGUF file's metadata as the config.json that it was converted from."""

from collections.abc import Callable, Mapping
from typing import Any

from sayso.checkpoint.gguf.tensors import Placed
from sayso.checkpoint.interface import UnsupportedError
from sayso.messages import show

FAMILIES = {
    "llama": "llama",  # Mistral too
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "granite": "granite",
    "gemma3": "gemma3_text",
    "phi3": "phi3",
    "smollm3": "smollm3",
}
_REQUIRED = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "max_position_embeddings": "context_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
}
_GEMMA_27B_LAYERS = 62  # its attention has another scale, which the file leaves out

Factors = Callable[[Placed], list[float]]
"""Reads RoPE's divisors, which GGUF keeps among the weights."""


def read_family(metadata: Mapping[str, Any]) -> str:
    if (kind := metadata.get("general.type", "model")) != "model":
        raise UnsupportedError(f"the type {show(kind)}, not a whole model")
    if not isinstance(name := metadata.get("general.architecture"), str) or name not in FAMILIES:
        raise UnsupportedError(f"the {show(name)} architecture")
    return FAMILIES[name]


def read_config(
    metadata: Mapping[str, Any], stored: Mapping[str, Placed], factors: Factors
) -> dict[str, Any]:
    """Raises KeyError for a missing key."""
    family, prefix = read_family(metadata), f"{metadata['general.architecture']}."
    own = {
        key.removeprefix(prefix): _uniform(key, v) for key, v in metadata.items() if key.startswith(prefix)
    }
    if own.get("expert_count"):
        raise UnsupportedError("experts")
    if own.get("pooling_type") or not own.get("attention.causal", True):
        raise UnsupportedError("a model that embeds or ranks, and writes no text")
    config: dict[str, Any] = {"model_type": family} | {key: own[theirs] for key, theirs in _REQUIRED.items()}
    heads = config["num_attention_heads"]
    head_size = own.get("attention.key_length") or config["hidden_size"] // heads
    config |= {
        "head_dim": head_size,
        "num_key_value_heads": own.get("attention.head_count_kv", heads),
        "vocab_size": stored["token_embd.weight"].entry.shape[0],
        "tie_word_embeddings": "output.weight" not in stored,
        "attention_bias": "blk.0.attn_output.bias" in stored,
        "mlp_bias": "blk.0.ffn_down.bias" in stored,
        "rope_theta": own.get("rope.freq_base", 1e6 if family == "gemma3_text" else 1e4),
        "bos_token_id": None,
        "pad_token_id": None,
    }
    if (turning := own.get("rope.dimension_count", head_size)) != head_size:
        config["partial_rotary_factor"] = (turning + 0.5) / head_size  # it is multiplied and rounded down
    return config | _rope_scaling(own, stored, factors) | _family_settings(own, config)


def _uniform(key: str, value: Any) -> Any:
    """A size may be given for each layer."""
    if not (isinstance(value, list) and key.endswith(("head_count", "head_count_kv", "feed_forward_length"))):
        return value
    if len(set(value)) != 1:
        raise UnsupportedError(f"layers that differ in {key}")
    return value[0]


def _rope_scaling(own: Mapping[str, Any], stored: Mapping[str, Placed], factors: Factors) -> dict[str, Any]:
    kind = own.get("rope.scaling.type", "linear")
    factor = own.get("rope.scaling.factor", own.get("rope.scale_linear")) or 1.0
    divisors = stored.get("rope_factors_short.weight") or stored.get("rope_freqs.weight")
    if kind not in ("none", "linear", "longrope"):
        raise UnsupportedError(f"{kind} rope scaling")
    linear = factor if kind == "linear" else 1.0
    if divisors is None:
        return {"rope_scaling": {"rope_type": "linear", "factor": linear}} if linear != 1 else {}
    # Llama 3's one list is LongRoPE whose short factors hold for the whole context.
    context = own["context_length"]
    original = (
        own["rope.scaling.original_context_length"] if "rope_factors_short.weight" in stored else context
    )
    short = [linear * each for each in factors(divisors)]
    scaling = {
        "rope_type": "longrope",
        "short_factor": short,
        "long_factor": short,  # sayso stays within the original context, so they are never used
        "factor": context / original,
        "attention_factor": own.get("rope.scaling.attn_factor", 1.0),
        "original_max_position_embeddings": original,
    }
    return {"rope_scaling": scaling, "original_max_position_embeddings": original}


def _family_settings(own: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    layers, head_size = config["num_hidden_layers"], config["head_dim"]
    window = own.get("attention.sliding_window") or None
    match config["model_type"]:
        case "granite":
            if not own.get("rope.scaling.finetuned", True):  # Granite's switch for RoPE
                raise UnsupportedError("no position embeddings")
            return {
                "attention_multiplier": own.get("attention.scale") or head_size**-0.5,
                "embedding_multiplier": own.get("embedding_scale") or 1.0,
                "residual_multiplier": own.get("residual_scale") or 1.0,
                "logits_scaling": own.get("logit_scale") or 1.0,
            }
        case "gemma3_text":
            settings = {
                "query_pre_attn_scalar": config["hidden_size"] // config["num_attention_heads"]
                if layers == _GEMMA_27B_LAYERS
                else head_size,
                "rope_local_base_freq": own.get("rope.freq_base_swa", 10000.0),
                "final_logit_softcapping": own.get("final_logit_softcapping") or None,
                "sliding_window": window or config["max_position_embeddings"],
            }
            pattern = own.get("attention.sliding_window_pattern", 6) if window else 1
            if not isinstance(pattern, list):
                return settings | {"sliding_window_pattern": pattern}
            kinds = ["sliding_attention" if slides else "full_attention" for slides in pattern]
            return settings | {"layer_types": kinds}
        case "phi3":
            return {"sliding_window": window}
        case "smollm3" if "attention.rope_pattern" in own:
            return {"no_rope_layers": list(map(int, own["attention.rope_pattern"]))}
    return {}
