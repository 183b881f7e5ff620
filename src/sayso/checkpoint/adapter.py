"""An adapter's file as plain data: a LoRA, a header, and whatever other tensors its user needs."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize

from sayso.arrays import Floats
from sayso.errors import SaysoError
from sayso.messages import describe_error, show
from sayso.storage import check_format

FORMAT = 1

PARTS = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.qkv_proj"),
    "attention_output": ("self_attn.o_proj",),
    "gate_up": ("mlp.gate_proj", "mlp.up_proj", "mlp.gate_up_proj", "shared_mlp.input_linear"),
    "down": ("mlp.down_proj", "shared_mlp.output_linear"),
}
"""A block's linear layers, in order. Each is those of these projections that a model has, with their outputs joined."""

_FACTOR = re.compile(rf"layers\.(0|[1-9][0-9]{{0,5}})\.({'|'.join(PARTS)})\.[ab]")
_TYPES = {"F16": "<f2", "F32": "<f4"}
_REPAIR = "Restore the file, or train the adapter again."


@dataclass(frozen=True, eq=False)
class LowRank:
    """Adds `x @ a @ b` to a linear layer's output: after the gain of its norm, and before any residual multiplier."""

    a: NDArray[np.floating[Any]]  # [inputs, rank]
    b: NDArray[np.floating[Any]]  # [rank, outputs]


@dataclass(frozen=True, eq=False)
class Adapter:
    name: str
    """A digest of `content`, by which requests name it."""
    model: str
    fingerprint: str
    """Of the weights that it was trained on."""
    header: Mapping[str, Any] = field(repr=False)
    lora: Mapping[tuple[int, str], LowRank] = field(repr=False)
    """By block, counted from 0, and part."""
    tensors: Mapping[str, Floats] = field(repr=False)
    """All that are not the LoRA's."""
    content: bytes = field(repr=False)

    def by_projection(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, LowRank]:
        """The LoRA by the name of each weight that it changes. Raises unless it fits a model of these shapes."""
        terms = {}
        for (layer, part), term in self.lora.items():
            names = [f"model.layers.{layer}.{projection}.weight" for projection in PARTS[part]]
            own = {name: shapes[name] for name in names if name in shapes}
            ends = np.cumsum([0, *(shape[0] for shape in own.values())])
            if ends[-1] != term.b.shape[1] or any(shape[1:] != term.a.shape[:1] for shape in own.values()):
                raise SaysoError(
                    f"The adapter's layers.{layer}.{part} does not fit this model.",
                    f"Use it with {show(self.model)}, which it was trained for.",
                )
            for name, start, stop in zip(own, ends[:-1], ends[1:], strict=True):
                terms[name] = LowRank(term.a, term.b[:, start:stop])
        return terms


def read_adapter(path: Path) -> Adapter:
    """It holds what it read, so the file may then be replaced."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SaysoError(f"Cannot read the adapter {path}: {describe_error(error)}.", _REPAIR) from None
    try:
        stored = dict(deserialize(content))  # type: ignore[no-untyped-call]
        header = _header(content)
        check_format(path, "adapter", header.get("format"), FORMAT)
        if header.get("format") != FORMAT:
            raise ValueError("its header has no valid format")
        for key in ("model", "fingerprint"):
            if not isinstance(header.get(key), str):
                raise ValueError(f"its header has no {key}")
        arrays = {name: _array(name, stored[name]) for name in sorted(stored)}
        lora = _lora({name: array for name, array in arrays.items() if name.startswith("layers.")})
    except (SafetensorError, ValueError, RecursionError) as error:
        raise SaysoError(f"{path} is not a whole sayso adapter: {describe_error(error)}.", _REPAIR) from None
    others = {name: a.astype(np.float32) for name, a in arrays.items() if not name.startswith("layers.")}
    name = hashlib.sha256(content).hexdigest()[:32]
    return Adapter(name, header["model"], header["fingerprint"], header, lora, others, content)


def _header(content: bytes) -> dict[str, Any]:
    """safetensors gives metadata only for a path, whose file could change between two reads."""
    index = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    header = json.loads((index.get("__metadata__") or {}).get("sayso", "null"))
    if not isinstance(header, dict):
        raise ValueError("its metadata has no header under 'sayso'")
    return header


def _array(name: str, stored: Mapping[str, Any]) -> NDArray[Any]:
    if stored["dtype"] not in _TYPES:
        raise ValueError(f"{show(name)} is {stored['dtype']}, not F16 or F32")
    array = np.frombuffer(stored["data"], _TYPES[stored["dtype"]]).reshape(stored["shape"])
    if not np.isfinite(array).all():
        raise ValueError(f"{show(name)} holds NaN or infinity")
    return array


def _lora(factors: Mapping[str, NDArray[Any]]) -> dict[tuple[int, str], LowRank]:
    lora = {}
    for name in factors:
        if not (match := _FACTOR.fullmatch(name)):
            raise ValueError(f"{show(name)} is no part of a block")
        stem = name[:-2]
        a, b = factors.get(f"{stem}.a"), factors.get(f"{stem}.b")
        if a is None or b is None:
            raise ValueError(f"{stem} needs both a and b")
        if not (a.ndim == b.ndim == 2 and a.shape[1] == b.shape[0] and a.size and b.size):
            raise ValueError(f"{stem} is {a.shape} and {b.shape}, not [inputs, rank] and [rank, outputs]")
        lora[int(match[1]), match[2]] = LowRank(a, b)
    return lora
