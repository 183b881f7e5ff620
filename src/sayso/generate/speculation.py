"""The logits after each token of one text, in as few and as cheap passes as will give them."""

from collections.abc import Sequence

import numpy as np

from sayso.arrays import Floats, Ints
from sayso.generate.session import Session
from sayso.runtime.driver import Job
from sayso.runtime.prefix_cache import shared_length
from sayso.runtime.protocol import Pick, Prefix, Request
from sayso.runtime.tree import Tree

FEW = 256
"""Up to this many allowed tokens, only their rows of the output layer are computed."""
_GUESSES = ((6, 7), (3, 3))  # after this many tokens that have been seen before, guess this many more
_LONGEST_PAUSE = 16


class Guesser:
    """Guesses that a text goes on as it did the last time, in the prompt or the output (Saxena, 2023)."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self._prompt = _searchable(prompt)
        self._pause = self._waiting = 0

    def guess(self, output: Sequence[int]) -> list[int]:
        if self._waiting:
            self._waiting -= 1
            return []
        text = self._prompt + _searchable(output)
        for seen, more in _GUESSES:
            if (start := text.rfind(text[-seen:], 0, -1)) >= 0:
                return list(map(ord, text[start + seen : start + seen + more]))
        return []

    def learn(self, helped: bool) -> None:
        """A wrong guess costs time, so each one in a row doubles the pause before the next."""
        self._pause = self._waiting = 0 if helped else min(2 * self._pause or 1, _LONGEST_PAUSE)


def _searchable(tokens: Sequence[int]) -> str:
    return "".join(map(chr, tokens))


class Stepper:
    """A guess is run behind the known tokens. It only saves passes: every token is still chosen from its logits."""

    def __init__(self, session: Session, prefix: Prefix, output: Sequence[int]) -> None:
        self._session, self._prefix = session, prefix
        self._held, self._known = (
            list(output),
            len(output),
        )  # what the prefix ends in, and how much is no guess
        self._rows: dict[int, Floats] = {}  # the logits after so many of them
        self._guesser = Guesser(session.prompt) if session.info.guesses else None

    def prefix(self, output: Sequence[int]) -> Prefix:
        """The cache, as far as it agrees with `output`."""
        wrong = len(self._held) - shared_length(self._held, output)
        return self._prefix.head(len(self._prefix) - wrong) if wrong else self._prefix

    def step(self, output: Sequence[int], allowed: Ints | None, room: int) -> Job[Floats]:
        """The logits after `output`, of at least the `allowed` tokens. At most `room` more tokens will follow."""
        right = shared_length(self._held, output)
        if right == len(output):
            return self._rows[right]
        if self._guesser is not None and len(self._held) > self._known:
            self._guesser.learn(right > self._known)
        # Dropping the wrong guess first frees its place in the cache.
        self._prefix, new = self.prefix(output), list(output[right:])
        self._held, self._known = list(output), len(output)
        if allowed is not None and 0 < len(allowed) <= FEW:
            return (yield from self._few(new, allowed))
        guess = self._guesser.guess(output)[: room - 1] if self._guesser else []
        nodes = range(len(new) - 1, len(new) + len(guess))
        request = Request(Tree.chain(new + guess), self._prefix, logits=nodes, keep=nodes[-1:])
        (result,) = yield from self._session.run([request])
        self._prefix, self._rows = result.prefixes[0], dict(enumerate(result.logits, len(output)))
        self._held += guess
        return self._rows[len(output)]

    def _few(self, new: list[int], allowed: Ints) -> Job[Floats]:
        last = len(new) - 1
        request = Request(Tree.chain(new), self._prefix, picks=[Pick(last, allowed)], keep=[last])
        (result,) = yield from self._session.run([request])
        logits = np.full(self._session.info.vocabulary, -np.inf, np.float32)
        self._prefix, logits[allowed] = result.prefixes[0], result.picks[0]
        return logits
