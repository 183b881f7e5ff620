"""What /metrics reports. No label ever holds a user's text."""

from collections import defaultdict, deque
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from sayso.decide.answers import Decision
from sayso.extract.results import Extraction
from sayso.server.models import ServedModel

_RECENT = 1000  # states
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
        self.fitted = Counter("fitted_states", "States that a fit answered.", ["model"], **own)
        self.unfamiliar = Counter("unfamiliar_states", "Those unlike its examples.", ["model"], **own)
        self.drift = Gauge("unfamiliar_share", f"Their share of the last {_RECENT:,}.", ["model"], **own)
        self._recent: defaultdict[str, deque[bool]] = defaultdict(lambda: deque(maxlen=_RECENT))

    def count_state(self, served: ServedModel, found: Decision | Extraction) -> None:
        """Only a state that a fit compared with its examples counts."""
        fit, fitted = served.jobs.fit, any(answer.calibrated for answer in found.answers.values())
        if fit and fit.familiarity and (fitted or found.unfamiliar):
            (recent := self._recent[served.name]).append(found.unfamiliar)
            self.fitted.labels(served.name).inc()
            self.unfamiliar.labels(served.name).inc(found.unfamiliar)
            self.drift.labels(served.name).set(sum(recent) / len(recent))
