"""The protocol that limits what may be generated, and how the loop consults it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats, Ints, ints
from sayso.errors import SaysoError
from sayso.generate.vocabulary import Vocabulary

Mask = NDArray[np.bool_]
T = TypeVar("T")

_SHORTLIST = 256


class Revision(NamedTuple):
    """A place to try another token: after the first `keep`, and one that agrees with `towards` in any case."""

    keep: int
    towards: bytes = b""


@runtime_checkable
class Constraint(Protocol):
    """Judges one text as it grows. sayso works on forks, so the object that you pass in never changes.

    More members are optional:

    - `max_tokens_to_check: int`: judging is costly, so ask about only this many of the likeliest tokens,
      and about more only if none of them will do. Without it, every token is asked about at each step.
    - `forced() -> Sequence[int]`: tokens that must come next. They are run together in one pass.
    - `must_end() -> bool`: nothing can follow. It saves the last pass.
    - `revisions(token) -> Sequence[tuple[int, bytes]]`: the model's favourite `token` was refused, and
      these earlier places may be at fault (see `Revision`). With it, decoding backs up instead of
      searching the whole vocabulary, and a stream gives the text only once it is finished.
    - `trim(text) -> str`: with `revisions`, the finished text without whatever only marked its end.
    """

    def allowed(self, tokens: Ints) -> Sequence[bool] | Mask:
        """For each of `tokens`, whether it may come next. End and control tokens are never among them."""

    def advance(self, token: int) -> None:
        """Append a token that was allowed."""

    def fork(self) -> Constraint:
        """An independent copy."""

    def can_end(self) -> bool:
        """Whether the text may end here."""


class DeadEndError(SaysoError):
    """The constraint allows neither another token nor an end."""

    def __init__(self, text: str) -> None:
        where = f"after {text[-60:]!r}" if text else "at the start"
        super().__init__(
            f"No token of this model satisfies the constraint {where}. Check that the constraint can be met, "
            "and that the model's vocabulary has the characters it needs (T5 has no '{' or '<')."
        )


@dataclass
class Stopwatch:
    seconds: float = 0.0

    def time(self, call: Callable[[], T]) -> T:
        began = time.perf_counter()
        try:
            return call()
        finally:
            self.seconds += time.perf_counter() - began


@dataclass(frozen=True)
class Guide:
    """One text's constraint, or the lack of one, with the end and control tokens taken care of."""

    constraint: Constraint | None
    vocabulary: Vocabulary
    stopwatch: Stopwatch

    @property
    def batch(self) -> int | None:
        """How many tokens to judge at a time, if judging them all is too costly."""
        batch: int | None = getattr(self.constraint, "max_tokens_to_check", None)
        return None if batch is None else max(batch, 1)

    @property
    def backs_up(self) -> bool:
        return hasattr(self.constraint, "revisions")

    def revisions(self, token: int) -> list[Revision]:
        blame = getattr(self.constraint, "revisions", lambda token: ())
        return [Revision(*place) for place in self.stopwatch.time(lambda: blame(token))]

    def trim(self, text: str) -> str:
        return str(getattr(self.constraint, "trim", str)(text)) if self.backs_up else text

    def shortlist(self, scores: Floats) -> Ints:
        """The likeliest tokens, best first, with the ends and the single bytes that can spell any other."""
        count = min(max(_SHORTLIST, self.batch or 0), len(scores))
        basic = self.vocabulary._basic
        tokens = np.union1d(np.argpartition(-scores, count - 1)[:count], basic[basic < len(scores)])
        tokens = tokens[scores[tokens] > -np.inf]
        return ints(tokens[np.argsort(-scores[tokens], kind="stable")])

    def fork(self) -> Guide:
        if self.constraint is None:
            return self
        return Guide(self.stopwatch.time(self.constraint.fork), self.vocabulary, self.stopwatch)

    def advance(self, token: int) -> None:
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

    def mask(self, size: int) -> Mask | None:
        """Which of all the tokens are allowed, if there is a constraint that can say so cheaply."""
        return None if self.constraint is None or self.batch is not None else self.allows(np.arange(size))

    def masked(self, scores: Floats) -> Floats:
        """`scores` with -inf for every token that is not allowed."""
        if self.constraint is None:
            return scores
        return np.where(self.allows(np.arange(len(scores))), scores, np.float32(-np.inf))

    def best(self, scores: Floats) -> Iterator[tuple[Ints, Mask]]:
        """Tokens from the highest score down, a batch at a time, and which of them are allowed."""
        size = self.batch or 8
        batches = descending(scores, size)
        if self.backs_up:
            listed = self.shortlist(scores)
            batches = (listed[start : start + size] for start in range(0, len(listed), size))
        for tokens in batches:
            yield tokens, self.allows(tokens)

    def _judge(self, constraint: Constraint, tokens: Ints) -> Mask:
        ordinary = self.vocabulary._ordinary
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
