"""Reads an encoder checkpoint's shape and tensors, or says why it cannot be run."""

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

Family = Literal["bert", "roberta", "mpnet", "modernbert"]

FAMILY_NAMES = "BERT, ModernBERT, RoBERTa, XLM-R or MPNet"
POSITIONS = "embeddings.position_embeddings.weight"
RELATIVE_BIAS = "encoder.relative_attention_bias.weight"

_FAMILIES: dict[str, Family] = {  # by model_type
    "bert": "bert",
    "camembert": "roberta",
    "modernbert": "modernbert",
    "mpnet": "mpnet",
    "roberta": "roberta",
    "xlm-roberta": "roberta",
}
# Encoders that people often bring, which would otherwise be sent to install PyTorch and be refused there.
_UNSUPPORTED = ("albert", "deberta", "deberta-v2", "distilbert", "electra", "nomic_bert", "xlm-roberta-xl")
_MOST_LAYERS = 1000
_RELATIVE_BUCKETS = 32
_BODY_PREFIXES = ("embeddings.", "encoder.", "layers.", "final_norm.")


@dataclass(frozen=True)
class EncoderConfig:
    family: Family
    kind: Literal["marker", "sentence"]
    width: int
    heads: int
    vocabulary: int
    context: int
    first_position: int  # the first token's row in the table of positions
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

    @property
    def bias_heads(self) -> int:
        """How many heads have an attention bias of their own, or 1 if they share a mask."""
        return self.heads if self.family == "mpnet" else 1

    def attention_names(self, layer: int) -> list[str]:
        """A block's query, key, value and output projections, and the norm after them. Not for ModernBERT."""
        if self.family == "mpnet":
            parts = ["attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm"]
        else:
            parts = ["self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"]
        return [f"encoder.layer.{layer}.attention.{part}" for part in parts]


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
            f"{checkpoint.name} is a {config['model_type']} encoder, which sayso does not run.",
            f"Choose a {FAMILY_NAMES} one, such as sentence-transformers/all-MiniLM-L6-v2.",
        )


def read_encoder(checkpoint: Checkpoint) -> EncoderConfig:
    check_family(checkpoint)
    try:
        encoder = _read(checkpoint)
        weights = _checked_weights(_shapes(encoder, checkpoint.config), encoder.weights)
        # Every pass reads these, and by then their file may be another.
        for name in weights.keys() & {POSITIONS, RELATIVE_BIAS}:
            weights[name] = ArrayTensor("F32", weights[name].shape, weights[name].read())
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
    family = _FAMILIES[config["model_type"]]
    modern = family == "modernbert"
    plain: dict[str, Any] = {} if modern else {"hidden_act": "gelu", "position_embedding_type": "absolute"}
    if family == "mpnet":
        plain["relative_attention_num_buckets"] = _RELATIVE_BUCKETS
    for key, value in {"hidden_activation": "gelu", "quantization_config": None, **plain}.items():
        if config.get(key) not in (None, value):
            raise ValueError(f"{key}={config[key]!r} is not supported")
    keys = "hidden_size", "num_attention_heads", "vocab_size", "max_position_embeddings", "num_hidden_layers"
    width, heads, vocabulary, positions, layers = (_size(config[key], key) for key in keys)
    if layers > _MOST_LAYERS or width % (2 * heads if modern else heads):
        raise ValueError(f"its config asks for {layers} layers of {heads} heads in a width of {width}")
    first = _first_position(family, config)
    context = _size(positions - first, "context")
    epsilon = _scale(config.get("norm_eps", 1e-5) if modern else config.get("layer_norm_eps", 1e-12))
    reaches, thetas = _attention(config, layers) if modern else ((None,) * layers, {})
    markers = checkpoint.markers or {}
    second = markers.get("question_token") if markers.get("segments") else None
    if markers.get("segments") and not (
        family == "bert" and type(second) is int and config.get("type_vocab_size", 2) > 1
    ):
        raise ValueError("segments in marker.json need a question_token, and a BERT with two token types")
    kind: Literal["marker", "sentence"] = "sentence" if checkpoint.markers is None else "marker"
    weights = {_base_name(name): stored for name, stored in checkpoint.tensors.items()}
    return EncoderConfig(
        family, kind, width, heads, vocabulary, context, first, epsilon, reaches, thetas, second, weights
    )


def _first_position(family: Family, config: Mapping[str, Any]) -> int:
    """RoBERTa and MPNet number their positions from past the padding token's id, which MPNet fixes at 1."""
    if family != "roberta":
        return 2 if family == "mpnet" else 0
    if type(padding := config.get("pad_token_id", 1)) is not int or padding < 0:
        raise ValueError(f"its pad_token_id is {padding!r}")
    return padding + 1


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
    name = re.sub(r"^(bert|model|mpnet|roberta)\.", "", name)
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


def _shapes(e: EncoderConfig, config: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    width, inner = e.width, config["intermediate_size"]
    shapes: dict[str, tuple[int, ...]] = {}

    def add(name: str, *shape: int, bias: object = True) -> None:
        shapes[f"{name}.weight"] = shape
        if bias:
            shapes[f"{name}.bias"] = shape[:1]

    if e.family != "modernbert":
        tables = {"word": e.vocabulary, "position": e.first_position + e.context}
        if e.family == "mpnet":
            shapes[RELATIVE_BIAS] = _RELATIVE_BUCKETS, e.heads
        else:
            tables["token_type"] = config.get("type_vocab_size", 2)
        for table, rows in tables.items():
            add(f"embeddings.{table}_embeddings", rows, width, bias=False)
        add("embeddings.LayerNorm", width)
        for layer in range(e.layers):
            block, (*projections, norm) = f"encoder.layer.{layer}", e.attention_names(layer)
            for projection in projections:
                add(projection, width, width)
            add(norm, width)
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
