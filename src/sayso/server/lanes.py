"""Which of the waiting tasks get the next pass, and whether there is time for one more.

Tasks are sorted into lanes by size. Lanes share the model's time by fixed weights, so none starves and
none holds up another by more than a pass. Within a lane, the first to come is the first served.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum

from sayso.runtime.driver import PASS_TOKENS

PASS_SECONDS = 1.0  # of a full pass of short tasks; the slice of a longer task takes half of it

_LEAST_PASS_TOKENS = 64
_STEP_TOKENS = 16
_MEDIUM_PASSES = 4
_MEMORY = 0.8  # the weight that earlier passes keep in the measured speed


class Lane(IntEnum):
    SHORT = 0  # fits in one pass, and is never cut
    MEDIUM = 1  # cut into slices, but can still be answered in time
    STEP = 2  # a generation's next token, which also rides in every other lane's pass
    LONG = 3


_WEIGHTS = {Lane.SHORT: 8, Lane.MEDIUM: 4, Lane.STEP: 1, Lane.LONG: 1}


class Lanes:
    """Sizes follow the measured speed, so a pass takes about as long on any machine and model."""

    def __init__(self) -> None:
        self._tokens, self._seconds = 20.0, 0.1  # a guess that the first pass outweighs
        self._used = dict.fromkeys(Lane, 0.0)  # seconds of the model, over the lane's weight
        self._now = 0.0

    @property
    def tokens_per_second(self) -> float:
        return self._tokens / self._seconds

    @property
    def pass_tokens(self) -> int:
        return min(max(int(self.tokens_per_second * PASS_SECONDS), _LEAST_PASS_TOKENS), PASS_TOKENS)

    def of(self, tokens: int, *, writes: bool) -> Lane:
        if writes and tokens <= _STEP_TOKENS:
            return Lane.STEP
        if tokens <= self.pass_tokens:
            return Lane.SHORT
        return Lane.MEDIUM if tokens <= _MEDIUM_PASSES * self.pass_tokens else Lane.LONG

    def room(self, lane: Lane) -> int:
        """The tokens that a lane may put in a pass."""
        return self.pass_tokens // 2 if lane in (Lane.MEDIUM, Lane.LONG) else self.pass_tokens

    def choose(self, waiting: Sequence[Lane]) -> Lane:
        """The lane that has had least. One that was empty has saved up nothing."""
        for lane in waiting:
            self._used[lane] = max(self._used[lane], self._now)
        chosen = min(waiting, key=lambda lane: (self._used[lane], lane))
        self._now = self._used[chosen]
        return chosen

    def charge(self, lane: Lane, tokens: int, seconds: float) -> None:
        self._used[lane] += seconds / _WEIGHTS[lane]
        if lane is not Lane.STEP and tokens > _STEP_TOKENS:  # a tiny pass is nearly all overhead
            self._tokens = _MEMORY * self._tokens + tokens
            self._seconds = _MEMORY * self._seconds + seconds

    def seconds(self, lane: Lane, backlog: Mapping[Lane, int]) -> float:
        """How long a lane needs for its backlog of tokens, while the others take their share."""
        own = backlog[lane] / self.tokens_per_second
        total = own
        for other, tokens in backlog.items():
            if other is not lane:
                share = own * _WEIGHTS[other] / _WEIGHTS[lane]
                # A generation asks for more as soon as it is served.
                total += share if other is Lane.STEP else min(share, tokens / self.tokens_per_second)
        return total
