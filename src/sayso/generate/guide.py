"""How decoding consults a constraint, whichever of its optional members it has."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from sayso.arrays import Floats, Ints, ints
from sayso.errors import SaysoError
from sayso.generate.constraint import Constraint, Mask, Revision
from sayso.generate.token_bytes import TokenBytes

T = TypeVar("T")

_SHORTLIST = 256


@dataclass
class Stopwatch:
    seconds: float = 0.0

    def time(self, call: Callable[[], T]) -> T:
        began = time.perf_counter()
        try:
            return call()
        finally:
            self.seconds += time.perf_counter() - began


@dataclass
class Guide:
    """One text's constraint, or the lack of one, with the end and control tokens taken care of."""

    constraint: Constraint | None
    vocabulary: TokenBytes
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    _mask: Mask | None = None  # kept until the next token

    @property
    def batch(self) -> int | None:
        """How many tokens to judge at a time, if judging them all is too costly."""
        batch: int | None = getattr(self.constraint, "max_tokens_to_check", None)
        return None if batch is None else max(batch, 1)

    @property
    def backtracks(self) -> bool:
        return hasattr(self.constraint, "revisions")

    def revisions(self, token: int) -> list[Revision]:
        revisions = getattr(self.constraint, "revisions", lambda token: ())
        return [Revision(*place) for place in self.stopwatch.time(lambda: revisions(token))]

    def trim(self, text: str) -> str:
        return str(getattr(self.constraint, "trim", str)(text)) if self.backtracks else text

    def shortlist(self, scores: Floats) -> Ints:
        """The likeliest tokens, best first, with the ends and the single bytes that can spell any other."""
        count = min(max(_SHORTLIST, self.batch or 0), len(scores))
        basic = self.vocabulary.basic
        tokens = np.union1d(np.argpartition(-scores, count - 1)[:count], basic[basic < len(scores)])
        tokens = tokens[scores[tokens] > -np.inf]
        return ints(tokens[np.argsort(-scores[tokens], kind="stable")])

    def fork(self) -> Guide:
        if self.constraint is None:
            return self
        return Guide(self.stopwatch.time(self.constraint.fork), self.vocabulary, self.stopwatch)

    def advance(self, token: int) -> None:
        self._mask = None
        if (constraint := self.constraint) is not None:
            self.stopwatch.time(lambda: constraint.advance(token))

    def can_end(self) -> bool:
        return self.constraint is None or self.stopwatch.time(self.constraint.can_end)

    def must_end(self) -> bool:
        return bool(self.stopwatch.time(getattr(self.constraint, "must_end", bool)))

    def forced(self) -> list[int]:
        return list(self.stopwatch.time(getattr(self.constraint, "forced", list)))

    def allows(self, tokens: Ints) -> Mask:
        if (constraint := self.constraint) is None:
            return np.ones(len(tokens), np.bool_)
        return self.stopwatch.time(lambda: self._judge(constraint, tokens))

    def allows_token(self, token: int) -> bool:
        return bool(self.allows(ints([token]))[0])

    def mask(self, size: int) -> Mask | None:
        """Which of all the tokens are allowed, if there is a constraint that can say so cheaply."""
        if self._mask is None and self.constraint is not None and self.batch is None:
            self._mask = self.allows(np.arange(size))
        return self._mask

    def masked(self, scores: Floats) -> Floats:
        """`scores` with -inf for every token that `mask` rules out."""
        mask = self.mask(len(scores))
        return scores if mask is None else np.where(mask, scores, np.float32(-np.inf))

    def best(self, scores: Floats) -> Iterator[tuple[Ints, Mask]]:
        """Tokens from the highest score down, a batch at a time, and which of them are allowed."""
        size = self.batch or 8
        batches = descending(scores, size)
        if self.backtracks:
            listed = self.shortlist(scores)
            batches = (listed[start : start + size] for start in range(0, len(listed), size))
        for tokens in batches:
            yield tokens, self.allows(tokens)

    def _judge(self, constraint: Constraint, tokens: Ints) -> Mask:
        ordinary = self.vocabulary.ordinary
        verdicts = (tokens < len(ordinary)) & ordinary.take(tokens, mode="clip")
        if len(asked := tokens[verdicts]):
            answers = np.asarray(constraint.allowed(asked), np.bool_)
            if answers.shape != asked.shape:
                raise SaysoError("A constraint's `allowed` must return one bool for each token it is given.")
            verdicts[verdicts] = answers
        for end in self.vocabulary.end_tokens:
            if (ending := tokens == end).any():
                verdicts[ending] = constraint.can_end()
        return verdicts


def descending(scores: Floats, batch: int) -> Iterator[Ints]:
    """The indices of the finite scores, highest first. Batches grow, and only what is reached is sorted."""
    left = np.flatnonzero(scores > -np.inf)
    while len(left):
        stretch = min(max(batch * 16, 256), len(left))
        split = np.argpartition(-scores[left], stretch - 1)
        top, left = np.sort(left[split[:stretch]]), left[split[stretch:]]
        top = top[np.argsort(-scores[top], kind="stable")]
        for start in range(0, stretch, batch):
            yield ints(top[start : start + batch])
        batch *= 8
