"""States' KV caches. The adapter never changes them, so each is computed once, by the native runtime."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from recipes.adapter.prompt import Tokens
from sayso.backends.native.runtime import NativeRuntime
from sayso.checkpoint.interface import Checkpoint
from sayso.runtime.protocol import Prefix, Request
from sayso.runtime.tree import Tree

KeysValues = NDArray[np.float16]  # [layers, the keys' heads and then the values', tokens, head size]


class StateCache:
    """Keeps a file for each state, in fp16. Several processes may share the folder."""

    def __init__(self, checkpoint: Checkpoint, opening: Tokens, folder: Path, threads: int) -> None:
        self.runtime = NativeRuntime(checkpoint, threads)
        self._folder = folder / _digest((checkpoint.fingerprint, opening))
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._opening,) = self._prefill([opening], None)
        self.opening = self._array(self._opening, 0)

    def get(self, states: Sequence[Tokens]) -> list[KeysValues]:
        """Each state's own keys and values, which follow `opening`'s."""
        paths = {state: self._folder / f"{_digest(state)}.npy" for state in states}
        if missing := [state for state, path in paths.items() if not path.exists()]:
            draft = self._folder / f"draft-{os.getpid()}.npy"
            for state, prefix in zip(missing, self._prefill(missing, self._opening), strict=True):
                np.save(draft, self._array(prefix, len(self._opening)))
                draft.replace(paths[state])
        found = {state: np.load(path) for state, path in paths.items()}
        return [found[state] for state in states]

    def _prefill(self, texts: Sequence[Tokens], prefix: Prefix | None) -> list[Prefix]:
        requests = [Request(Tree.chain(tokens), prefix, keep=[len(tokens) - 1]) for tokens in texts]
        return [result.prefixes[0] for result in self.runtime.run(requests)]

    def _array(self, prefix: Prefix, start: int) -> KeysValues:
        head_size = self.runtime.model.config.head_size
        whole = np.concatenate([segment[..., :head_size] for segment in prefix.segments], 2)
        return whole[:, :, start:].astype(np.float16)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
