"""The protocol that limits what may be generated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Ints
from sayso.errors import SaysoError

Mask = NDArray[np.bool_]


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
      these earlier places may be at fault (see `Revision`). With it, decoding backtracks instead of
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
            f"No token of this model satisfies the constraint {where}.",
            "Check that the constraint can be met, "
            "and that the model's vocabulary has the characters it needs (T5 has no '{' or '<').",
        )
