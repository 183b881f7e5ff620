"""sayso's own routes that take a state and a schema: deciding, extracting and the race."""

from collections.abc import AsyncIterator, Callable
from dataclasses import asdict
from typing import Any

from fastapi import Response
from pydantic import Field, field_validator

from sayso.compare import Comparison, Event, Finished, Started, Text
from sayso.decide.answers import Decision
from sayso.decide.decider import DecideSettings, Scoring
from sayso.extract import MAX_TOKENS
from sayso.extract.fields import Closed
from sayso.extract.form import Form, read_form
from sayso.extract.results import Extraction
from sayso.messages import worded_for
from sayso.runtime.driver import Job
from sayso.schema import Question, Schema, Score, read_schema
from sayso.schema.jsonschema.normalise import keyword_notices
from sayso.schema.read import read_notation, schema_notices
from sayso.server.bodies import check_values
from sayso.server.costs import Workload
from sayso.server.errors import invalid
from sayso.server.models import ServedModel
from sayso.server.responses import EventStream, JsonResponse, streams
from sayso.server.routing import ModelBody, new_router
from sayso.server.scheduler import Pool
from sayso.server.service import ServiceDep
from sayso.server.shapes import ComparisonEvent, DecideResponse, ExtractResponse

router = new_router("sayso")

MOST_TOKENS = 2048

_MAX_JSON_TEXT = 500_000
_MAX_YAML_TEXT = 100_000  # it is slower to parse


class _SchemaRequest(ModelBody):
    state: Any = Field(description="Text, or any JSON value.")
    questions: dict[str, Any] | str | None = Field(
        None,
        alias="schema",
        description="A schema as data, JSON or YAML, or a preset's name. A fitted model has its own.",
    )

    @field_validator("questions")
    @classmethod
    def _within_limits(cls, questions: object) -> object:
        """A schema's text is one value to the body's parser, and may be a million to the schema's."""
        if isinstance(questions, str):
            most = _MAX_JSON_TEXT if questions.lstrip().startswith("{") else _MAX_YAML_TEXT
            if len(questions) > most:
                raise ValueError(f"It has over {most:,} characters. Shorten it, or send it as an object.")
            check_values(questions)
        return questions

    def read(self, served: ServedModel) -> Schema:
        if self.questions is not None:
            return read_schema(self.questions, files=False)
        if served.jobs.fit is None:
            raise invalid(
                "There is none.", "Give one: only a fitted model holds its own.", "schema", code="missing"
            )
        return served.jobs.fit.schema

    def notices(self) -> list[str]:
        """What reading the schema warns a Python caller of."""
        if not isinstance(self.questions, str):
            return schema_notices(self.questions)
        found = read_notation(self.questions, False, keyword_notices)
        return [] if isinstance(found, Schema) else found


class _AnswersRequest(_SchemaRequest):
    calibrated: bool = Field(True, description="false gives a fitted model's raw probabilities.")
    truncate: bool = Field(False, description="Cut a state that does not fit the context.")


class DecideRequest(_AnswersRequest):
    isolate: bool | None = Field(
        None, description="Keep each question from seeing the others. Default: true, except for encoders."
    )
    scoring: Scoring = Field("forks", description="likelihood scores each option's whole text.")
    temperature: float = Field(1.0, description="Above 1 flattens the probabilities.")


class ExtractRequest(_AnswersRequest):
    max_tokens: int = Field(MAX_TOKENS, ge=1, le=MOST_TOKENS, description="The most for each open field.")
    examples: list[dict[str, Any]] = Field([], description="A few worked texts, each as {state, gold}.")


class CompareRequest(_SchemaRequest):
    max_tokens: int | None = Field(None, ge=1, description="Default: twice the longest answer.")


@router.post("/decide", summary="Answer every field of a schema", response_model=DecideResponse)
async def decide(body: DecideRequest, service: ServiceDep) -> JsonResponse:
    """A score's answer also has its `levels`, and an ordered choice's the `order` of its probabilities."""
    served = service.models.find(body.model)
    settings = DecideSettings(body.isolate, body.scoring, body.temperature, body.calibrated, body.truncate)

    def job(_: object) -> Job[tuple[Schema, Decision, list[str]]]:
        schema = body.read(served)
        notices = body.notices()
        return schema, (yield from served.jobs.decide(body.state, schema, settings)), notices

    schema, decision, notices = await service.run(job)
    service.metrics.count_state(served, decision)
    data: dict[str, Any] = decision.to_dict() | ({"notices": notices} if notices else {})
    for name, question in schema.items():
        _describe_scale(data["answers"][name], question)
    return JsonResponse({"model": served.name} | data)


def _describe_scale(answer: dict[str, Any], question: Question) -> None:
    """A JSON object's keys have no order, and JavaScript does sort those that are numbers."""
    if isinstance(question, Score):
        answer["levels"] = question.levels
    elif question.ordered and answer["probabilities"]:
        answer["order"] = list(answer["probabilities"])


@router.post(
    "/extract", summary="Fill in a JSON Schema, with open and nested fields", response_model=ExtractResponse
)
async def extract(body: ExtractRequest, service: ServiceDep) -> JsonResponse:
    """If a field has failed, its value is null, `complete` is false, and its answer has the `reason`."""
    served = service.models.find(body.model)
    settings = DecideSettings(calibrated=body.calibrated, truncate=body.truncate)
    notices: list[str] = []

    def job(_: object) -> Job[tuple[Form, Extraction]]:
        fitted_form = served.jobs.fit and served.jobs.fit.form
        given = (fitted_form or body.read(served)) if body.questions is None else body.questions
        form = read_form(given, files=False)
        notices.extend(body.notices())
        found = yield from served.jobs.extract(body.state, form, settings, body.max_tokens, body.examples)
        return form, found

    form, found = await service.run(job, Workload("extract", body.max_tokens), Pool.GRAMMAR)
    service.metrics.count_state(served, found)
    data = found.to_dict()
    data["notes"] = [worded_for(note, "server") for note in (*notices, *data["notes"])]
    for name, answer in data["answers"].items():
        match form.named.get(name):
            case [Closed(variable=variable)]:
                _describe_scale(answer, variable.question)
        answer["reason"] = answer["reason"] and worded_for(answer["reason"], "server")
    data["fallback"] = data["fallback"] and worded_for(data["fallback"], "server")
    return JsonResponse({"model": served.name} | data)


@router.post(
    "/compare",
    summary="Race writing JSON against deciding",
    openapi_extra=streams(Started | Text | Finished | ComparisonEvent),
    response_class=Response,
)
async def compare(body: CompareRequest, service: ServiceDep) -> EventStream:
    """Server-sent events whose `type` is started, text or finished, for each way, and then comparison."""
    served = service.models.find(body.model)
    notices: list[str] = []

    def job(emit: Callable[[Event], None]) -> Job[Comparison]:
        schema = body.read(served)
        notices.extend(body.notices())
        return served.jobs.compare(body.state, schema, body.max_tokens, emit)

    handle = await service.submit(job, Workload("compare", body.max_tokens or MAX_TOKENS), Pool.GRAMMAR)

    async def events() -> AsyncIterator[Any]:
        async for event in handle.outputs():
            yield asdict(event) | ({"notices": notices} if isinstance(event, Comparison) else {})
        await handle.result()

    return EventStream(events(), service.public_names)
