"""A GGUF file's tensors under transformers' names, with what llama.cpp's converter did to them undone."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from sayso.checkpoint.gguf.header import TensorEntry
from sayso.checkpoint.interface import UnsupportedError
from sayso.checkpoint.tensors import FLOAT_TYPES, QuantizedTensor, StoredTensor, float_type

_OUTER = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_BLOCK = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_qkv": "self_attn.qkv_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_FAMILY_BLOCK = {
    "phi3": {"ffn_up": "mlp.gate_up_proj"},
    "gemma3_text": {
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
    },
}
_INTERLEAVED = ("llama", "granite", "smollm3")  # llama.cpp turns neighbouring channels in these, not halves
_NAME = re.compile(r"(?:blk\.([0-9]+)\.)?(\w+)\.(weight|bias)")


@dataclass(frozen=True)
class Placed:
    """A tensor's entry, and its file."""

    entry: TensorEntry
    path: Path

    def raw(self) -> NDArray[np.uint8]:
        """[rows, bytes of a row], mapped."""
        entry = self.entry
        stored = np.memmap(self.path, np.uint8, "r", entry.offset, entry.bytes)
        return np.asarray(stored).reshape(-1, entry.row_bytes)

    def floats(self, raw: NDArray[np.uint8]) -> NDArray[Any]:
        if (kind := self.entry.kind).name in FLOAT_TYPES:
            return raw.view(float_type(kind.name))
        return gguf.dequantize(raw, kind)


@dataclass(frozen=True)
class GgufTensor(StoredTensor):
    placed: Placed
    head_size: int = 0  # if each head's rows are interleaved
    added: float = 0.0  # to each weight, by the converter

    def mapped(self) -> NDArray[Any]:
        return self.rows(0, self.shape[0])

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        if len(self.shape) == 1:
            values = self._ordered(self.placed.floats(self.placed.raw())[0], start, stop)
        else:
            values = self.placed.floats(self._ordered(self.placed.raw(), start, stop))
        return (values - self.added if self.added else values).astype(float_type(self.dtype), copy=False)

    def _ordered(self, rows: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
        if not self.head_size:
            return rows[start:stop]
        order = np.arange(len(rows)).reshape(-1, self.head_size // 2, 2).swapaxes(1, 2).ravel()
        return rows[order[start:stop]]


@dataclass(frozen=True)
class GgufBlocks(GgufTensor, QuantizedTensor):
    def blocks(self) -> NDArray[np.uint8]:
        return self._ordered(self.placed.raw(), 0, self.shape[0])


def check_types(stored: Mapping[str, Placed]) -> None:
    """The gguf package dequantizes a type if it has a class of that name."""
    for kind in {placed.entry.kind.name for placed in stored.values()}:
        if kind not in FLOAT_TYPES and not hasattr(gguf.quants, kind):
            raise UnsupportedError(f"{kind} weights")


def named_tensors(stored: Mapping[str, Placed], config: Mapping[str, Any]) -> dict[str, StoredTensor]:
    family = config["model_type"]
    parts = _BLOCK | _FAMILY_BLOCK.get(family, {})
    tensors: dict[str, StoredTensor] = {}
    for name, placed in stored.items():
        if name.startswith("rope_"):  # these are in the config
            continue
        layer, part, role = match.groups() if (match := _NAME.fullmatch(name)) else (None, None, None)
        if part not in (parts if layer else _OUTER):
            raise UnsupportedError(f"the tensor {name}")
        own = f"model.layers.{layer}.{parts[part]}.{role}" if layer else f"{_OUTER[part]}.{role}"
        head_size = config["head_dim"] if family in _INTERLEAVED and part in ("attn_q", "attn_k") else 0
        added = float(family == "gemma3_text" and part.endswith("norm"))
        kind, shape = placed.entry.kind.name, placed.entry.shape
        if kind in FLOAT_TYPES:
            tensors[own] = GgufTensor(kind, shape, placed, head_size, added)
        else:  # the runtimes keep a copy of each token table, and fp16 is far finer than its quantization
            tensors[own] = GgufBlocks("F32" if layer else "F16", shape, kind, placed, head_size, added)
    return tensors
