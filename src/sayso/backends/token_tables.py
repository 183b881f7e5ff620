"""A model's embeddings and output layer as they are stored, for the few rows that a pass needs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats, Ints
from sayso.backends.build_cache import BuildCache, Bytes
from sayso.checkpoint.decoder import DecoderConfig
from sayso.checkpoint.interface import Checkpoint

_CHUNK_ROWS = 512


class TokenTables:
    """They are copies: a map of the user's own file would crash the process if that file were overwritten."""

    def __init__(self, checkpoint: Checkpoint, config: DecoderConfig, cache: BuildCache) -> None:
        self._config = config
        self._embeddings = _copy(checkpoint, "model.embed_tokens", cache)
        untied = "lm_head.weight" in checkpoint.tensors
        self.output = _copy(checkpoint, "lm_head", cache) if untied else self._embeddings

    def embed(self, tokens: Ints) -> Floats:
        """[tokens, width]"""
        return self._embeddings[tokens].astype(np.float32) * np.float32(self._config.embedding_scale)

    def chosen_logits(self, state: Floats, tokens: Ints) -> Floats:
        # Not by BLAS, which would wake threads of its own, and whose sums depend on the number of rows.
        logits: Floats = (self.output[tokens].astype(np.float32) * state).sum(1)
        return logits * np.float32(self._config.logit_scale)


def _copy(checkpoint: Checkpoint, name: str, cache: BuildCache) -> NDArray[Any]:
    tensor = checkpoint.tensors[f"{name}.weight"]
    source = tensor.mapped()

    def chunks() -> Iterator[Bytes]:
        for start in range(0, len(source), _CHUNK_ROWS):  # a new map for each, so that its pages are let go
            yield tensor.mapped()[start : start + _CHUNK_ROWS].reshape(-1).view(np.uint8)

    return (
        cache.load(name.removeprefix("model."), source.nbytes, chunks)
        .view(source.dtype)
        .reshape(source.shape)
    )
