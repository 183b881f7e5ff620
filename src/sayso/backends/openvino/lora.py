"""An adapter's LoRA, merged into the weights that it changes. Adapted rows run on graphs built from those."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats
from sayso.checkpoint.adapter import Adapter, LowRank
from sayso.checkpoint.tensors import StoredTensor


@dataclass(frozen=True)
class _Merged(StoredTensor):
    base: StoredTensor
    term: LowRank

    def mapped(self) -> Floats:
        return self.base.read() + self.term.b.T.astype(np.float32) @ self.term.a.T.astype(np.float32)


def merged_weights(weights: Mapping[str, StoredTensor], adapter: Adapter) -> dict[str, StoredTensor]:
    """None is computed until it is read."""
    merged = dict(weights)
    for name, term in adapter.by_projection({name: w.shape for name, w in weights.items()}).items():
        merged[name] = _Merged("F32", weights[name].shape, weights[name], term)
    return merged


def changed_stages(adapter: Adapter) -> list[int]:
    """A block's qkv is in the stage of its own number, and the rest of it in the next."""
    return sorted({layer + (part != "qkv") for layer, part in adapter.lora})
