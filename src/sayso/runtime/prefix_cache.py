"""Prefix caching: the KV caches of prompts that have already been run."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from sayso.forks import ForkSafeLock
from sayso.runtime.protocol import Prefix

Tokens = tuple[int, ...]


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many leading tokens two sequences have in common."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))


@dataclass(frozen=True)
class _Key:
    """All that a KV cache depends on."""

    tokens: Tokens
    adapted: tuple[str, int] | None  # the adapter, and the first position that it acts on
    shareable: bool

    @classmethod
    def of(cls, tokens: Sequence[int], adapter: str | None, start: int, shareable: bool) -> "_Key":
        adapted = None if adapter is None or start >= len(tokens) else (adapter, start)
        return cls(tuple(tokens), adapted, shareable)

    def overlap(self, other: "_Key") -> int:
        """How many leading tokens are the same, and run on the same weights."""
        length = shared_length(self.tokens, other.tokens)
        if self.adapted == other.adapted:
            return length
        return min(length, *(key.adapted[1] for key in (self, other) if key.adapted))


class PrefixCache:
    """Least recently used prefixes go first. The newest stays whatever its size.

    A schema's prompt is only ever found whole (`get`), so its KV cache is the same whatever ran before.
    A conversation is found by its longest shared start (`longest`).

    `adapter` acts on `tokens[adapter_start:]`. A prefix is served only for the weights that computed it.
    """

    def __init__(self, max_bytes: int = 1 << 30, max_entries: int = 64) -> None:
        self._max_bytes, self._max_entries = max_bytes, max_entries
        self._entries: OrderedDict[_Key, Prefix] = OrderedDict()
        self._lock = ForkSafeLock()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, tokens: Tokens, *, adapter: str | None = None, adapter_start: int = 0) -> Prefix | None:
        key = _Key.of(tokens, adapter, adapter_start, shareable=False)
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def longest(
        self, tokens: Sequence[int], *, adapter: str | None = None, adapter_start: int = 0
    ) -> Prefix | None:
        """The longest start of `tokens` that a prefix stored with `shareable=True` holds."""
        wanted = _Key.of(tokens, adapter, adapter_start, shareable=True)
        with self._lock:
            best = max((key for key in self._entries if key.shareable), key=wanted.overlap, default=None)
            if best is None or not (length := wanted.overlap(best)):
                return None
            self._entries.move_to_end(best)
            return self._entries[best].head(length)

    def put(
        self,
        tokens: Tokens,
        prefix: Prefix,
        *,
        shareable: bool = False,
        adapter: str | None = None,
        adapter_start: int = 0,
    ) -> None:
        new = _Key.of(tokens, adapter, adapter_start, shareable)
        with self._lock:
            for key in list(self._entries):
                if shareable and key.shareable and new.overlap(key) == len(key.tokens):
                    del self._entries[key]  # an earlier turn of the same conversation
            self._entries[new] = prefix
            self._entries.move_to_end(new)
            size = sum(held.nbytes for held in self._entries.values())
            while len(self) > 1 and (size > self._max_bytes or len(self) > self._max_entries):
                size -= self._entries.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
