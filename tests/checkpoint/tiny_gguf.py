"""Writes a tiny checkpoint's folder as GGUF, the way that llama.cpp's converter does."""

import json
import math

import gguf
import numpy as np
from gguf import GGMLQuantizationType, TokenType
from safetensors.numpy import load_file

_ARCHITECTURES = {"gemma3_text": "gemma3", "mistral": "llama"}


def write_gguf(folder, path, kind="F32", *, keys=None, tensors=None, parts=1):
    """`keys` and `tensors` add to its own or replace them, and None drops one. Returns the first file."""
    config = json.loads((folder / "config.json").read_text())
    name = _ARCHITECTURES.get(config["model_type"], config["model_type"])
    own, arrays = _settings(config), _tensors(folder, config, name) | (tensors or {})
    metadata = {f"{name}.{key}": value for key, value in own.items()} | vocabulary(folder) | (keys or {})
    arrays = {key: array for key, array in arrays.items() if array is not None}
    most = math.ceil(len(arrays) / parts) if parts > 1 else 0
    writer = gguf.GGUFWriter(path, metadata.pop("general.architecture", name), split_max_tensors=most)
    for key, value in metadata.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for key, array in arrays.items():
        stored = GGMLQuantizationType[kind if array.ndim == 2 else "F32"]
        if array.dtype != np.float32:
            writer.add_tensor(key, array)
        else:
            writer.add_tensor(key, gguf.quantize(array, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


def vocabulary(folder):
    source = json.loads((folder / "tokenizer.json").read_text())
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    ids = source["model"]["vocab"] | {added["content"]: added["id"] for added in source["added_tokens"]}
    pieces = sorted(ids, key=ids.get)
    kinds = [TokenType.BYTE if piece.startswith("<0x") else TokenType.NORMAL for piece in pieces]
    for added in source["added_tokens"]:
        kinds[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    keys = {"tokens": pieces, "token_type": list(map(int, kinds)), "eos_token_id": ids[settings["eos_token"]]}
    if source["model"]["byte_fallback"]:
        keys |= {"model": "llama", "scores": [-float(token) for token in range(len(pieces))]}
    else:
        keys |= {"model": "gpt2", "pre": "gpt-2", "merges": list(map(" ".join, source["model"]["merges"]))}
    template = {"tokenizer.chat_template": settings.get("chat_template")}
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | template


def _head_size(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def _settings(config):
    ropes = config["rope_parameters"]
    rope = ropes.get("full_attention", ropes)
    own = {
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": [config["num_key_value_heads"]] * config["num_hidden_layers"],
        "attention.key_length": config.get("head_dim"),
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "attention.sliding_window": config.get("sliding_window"),
        "attention.scale": config.get("attention_multiplier"),
        "embedding_scale": config.get("embedding_multiplier"),
        "residual_scale": config.get("residual_multiplier"),
        "logit_scale": config.get("logits_scaling"),
        "rope.freq_base": rope["rope_theta"],
        "rope.freq_base_swa": ropes.get("sliding_attention", {}).get("rope_theta"),
        "rope.dimension_count": int(_head_size(config) * rope.get("partial_rotary_factor", 1)),
    }
    if rope["rope_type"] == "linear":
        own |= {"rope.scaling.type": "linear", "rope.scaling.factor": rope["factor"]}
    if rope["rope_type"] == "longrope":
        original = own["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
        own["rope.scaling.attn_factor"] = math.sqrt(1 + math.log(own["context_length"] / original, original))
    return own


def _tensors(folder, config, name):
    (architecture,) = (key for key, value in gguf.MODEL_ARCH_NAMES.items() if value == name)
    names, arrays = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"]), {}
    for key, array in load_file(folder / "model.safetensors").items():
        if name in ("llama", "granite", "smollm3") and ("q_proj" in key or "k_proj" in key):
            halves = array.reshape(-1, 2, _head_size(config) // 2, *array.shape[1:])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        shift = name == "gemma3" and key.endswith("norm.weight")
        arrays[names.get_name(key, (".weight", ".bias"))] = array + np.float32(shift)
    rope = config["rope_parameters"]
    if rope.get("rope_type") == "llama3":
        size, factor = _head_size(config), rope["factor"]
        turns = rope["original_max_position_embeddings"] / (
            2 * np.pi * rope["rope_theta"] ** (np.arange(0, size, 2) / size)
        )
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        smooth = np.clip((turns - low) / (high - low), 0, 1)
        arrays["rope_freqs.weight"] = np.float32(1 / ((1 - smooth) / factor + smooth))
    if rope.get("rope_type") == "longrope":
        arrays |= {
            f"rope_factors_{each}.weight": np.float32(rope[f"{each}_factor"]) for each in ("long", "short")
        }
    return arrays
