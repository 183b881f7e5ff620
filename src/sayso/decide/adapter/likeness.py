"""Recognises a model in a GGUF file, whose bytes are not those that its adapter was trained on.

Converting keeps the norms' gains exactly, and training every weight changes them. A merged LoRA does not, and may
move the matrices far less than rounding to 4 bits does. But rounding never reverses the order of two weights that
share a scale, and any training reverses many that were close. The IQ types below 4 bits round several weights at
once, so a file of those is not recognised.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats
from sayso.checkpoint.adapter import PARTS
from sayso.checkpoint.interface import Checkpoint

_GROUP = 16  # so many neighbours share a scale in each of ggml's types
_ROWS = 8  # of each matrix
_PAIRS = 16  # of each matrix
_FUSED = "shared_mlp.input_linear"  # the converter cuts it into the gate and the up projection


@dataclass(frozen=True)
class Likeness:
    fingerprint: str
    norms: str  # a digest of their gains
    pairs: list[list[int]]  # by matrix: the places of a weight and of one that is barely larger, and so on

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Likeness:
        return cls(checkpoint.fingerprint, _norms(checkpoint), list(map(_closest, _samples(checkpoint))))

    def is_converted_to(self, checkpoint: Checkpoint) -> bool:
        return _norms(checkpoint) == self.norms and all(
            max(places) < len(weights) and (weights[places[::2]] <= weights[places[1::2]]).all()
            for places, weights in zip(self.pairs, _samples(checkpoint), strict=False)
        )


def _norms(checkpoint: Checkpoint) -> str:
    names = sorted(name for name in checkpoint.tensors if name.endswith("norm.weight"))
    return hashlib.sha256(b"".join(checkpoint.tensors[name].read().tobytes() for name in names)).hexdigest()


def _samples(checkpoint: Checkpoint) -> Iterator[Floats]:
    """The first rows of every block's matrices, since a LoRA may be on any of them."""
    for layer in range(checkpoint.config["num_hidden_layers"]):
        for projection in (name for names in PARTS.values() for name in names):
            if tensor := checkpoint.tensors.get(f"model.layers.{layer}.{projection}.weight"):
                for start in (0, tensor.shape[0] // 2) if projection == _FUSED else (0,):
                    yield tensor.rows(start, start + _ROWS).astype(np.float32).ravel()


def _closest(weights: Floats) -> list[int]:
    order = weights.reshape(-1, _GROUP).argsort(kind="stable") + np.arange(0, len(weights), _GROUP)[:, None]
    lower, higher = order[:, :-1].ravel(), order[:, 1:].ravel()
    chosen = (weights[higher] - weights[lower]).argsort(kind="stable")[:_PAIRS]
    return list(np.stack([lower[chosen], higher[chosen]], 1).ravel().tolist())
