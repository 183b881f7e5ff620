"""Weighted fair queuing: which requests get the next batch, and how long a backlog will take.

Requests are sorted into queues by size. The queues share the model's time by fixed weights, so none starves
and none holds up another by more than a batch. Each queue is first come, first served.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum

from sayso.runtime.driver import PASS_TOKENS

BATCH_SECONDS = 1.0  # a full batch of short prefills; a chunk of a longer prefill takes half of it

_MIN_BATCH_TOKENS = 64
_MAX_DECODE_TOKENS = 16  # a decode step also carries beams or draft tokens
_MAX_MEDIUM_BATCHES = 4
_DECAY = 0.8  # of the moving average of throughput


class Queue(IntEnum):
    SHORT = 0  # a prefill that fits in one batch, and is never chunked
    MEDIUM = 1  # a chunked prefill that can still be answered in time
    DECODE = 2  # a generation's next token, which also joins every other queue's batch
    LONG = 3


_WEIGHTS = {Queue.SHORT: 8, Queue.MEDIUM: 4, Queue.DECODE: 8, Queue.LONG: 1}


class FairQueuing:
    """Token budgets follow the measured throughput, so a batch takes about as long on any machine and model."""

    def __init__(self) -> None:
        self._tokens, self._seconds = 20.0, 0.1  # a prior that the first batch outweighs
        self._virtual_time = dict.fromkeys(Queue, 0.0)  # seconds of the model, over the queue's weight
        self._now = 0.0

    @property
    def tokens_per_second(self) -> float:
        return self._tokens / self._seconds

    @property
    def batch_tokens(self) -> int:
        return min(max(int(self.tokens_per_second * BATCH_SECONDS), _MIN_BATCH_TOKENS), PASS_TOKENS)

    def classify(self, tokens: int, *, generates: bool) -> Queue:
        if generates and tokens <= _MAX_DECODE_TOKENS:
            return Queue.DECODE
        if tokens <= self.batch_tokens:
            return Queue.SHORT
        return Queue.MEDIUM if tokens <= _MAX_MEDIUM_BATCHES * self.batch_tokens else Queue.LONG

    def token_budget(self, queue: Queue) -> int:
        return self.batch_tokens // 2 if queue in (Queue.MEDIUM, Queue.LONG) else self.batch_tokens

    def choose(self, waiting: Sequence[Queue]) -> Queue:
        """The queue with the least virtual time. An idle queue earns no credit."""
        for queue in waiting:
            self._virtual_time[queue] = max(self._virtual_time[queue], self._now)
        self._now, chosen = min((self._virtual_time[queue], queue) for queue in waiting)
        return chosen

    def charge(self, queue: Queue, tokens: int, seconds: float) -> None:
        self._virtual_time[queue] += seconds / _WEIGHTS[queue]
        if queue is not Queue.DECODE and tokens > _MAX_DECODE_TOKENS:  # a tiny batch is nearly all overhead
            self._tokens = _DECAY * self._tokens + tokens
            self._seconds = _DECAY * self._seconds + seconds

    def drain_seconds(self, queue: Queue, backlog: Mapping[Queue, int]) -> float:
        """How long a queue needs for its backlog of tokens, while the others take their share."""
        total = 0.0
        for other, tokens in backlog.items():
            share = backlog[queue] * _WEIGHTS[other] / _WEIGHTS[queue]
            # The decode queue never drains: a generation asks for more as soon as it is served.
            total += share if other is Queue.DECODE else min(share, tokens)
        return total / self.tokens_per_second
