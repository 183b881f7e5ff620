"""The bounded cache of prompts that have already been run."""

import threading
from collections import OrderedDict
from collections.abc import Sequence

from sayso.runtime.protocol import Prefix

Tokens = tuple[int, ...]


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many leading tokens two sequences have in common."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))


class PrefixCache:
    """Least recently used prefixes go first. The newest stays whatever its size.

    A schema's prompt is only ever found whole (`get`), so its keys are the same whatever ran before.
    A conversation is found by its longest shared start (`longest`).
    """

    def __init__(self, max_bytes: int = 1 << 30, max_entries: int = 64) -> None:
        self._max_bytes, self._max_entries = max_bytes, max_entries
        self._entries: OrderedDict[tuple[bool, Tokens], Prefix] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, tokens: Tokens) -> Prefix | None:
        with self._lock:
            prefix = self._entries.get((False, tokens))
            if prefix is not None:
                self._entries.move_to_end((False, tokens))
            return prefix

    def longest(self, tokens: Sequence[int]) -> Prefix | None:
        """The longest start of `tokens` that a prefix stored with `shareable=True` holds."""
        with self._lock:
            keys = [key for key in self._entries if key[0]]
            lengths = [shared_length(key[1], tokens) for key in keys]
            if not any(lengths):
                return None
            length = max(lengths)
            best = keys[lengths.index(length)]
            self._entries.move_to_end(best)
            return self._entries[best].head(length)

    def put(self, tokens: Tokens, prefix: Prefix, *, shareable: bool = False) -> None:
        with self._lock:
            for key in list(self._entries):
                if shareable and key[0] and tokens[: len(key[1])] == key[1]:
                    del self._entries[key]  # an earlier turn of the same conversation
            self._entries[shareable, tokens] = prefix
            self._entries.move_to_end((shareable, tokens))
            size = sum(held.nbytes for held in self._entries.values())
            while len(self) > 1 and (size > self._max_bytes or len(self) > self._max_entries):
                size -= self._entries.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
