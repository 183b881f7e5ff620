"""What /metrics reports. No label ever holds a user's text."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "sayso", "registry": self.registry}
        self.in_progress = Gauge("requests_in_progress", "Requests queued or running.", **own)
        self.speed = Gauge("tokens_per_second", "The model's recent speed.", **own)
        self.requests = Counter(
            "requests", "Requests ended. 499: the client left.", ["route", "status"], **own
        )
        self.seconds = Histogram(
            "request_seconds", "Time to a whole answer.", ["route"], buckets=_BUCKETS, **own
        )
        self.passes = Counter("passes", "Forward passes.", **own)
        self.tokens = Counter("tokens", "Tokens run.", **own)
        self.busy = Counter("model_seconds", "Time that the model was busy.", **own)
