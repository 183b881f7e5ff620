"""What a generation will cost the others, which unlike a prefill's size is not known when it arrives."""

import math
from dataclasses import dataclass

_PRIOR_TOKENS = 128
_PRIOR_STEP = 4  # a decoded token, with its logits and mask, costs about this many prefilled ones
_SHARED = 0.8  # the part of the fastest pass that goes on reading the weights, which a batch does once
_DECAY = 0.7


@dataclass(frozen=True)
class Workload:
    """A kind of generation. Those of one route, with a similar limit, are taken to cost alike."""

    route: str
    max_tokens: int

    @property
    def kind(self) -> tuple[str, int]:
        return self.route, min(self.max_tokens, 1 << 16).bit_length()


class DecodeCosts:
    """Moving averages of the seconds that a generation adds to the batches that it joins after its prefill."""

    def __init__(self) -> None:
        self._seconds: dict[tuple[str, int], float] = {}
        self._fastest_pass = math.inf

    def marginal_seconds(self, pass_seconds: float) -> float:
        """The part of a pass that its requests added. The rest would have been spent on any one of them."""
        self._fastest_pass = min(self._fastest_pass, pass_seconds)
        return pass_seconds - _SHARED * self._fastest_pass

    def expected(self, workload: Workload, tokens_per_second: float) -> float:
        prior = _PRIOR_STEP * min(workload.max_tokens, _PRIOR_TOKENS) / tokens_per_second
        return self._seconds.get(workload.kind, prior)

    def record(self, workload: Workload, seconds: float) -> None:
        self._seconds[workload.kind] = (
            _DECAY * self._seconds.get(workload.kind, seconds) + (1 - _DECAY) * seconds
        )
