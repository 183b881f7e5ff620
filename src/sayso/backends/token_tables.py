"""A model's embeddings and output layer as they are stored, for the few rows that a pass needs."""

from collections.abc import Iterator, Mapping

import numpy as np

from sayso.arrays import Floats, Ints
from sayso.backends.build_cache import BuildCache, Bytes, release
from sayso.checkpoint.decoder import DecoderConfig
from sayso.checkpoint.tensors import StoredTensor

_CHUNK_ROWS = 512
_ELEMENTS = {"F32": np.float32, "F16": np.float16, "BF16": np.uint16}


class TokenTable:
    """[vocabulary, width]. It is a copy: a map of the user's file would crash us if that were overwritten."""

    def __init__(self, tensors: Mapping[str, StoredTensor], name: str, cache: BuildCache) -> None:
        tensor = tensors[f"{name}.weight"]
        element = np.dtype(_ELEMENTS[tensor.dtype])
        self.shape = rows, width = tensor.shape

        def copy() -> Iterator[Bytes]:
            cache.verify_checkpoint()
            # Each chunk has a new map, so that its pages are let go.
            for start in range(0, rows, _CHUNK_ROWS):
                yield tensor.rows(start, start + _CHUNK_ROWS).reshape(-1).view(np.uint8)

        self._entry = cache.load(name.removeprefix("model."), rows * width * element.itemsize, copy)
        self._stored = self._entry.view(element).reshape(rows, width)

    def __getitem__(self, tokens: Ints | slice) -> Floats:
        rows = self._stored[tokens]
        # bf16 is the top half of fp32, and ml_dtypes takes most of a second to import.
        is_bf16 = rows.dtype == np.uint16
        floats = (rows.astype(np.uint32) << 16).view(np.float32) if is_bf16 else rows.astype(np.float32)
        if isinstance(tokens, slice):  # the table is being read through, and should not end up all in memory
            release(self._entry)
        return floats


class TokenTables:
    def __init__(self, tensors: Mapping[str, StoredTensor], config: DecoderConfig, cache: BuildCache) -> None:
        self._config = config
        self._embeddings = TokenTable(tensors, "model.embed_tokens", cache)
        untied = "lm_head.weight" in tensors
        self.output = TokenTable(tensors, "lm_head", cache) if untied else self._embeddings

    def embed(self, tokens: Ints) -> Floats:
        """[tokens, width]"""
        return self._embeddings[tokens] * np.float32(self._config.embedding_scale)

    def chosen_logits(self, state: Floats, tokens: Ints) -> Floats:
        # Not by BLAS, which would wake threads of its own, and whose sums depend on the number of rows.
        logits: Floats = (self.output[tokens] * state).sum(1)
        return logits * np.float32(self._config.logit_scale)
