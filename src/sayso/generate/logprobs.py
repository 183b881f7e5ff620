"""The log-probability of each token that was written, and of its likeliest rivals."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from sayso.arrays import Floats
from sayso.generate.guide import descending
from sayso.generate.hypothesis import Hypothesis
from sayso.runtime.logits import log_softmax


@dataclass(frozen=True)
class TokenLogprob:
    token: int
    logprob: float
    """Among the tokens that the constraint's mask allows, after bias and penalties, and before the temperature."""
    top: tuple[tuple[int, float], ...] = ()
    """The likeliest tokens at that place, each with its log-probability."""


class Piece(str):
    """A piece of a stream. With `logprobs`, it has those of the tokens that begin in it."""

    logprobs: Sequence[TokenLogprob]

    def __new__(cls, text: str, logprobs: Sequence[TokenLogprob] = ()) -> "Piece":
        piece = super().__new__(cls, text)
        piece.logprobs = logprobs
        return piece


class LogprobRecord:
    """Follows one hypothesis. With `top` None it records nothing."""

    def __init__(self, hypothesis: Hypothesis, top: int | None) -> None:
        self._hypothesis, self._top = hypothesis, top
        self._chosen: dict[int, TokenLogprob] = {}  # by place in the output; the other tokens were forced
        self._taken = 0

    def add(self, token: int | None, logits: Floats) -> None:
        """Call it before `token` is appended."""
        if self._top is None or token is None:
            return
        scores = log_softmax(self._hypothesis.guide.masked(logits))
        best = next(descending(scores, self._top)).tolist() if self._top else []
        top = tuple((rival, float(scores[rival])) for rival in best)
        self._chosen[len(self._hypothesis.tokens)] = TokenLogprob(token, float(scores[token]), top)

    def take(self, characters: int) -> list[TokenLogprob]:
        """Those not yet taken that begin in the first `characters` of the text. So no end token is among them."""
        if self._top is None:
            return []
        first, self._taken = self._taken, bisect_left(self._hypothesis.starts, characters)
        return [
            self._chosen.get(place) or TokenLogprob(token, 0.0, ((token, 0.0),)[: self._top])
            for place, token in enumerate(self._hypothesis.tokens[first : self._taken], first)
        ]
