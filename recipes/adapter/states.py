"""States' KV caches. The adapter never changes them, so each is computed once, by the native runtime."""

import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sayso.backends.native.runtime import NativeRuntime
from sayso.checkpoint.interface import Checkpoint
from sayso.runtime.prefix_cache import Tokens
from sayso.runtime.protocol import Prefix, Request
from sayso.runtime.tree import Tree

KeysValues = NDArray[np.float16]  # [layers, the keys' heads and then the values', tokens, head size]
Context = tuple[Tokens, Tokens]  # an opening, and a state


class StateCache:
    """Keeps a file for each state, in fp16. Several processes may share the folder."""

    def __init__(self, checkpoint: Checkpoint, folder: Path, threads: int) -> None:
        self.runtime = NativeRuntime(checkpoint, threads)
        self._folder = folder / checkpoint.fingerprint[:32]
        self._folder.mkdir(parents=True, exist_ok=True)
        self._opening = functools.lru_cache(maxsize=8)(self._prefill_opening)

    def get(self, contexts: Sequence[Context]) -> list[tuple[KeysValues, KeysValues]]:
        """The keys and values of each opening, and of its state."""
        paths = {
            own: self._folder / f"{hashlib.sha256(repr(own).encode()).hexdigest()[:32]}.npy"
            for own in contexts
        }
        if missing := [own for own, path in paths.items() if not path.exists()]:
            draft = self._folder / f"draft-{os.getpid()}.npy"
            requests = [_prefill(state, self._opening(opening)[0]) for opening, state in missing]
            for (opening, state), result in zip(missing, self.runtime.run(requests), strict=True):
                np.save(draft, self._array(result.prefixes[0], len(opening)))
                draft.replace(paths[opening, state])
        found = {own: (self._opening(own[0])[1], np.load(path)) for own, path in paths.items()}
        return [found[own] for own in contexts]

    def _prefill_opening(self, opening: Tokens) -> tuple[Prefix, KeysValues]:
        prefix = self.runtime.run([_prefill(opening, None)])[0].prefixes[0]
        return prefix, self._array(prefix, 0)

    def _array(self, prefix: Prefix, start: int) -> KeysValues:
        head_size = self.runtime.model.config.head_size
        whole = np.concatenate([segment[..., :head_size] for segment in prefix.segments], 2)
        return whole[:, :, start:].astype(np.float16)


def _prefill(tokens: Tokens, prefix: Prefix | None) -> Request:
    return Request(Tree.chain(tokens), prefix, keep=[len(tokens) - 1])
