"""What the two hosted decision protocols share.

OpenAI's confidence formulas are not public, so both get System One's.
"""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import Field

from sayso.decide.answers import Answer, Decision
from sayso.decide.decider import DecideSettings
from sayso.runtime.driver import Job
from sayso.schema import read_schema
from sayso.schema.errors import FieldError
from sayso.server.errors import invalid
from sayso.server.models import ServedModel
from sayso.server.routing import ModelBody
from sayso.server.service import Service


class HostedRequest(ModelBody):
    """sayso's additions to both protocols."""

    isolate: bool | None = Field(
        None, description="false lets the questions share a prompt, which is faster."
    )
    truncate: bool = Field(False, description="Cut a state that does not fit the context.")

    async def decide(
        self,
        service: Service,
        served: ServedModel,
        state: Callable[[], Any],
        questions: Callable[[], Mapping[str, Any]],
        key_of: Callable[[str], str | int] = str,
    ) -> Decision:
        """`state` and `questions` are called off the event loop. `key_of` gives a field's key or index in the body."""
        isolate = service.settings.isolate if self.isolate is None else self.isolate
        settings = DecideSettings(isolate, truncate=self.truncate)

        def job(_: object) -> Job[Decision]:
            return served.jobs.decide(state(), read_schema({"questions": questions()}, files=False), settings)

        try:
            decision = await service.run(job)
        except FieldError as error:
            raise invalid(error.fault, error.fix, "questions", key_of(str(error.field))) from None
        service.metrics.count_state(served, decision)
        return decision

    def usage(self, decision: Decision) -> dict[str, int]:
        usage = {"input_tokens": decision.usage.tokens_run + decision.usage.tokens_cached, "output_tokens": 0}
        return usage | ({"tokens_cut": decision.tokens_cut} if self.truncate else {})


def answer_fields(kind: str, answer: Answer) -> dict[str, Any]:
    """The keys of an answer that both protocols spell alike."""
    probabilities = list(answer.probabilities.values())
    fields: dict[str, Any] = {"type": kind}
    if kind == "choice":
        fields |= {"choice": answer.value, "confidence": choice_confidence(probabilities)}
    elif kind == "score":
        fields |= {"score": expected_level(probabilities), "confidence": score_confidence(probabilities)}
    elif answer.probability < 0.5:  # a fit's flag, which the protocol's lone probability would hide
        fields["value"] = answer.value
    return fields | {"calibrated": answer.calibrated, "abstained": answer.abstained}


def choice_confidence(probabilities: list[float]) -> float:
    """0 for a uniform distribution, 1 for certainty."""
    uniform = 1 / len(probabilities)
    return 1.0 if uniform == 1 else max(0.0, (max(probabilities) - uniform) / (1 - uniform))


def expected_level(probabilities: list[float]) -> float:
    return sum(level * p for level, p in enumerate(probabilities))


def score_confidence(probabilities: list[float]) -> float:
    """One minus the mean distance from the mode, over a uniform distribution's from the middle."""
    count, mode = len(probabilities), probabilities.index(max(probabilities))
    spread = sum(p * abs(level - mode) for level, p in enumerate(probabilities))
    uniform = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return 1.0 if count == 1 else max(0.0, 1 - spread / uniform)
