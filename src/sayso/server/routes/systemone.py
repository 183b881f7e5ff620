"""TypeSafe's System One protocol."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator

from sayso.decide.answers import Answer
from sayso.server.errors import SYSTEM_ONE, invalid
from sayso.server.responses import JsonResponse
from sayso.server.routes.hosted import HostedRequest, answer_fields
from sayso.server.routing import Items, Named, StrictBody, new_router
from sayso.server.service import ServiceDep
from sayso.server.shapes import SystemOneError, SystemOneResponse

router = new_router("System One", SystemOneError)


def _content(value: object) -> object:
    if not isinstance(value, str | dict | list):
        raise ValueError("Give a string, an object or an array.")
    return value


Content = Annotated[Any, PlainValidator(_content, str | dict[str, Any] | list[Any])]


class NoulQuestion(StrictBody):
    type: Literal["noul"]
    instructions: Content | None = None
    criteria: Annotated[dict[Literal["true", "false"], Content | None], Field(fail_fast=True)] | None = None


class ChoiceQuestion(StrictBody):
    type: Literal["choice"]
    instructions: Content | None = None
    criteria: Named[Content | None]


class ScoreQuestion(StrictBody):
    type: Literal["score"]
    instructions: Content | None = None
    criteria: Items[Content]


Question = Annotated[NoulQuestion | ChoiceQuestion | ScoreQuestion, Field(discriminator="type")]


class SystemOneRequest(HostedRequest):
    state: Content = Field(description="What the questions are about.")
    questions: Named[Question] = Field(min_length=1, description="noul, choice or score questions, by name.")
    assets: dict[str, Any] | None = Field(None, description="Images are refused.")


@router.post(SYSTEM_ONE, summary="Answer System One questions", response_model=SystemOneResponse)
async def system_one(body: SystemOneRequest, service: ServiceDep) -> JsonResponse:
    """Each answer also has `calibrated` and `abstained`."""
    if body.assets:
        raise invalid("Images are not supported.", "Send text or JSON.", "assets")
    served = service.models.find(body.model)
    decision = await body.decide(
        service, served, lambda: body.state, lambda: {name: dict(q) for name, q in body.questions.items()}
    )
    answers = {name: _answer(body.questions[name], answer) for name, answer in decision.answers.items()}
    return JsonResponse({"model": served.name, "answers": answers, "usage": body.usage(decision)})


def _answer(question: Question, answer: Answer) -> dict[str, Any]:
    fields = answer_fields(question.type, answer)
    if isinstance(question, NoulQuestion):
        return fields | {"noul": answer.probabilities[True]}
    if isinstance(question, ScoreQuestion):
        fields["legend"] = dict(enumerate(question.criteria))
    return fields | {"probabilities": answer.probabilities}
