"""Keeps the KV cache of a schema's prompt beside the model's build, so that the next command need not run it."""

import math
import os
from contextlib import suppress

import numpy as np

from sayso.arrays import Floats
from sayso.backends.native.prefix import SegmentPrefix, segment_shape
from sayso.backends.native.runtime import NativeRuntime
from sayso.checkpoint.cache import entry_name
from sayso.runtime.engine import Engine
from sayso.runtime.prefix_cache import PrefixCache, Tokens
from sayso.runtime.protocol import Prefix

MAX_BYTES = 256 << 20
"""For all of a build's prefixes. The least recently used go first."""


class SavedPrefixCache(PrefixCache):
    """Uses the disk only once `saving` is set, and never for a conversation."""

    def __init__(self, runtime: NativeRuntime) -> None:
        super().__init__()
        self.saving, self._runtime, self._builds = False, runtime, runtime.model.cache

    def get(self, tokens: Tokens) -> Prefix | None:
        prefix = super().get(tokens)
        if prefix is None and self.saving:
            shape = segment_shape(self._runtime.model.config, len(tokens))
            if (saved := self.saved_states(tokens, shape)) is not None:
                prefix = SegmentPrefix(self._runtime.empty_prefix.owner, (saved,))
                super().put(tokens, prefix)
        return prefix

    def put(self, tokens: Tokens, prefix: Prefix, *, shareable: bool = False) -> None:
        super().put(tokens, prefix, shareable=shareable)
        if self.saving and not shareable and prefix.nbytes <= MAX_BYTES:
            assert isinstance(prefix, SegmentPrefix)
            layers = (np.concatenate(parts, 1) for parts in zip(*prefix.segments, strict=True))
            self._builds.write(
                _entry(tokens), prefix.nbytes, (layer.ravel().view(np.uint8) for layer in layers)
            )
            self._evict(used=_entry(tokens))

    def saved_states(self, key: Tokens | str, shape: tuple[int, ...]) -> Floats | None:
        saved = self._builds.read(_entry(key)) if self.saving else None
        if saved is None or len(saved) != 4 * math.prod(shape):
            return None
        self._evict(used=_entry(key))
        return saved.view(np.float32).reshape(shape)

    def save_states(self, key: str, states: Floats) -> None:
        """Other results of a schema, such as its options' hidden states. `key` stands for all that they depend on."""
        if self.saving and states.nbytes <= MAX_BYTES:
            self._builds.write(_entry(key), states.nbytes, [states.ravel().view(np.uint8)])
            self._evict(used=_entry(key))

    def _evict(self, used: str) -> None:
        if (folder := self._builds.folder) is None:
            return
        with suppress(OSError):  # another process is evicting too, or the build can only be read
            for path in folder.glob(f"{used}.*"):
                os.utime(path)
            total = 0
            for path in sorted(
                folder.glob("prefix-*"), key=lambda path: (path.stem != used, -path.stat().st_mtime)
            ):
                total += path.stat().st_size
                if total > MAX_BYTES:
                    path.unlink()


def _entry(key: Tokens | str) -> str:
    return f"prefix-{entry_name(key)}"


def save_prompts(engine: Engine) -> None:
    """For a short process that only decides. Then its prompts hold a schema, and nothing of a user's texts."""
    if isinstance(engine.prefixes, SavedPrefixCache):
        engine.prefixes.saving = True
