"""What /metrics reports. No label ever holds a user's text."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.in_progress = Gauge(
            "sayso_requests_in_progress", "Requests queued or running.", registry=registry
        )
        self.speed = Gauge("sayso_tokens_per_second", "The model's recent speed.", registry=registry)
        self._requests = Counter(
            "sayso_requests", "Requests ended. 499: the client left.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "sayso_request_seconds", "Time to a whole answer.", ["route"], buckets=_BUCKETS, registry=registry
        )
        self._passes = Counter("sayso_passes", "Forward passes.", registry=registry)
        self._tokens = Counter("sayso_tokens", "Tokens run.", registry=registry)
        self._busy = Counter("sayso_model_seconds", "Time that the model was busy.", registry=registry)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:
            self._seconds.labels(route).observe(seconds)

    def count_pass(self, tokens: int, seconds: float) -> None:
        self._passes.inc()
        self._tokens.inc(tokens)
        self._busy.inc(seconds)
