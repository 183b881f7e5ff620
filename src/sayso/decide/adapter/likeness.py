"""Recognises a model in a GGUF file, whose bytes are not those that its adapter was trained on.

Converting keeps the norms' gains exactly, and training every weight changes them. A merged LoRA does not, so
a few weights of each block must also be as near to the original's as their quantization leaves them.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np

from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.tensors import QuantizedTensor, StoredTensor

_SAMPLED = 32  # weights of each block
_FLOAT_BITS = 10  # this allows for bf16


@dataclass(frozen=True)
class Likeness:
    fingerprint: str
    norms: str  # a digest of their gains
    weights: list[float]

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Likeness:
        gains = (tensor.read().tobytes() for tensor in _named(checkpoint, "norm.weight"))
        rows = (tensor.rows(0, 1)[0, :_SAMPLED] for tensor in _named(checkpoint, "o_proj.weight"))
        weights = [float(f"{float(weight):.4g}") for row in rows for weight in row]
        return cls(checkpoint.fingerprint, hashlib.sha256(b"".join(gains)).hexdigest(), weights)

    def is_converted_to(self, checkpoint: Checkpoint) -> bool:
        other = Likeness.of(checkpoint)
        if (other.norms, len(other.weights)) != (self.norms, len(self.weights)):
            return False
        bits = min(map(_bits, _named(checkpoint, "o_proj.weight")))
        error = np.linalg.norm(np.subtract(other.weights, self.weights)) / np.linalg.norm(self.weights)
        return bool(error < 4 * 2**-bits)  # ggml's types are about half as far off


def _named(checkpoint: Checkpoint, ending: str) -> list[StoredTensor]:
    return [checkpoint.tensors[name] for name in sorted(checkpoint.tensors) if name.endswith(ending)]


def _bits(tensor: StoredTensor) -> float:
    return (
        8 * tensor.blocks().shape[1] / tensor.shape[1] if isinstance(tensor, QuantizedTensor) else _FLOAT_BITS
    )
