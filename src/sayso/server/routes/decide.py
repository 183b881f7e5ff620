"""Deciding and the race, with sayso's own schemas and full answers."""

from collections.abc import AsyncIterator, Callable
from dataclasses import asdict
from typing import Any

from pydantic import Field

from sayso.compare import Comparison, Event
from sayso.compare.race import race
from sayso.decide.decider import DecideSettings, Scoring
from sayso.runtime.driver import Job
from sayso.schema import Schema, Score, read_schema
from sayso.server.errors import invalid
from sayso.server.models import Served
from sayso.server.responses import Events, Json
from sayso.server.service import Body, Serving, new_router

router = new_router("sayso")


class Asked(Body):
    model: str | None = Field(None, description="A name from /v1/models.")
    state: Any = Field(description="Text, or any JSON value.")
    questions: dict[str, Any] | str | None = Field(
        None,
        alias="schema",
        description="Questions, a JSON Schema or a preset's name. A fitted model has its own.",
    )

    def read(self, served: Served) -> Schema:
        if self.questions is not None:
            return read_schema(self.questions, files=False)
        if served.decider.fit is None:
            raise invalid("Give one: only a fitted model holds its own.", "schema", code="missing")
        return served.decider.fit.schema


class DecideRequest(Asked):
    isolate: bool = Field(False, description="Keep each question from seeing the others.")
    scoring: Scoring = Field("forks", description="likelihood scores each option's whole text.")
    temperature: float = Field(1.0, description="Above 1 flattens the odds.")
    calibrated: bool = Field(True, description="false gives a fitted model's raw odds.")
    truncate: bool = Field(False, description="Cut a state that does not fit the context.")


class CompareRequest(Asked):
    max_tokens: int | None = Field(None, ge=1, description="Default: twice the longest answer.")


@router.post("/decide", summary="Answer every field of a schema")
async def decide(body: DecideRequest, service: Serving) -> Json:
    """Returns {model, values, answers, timing, usage}. A score's answer also has its `levels`."""
    served = service.models.find(body.model)
    settings = DecideSettings(body.isolate, body.scoring, body.temperature, body.calibrated, body.truncate)
    schema, decision = await service.decide(served, body.state, lambda: body.read(served), settings)
    data = decision.to_dict()
    for name, question in schema.items():
        if isinstance(question, Score):
            data["answers"][name]["levels"] = question.levels
    return Json({"model": served.name} | data)


@router.post("/compare", summary="Race writing JSON against deciding", response_class=Events)
async def compare(body: CompareRequest, service: Serving) -> Events:
    """Server-sent events whose `type` is started, text or finished, for each way, and then comparison."""
    served = service.models.find(body.model)
    writer = served.writing()

    def job(emit: Callable[[Event], None]) -> Job[Comparison]:
        return race(writer, served.decider, body.state, body.read(served), body.max_tokens, emit)

    ticket = await service.write(job)

    async def events() -> AsyncIterator[Any]:
        async for event in ticket.pieces():
            yield asdict(event)
        await ticket.result()

    return Events(events(), service.public_names)
