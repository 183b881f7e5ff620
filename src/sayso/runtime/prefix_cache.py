"""Prefix caching: the KV caches of prompts that have already been run."""

from collections import Counter, OrderedDict, deque
from collections.abc import Sequence
from typing import NamedTuple

from sayso.fork_safety import ForkSafeLock
from sayso.runtime.protocol import Prefix

Tokens = tuple[int, ...]

_ONE_OFF_ENTRIES, _ONE_OFF_BYTES = 16, 128 << 20  # one-offs are evicted while they pass both
_REMEMBERED_LOOKUPS = 1024


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many leading tokens two sequences have in common."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))


class _Key(NamedTuple):
    tokens: Tokens
    shareable: bool


class PrefixCache:
    """Least recently used prefixes go first. The newest stays whatever its size.

    A schema's prompt is only ever found whole (`get`), so its KV cache is the same whatever ran before.
    A conversation is found by its longest shared start (`longest`).

    Conversations, and prompts that were asked for only once, are one-offs. They get a small part of the cache,
    so that a stream of them neither fills the memory nor evicts the prompts that are in use.

    A prefix is known by its tokens alone, so store only those that ran on the base weights, with no adapter.
    """

    def __init__(self, max_bytes: int = 1 << 30, max_entries: int = 64) -> None:
        self._max_bytes, self._max_entries = max_bytes, max_entries
        self._entries: OrderedDict[_Key, Prefix] = OrderedDict()
        self._lookups: deque[int] = deque(maxlen=_REMEMBERED_LOOKUPS)  # hashes of keys, found or not
        self._lock = ForkSafeLock()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, tokens: Tokens) -> Prefix | None:
        key = _Key(tokens, shareable=False)
        with self._lock:
            self._lookups.append(hash(key))
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def longest(self, tokens: Sequence[int]) -> Prefix | None:
        """The longest start of `tokens` that a prefix stored with `shareable=True` holds."""
        with self._lock:
            lengths = {key: shared_length(tokens, key.tokens) for key in self._entries if key.shareable}
            if not any(lengths.values()):
                return None
            best = max(lengths, key=lengths.__getitem__)
            self._entries.move_to_end(best)
            return self._entries[best].head(lengths[best])

    def put(self, tokens: Tokens, prefix: Prefix, *, shareable: bool = False) -> None:
        new = _Key(tokens, shareable)
        with self._lock:
            for key in list(self._entries):
                if shareable and key.shareable and tokens[: len(key.tokens)] == key.tokens:
                    del self._entries[key]  # an earlier turn of the same conversation
            self._entries[new] = prefix
            self._entries.move_to_end(new)
            lookups = Counter(self._lookups)
            one_offs = [key for key in self._entries if lookups[hash(key)] < 2]
            self._shrink(one_offs, _ONE_OFF_BYTES, keep=_ONE_OFF_ENTRIES)
            self._shrink(list(self._entries), self._max_bytes, keep=1)
            while len(self) > self._max_entries:
                self._entries.popitem(last=False)

    def _shrink(self, keys: list[_Key], max_bytes: int, keep: int) -> None:
        """Evicts from the start of `keys` until the rest fit, but never the last `keep`."""
        size = sum(self._entries[key].nbytes for key in keys)
        for key in keys[:-keep]:
            if size > max_bytes:
                size -= self._entries.pop(key).nbytes
