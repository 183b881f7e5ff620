"""Reads a BERT or ModernBERT checkpoint's shape and tensors, or says why it cannot be run."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from sayso.arrays import Ints
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.tensors import FLOAT_TYPES, ArrayTensor, StoredTensor
from sayso.errors import SaysoError

_FAMILIES = ("bert", "modernbert")
# Encoders that people often bring, which would otherwise be sent to install PyTorch and be refused there.
_ROBERTAS = ("camembert", "roberta", "xlm-roberta")
_UNSUPPORTED = ("albert", "deberta", "deberta-v2", "distilbert", "electra", "mpnet", "nomic_bert", *_ROBERTAS)
_MOST_LAYERS = 1000
_POSITIONS = "embeddings.position_embeddings.weight"
_BODY_PREFIXES = ("embeddings.", "encoder.", "layers.", "final_norm.")


@dataclass(frozen=True)
class EncoderConfig:
    family: str
    kind: Literal["marker", "sentence"]
    width: int
    heads: int
    vocabulary: int
    context: int
    epsilon: float
    reaches: tuple[int | None, ...]  # per layer: half of the sliding window, or None for full attention
    thetas: Mapping[int | None, float]  # by reach: the RoPE base
    second_segment: int | None  # the token from which on the token type is 1
    weights: Mapping[str, StoredTensor]  # by their names in the base model

    @property
    def layers(self) -> int:
        return len(self.reaches)

    @property
    def head_size(self) -> int:
        return self.width // self.heads


def token_types(tokens: Ints, second_segment: int | None) -> Ints:
    if second_segment is None:
        return np.zeros_like(tokens)
    return np.logical_or.accumulate(tokens == second_segment).astype(np.int64)


def is_encoder(checkpoint: Checkpoint) -> bool:
    config = checkpoint.config
    known = config.get("model_type") in (*_FAMILIES, *_UNSUPPORTED)
    return known and not config.get("is_decoder")


def check_family(checkpoint: Checkpoint) -> None:
    config = checkpoint.config
    if config["model_type"] not in _FAMILIES:
        raise SaysoError(
            f"{checkpoint.name} is a {config['model_type']} encoder, and the encoders that sayso runs are BERT "
            "and ModernBERT.",
            "Choose one of those, such as sentence-transformers/all-MiniLM-L6-v2.",
        )


def read_encoder(checkpoint: Checkpoint) -> EncoderConfig:
    check_family(checkpoint)
    try:
        encoder = _read(checkpoint)
        weights = _checked_weights(_shapes(encoder, checkpoint.config), encoder.weights)
        if table := weights.get(_POSITIONS):  # every pass reads it, and by then its file may be another
            weights[_POSITIONS] = ArrayTensor("F32", table.shape, table.read())
        return replace(encoder, weights=weights)
    except KeyError as error:
        cause = f"its config lacks {error}"
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        cause = str(error)
    raise SaysoError(
        f"sayso cannot run {checkpoint.name}: {cause}.", "Restore its files, or choose another encoder."
    )


def _read(checkpoint: Checkpoint) -> EncoderConfig:
    config = checkpoint.config
    family = config["model_type"]
    bert = family == "bert"
    plain = {"hidden_act": "gelu", "position_embedding_type": "absolute"} if bert else {}
    for key, value in {"hidden_activation": "gelu", "quantization_config": None, **plain}.items():
        if config.get(key) not in (None, value):
            raise ValueError(f"{key}={config[key]!r} is not supported")
    keys = "hidden_size", "num_attention_heads", "vocab_size", "max_position_embeddings", "num_hidden_layers"
    width, heads, vocabulary, context, layers = (_size(config[key], key) for key in keys)
    if layers > _MOST_LAYERS or width % (heads if bert else 2 * heads):
        raise ValueError(f"its config asks for {layers} layers of {heads} heads in a width of {width}")
    epsilon = _scale(config.get("layer_norm_eps", 1e-12) if bert else config.get("norm_eps", 1e-5))
    reaches, thetas = ((None,) * layers, {}) if bert else _attention(config, layers)
    markers = checkpoint.markers or {}
    second = markers.get("question_token") if markers.get("segments") else None
    if markers.get("segments") and not (
        bert and type(second) is int and config.get("type_vocab_size", 2) > 1
    ):
        raise ValueError("segments in marker.json need a question_token, and a BERT with two token types")
    kind: Literal["marker", "sentence"] = "sentence" if checkpoint.markers is None else "marker"
    weights = {_base_name(name): stored for name, stored in checkpoint.tensors.items()}
    return EncoderConfig(
        family, kind, width, heads, vocabulary, context, epsilon, reaches, thetas, second, weights
    )


def _attention(
    config: Mapping[str, Any], layers: int
) -> tuple[tuple[int | None, ...], dict[int | None, float]]:
    every = config.get("global_attn_every_n_layers", 3)
    kinds = config.get("layer_types") or [
        "sliding_attention" if layer % every else "full_attention" for layer in range(layers)
    ]
    local = _size(config.get("local_attention", 128), "local_attention") // 2
    reaches = {"full_attention": None, "sliding_attention": local}
    if len(kinds) != layers or set(kinds) - set(reaches):
        raise ValueError("its layer_types are not supported")
    thetas = {}
    for kind, key, usual in zip(
        reaches, ("global_rope_theta", "local_rope_theta"), (160e3, 10e3), strict=True
    ):
        rope = ((config.get("rope_parameters") or {}).get(kind) or {}) | (config.get("rope_scaling") or {})
        if rope.get("rope_type", rope.get("type", "default")) != "default":
            raise ValueError("rope scaling is not supported")
        theta = rope.get("rope_theta", config.get(key, usual))
        thetas[reaches[kind]] = _scale(config.get("global_rope_theta", 160e3) if theta is None else theta)
    return tuple(reaches[kind] for kind in kinds), thetas


def _size(value: Any, key: str) -> int:
    if type(value) is not int or value < 1:
        raise ValueError(f"its {key} is {value!r}")
    return value


def _scale(value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise ValueError(f"its config has {value!r} as a scale")
    return float(value)


def _base_name(name: str) -> str:
    name = re.sub(r"^(bert|model)\.", "", name)
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


def _shapes(e: EncoderConfig, config: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    width, inner = e.width, config["intermediate_size"]
    shapes: dict[str, tuple[int, ...]] = {}

    def add(name: str, *shape: int, bias: object = True) -> None:
        shapes[f"{name}.weight"] = shape
        if bias:
            shapes[f"{name}.bias"] = shape[:1]

    if e.family == "bert":
        tables = {"word": e.vocabulary, "position": e.context, "token_type": config.get("type_vocab_size", 2)}
        for table, rows in tables.items():
            add(f"embeddings.{table}_embeddings", rows, width, bias=False)
        add("embeddings.LayerNorm", width)
        for block in (f"encoder.layer.{layer}" for layer in range(e.layers)):
            for part in ("self.query", "self.key", "self.value", "output.dense"):
                add(f"{block}.attention.{part}", width, width)
            add(f"{block}.attention.output.LayerNorm", width)
            add(f"{block}.intermediate.dense", inner, width)
            add(f"{block}.output.dense", width, inner)
            add(f"{block}.output.LayerNorm", width)
    else:
        add("embeddings.tok_embeddings", e.vocabulary, width, bias=False)
        norms = ["embeddings.norm", "final_norm", *(f"layers.{n}.attn_norm" for n in range(1, e.layers))]
        for block in (f"layers.{layer}" for layer in range(e.layers)):
            norms.append(f"{block}.mlp_norm")
            add(f"{block}.attn.Wqkv", 3 * width, width, bias=config.get("attention_bias"))
            add(f"{block}.attn.Wo", width, width, bias=config.get("attention_bias"))
            add(f"{block}.mlp.Wi", 2 * inner, width, bias=config.get("mlp_bias"))
            add(f"{block}.mlp.Wo", width, inner, bias=config.get("mlp_bias"))
        for norm in norms:
            add(norm, width, bias=config.get("norm_bias"))
    if e.kind == "marker":
        add("marker_head.dense", width, width)
        add("marker_head.score", 1, width)
    return shapes


def _checked_weights(
    shapes: Mapping[str, tuple[int, ...]], weights: Mapping[str, StoredTensor]
) -> dict[str, StoredTensor]:
    """A pooler or another task's head may go unused, but a weight of the blocks may not."""
    for name, shape in shapes.items():
        if name not in weights:
            raise ValueError(f"it lacks the tensor {name}")
        if weights[name].shape != shape:
            raise ValueError(f"{name} has the shape {weights[name].shape}, where the config says {shape}")
        if weights[name].dtype not in FLOAT_TYPES:
            raise ValueError(f"{weights[name].dtype} weights are not supported")
    for name in weights.keys() - shapes.keys():
        if name.startswith(_BODY_PREFIXES) and name.endswith((".weight", ".bias")):
            raise ValueError(f"its config has no place for the tensor {name}")
    return {name: weights[name] for name in shapes}
