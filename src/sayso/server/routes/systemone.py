"""TypeSafe's System One protocol."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator

from sayso.decide.answers import Answer
from sayso.decide.decider import DecideSettings
from sayso.schema import Schema, read_schema
from sayso.schema.errors import FieldError
from sayso.server.errors import SYSTEM_ONE, invalid
from sayso.server.responses import Json
from sayso.server.routes.confidence import choice_confidence, expected_level, score_confidence
from sayso.server.service import Body, Serving, new_router

router = new_router("System One")


def _content(value: object) -> object:
    if not isinstance(value, str | dict | list):
        raise ValueError("Give a string, an object or an array.")
    return value


Content = Annotated[Any, PlainValidator(_content, str | dict[str, Any] | list[Any])]


class NoulQuestion(Body):
    type: Literal["noul"]
    instructions: Content | None = None
    criteria: dict[Literal["true", "false"], Content | None] | None = None


class ChoiceQuestion(Body):
    type: Literal["choice"]
    instructions: Content | None = None
    criteria: dict[str, Content | None]


class ScoreQuestion(Body):
    type: Literal["score"]
    instructions: Content | None = None
    criteria: list[Content]


Question = Annotated[NoulQuestion | ChoiceQuestion | ScoreQuestion, Field(discriminator="type")]


class Layout(Body):
    """sayso's additions to both hosted protocols."""

    isolate: bool | None = Field(
        None, description="false lets the questions share a prompt, which is faster."
    )
    truncate: bool = Field(False, description="Cut a state that does not fit the context.")

    def settings(self, isolate: bool) -> DecideSettings:
        return DecideSettings(isolate if self.isolate is None else self.isolate, truncate=self.truncate)


class SystemOneRequest(Layout):
    model: str | None = Field(None, description="A name from /v1/models.")
    state: Content = Field(description="What the questions are about.")
    questions: dict[str, Question] = Field(
        min_length=1, description="noul, choice or score questions, by name."
    )
    assets: dict[str, Any] | None = Field(None, description="Images are refused.")


@router.post(SYSTEM_ONE, summary="Answer System One questions")
async def system_one(body: SystemOneRequest, service: Serving) -> Json:
    """Returns {model, answers, usage}. Each answer also has `calibrated` and `abstained`."""
    if body.assets:
        raise invalid("Images are not supported. Send text or JSON.", "assets")
    served = service.models.find(body.model)

    def read() -> Schema:
        return read_schema({"questions": {name: dict(q) for name, q in body.questions.items()}}, files=False)

    try:
        _, decision = await service.decide(served, body.state, read, body.settings(service.isolate))
    except FieldError as error:
        raise invalid(error.fault, "questions", str(error.field)) from None
    answers = {
        name: {"type": body.questions[name].type}
        | _odds(body.questions[name], answer)
        | {"calibrated": answer.calibrated, "abstained": answer.abstained}
        for name, answer in decision.answers.items()
    }
    usage = {"input_tokens": decision.usage.tokens_run + decision.usage.tokens_cached, "output_tokens": 0}
    cut = {"tokens_cut": decision.tokens_cut} if body.truncate else {}
    return Json({"model": served.name, "answers": answers, "usage": usage | cut})


def _odds(question: Question, answer: Answer) -> dict[str, Any]:
    odds = list(answer.probabilities.values())
    if isinstance(question, NoulQuestion):
        return {"noul": answer.probabilities[True]}
    if isinstance(question, ChoiceQuestion):
        confidence = choice_confidence(odds)
        return {"choice": answer.value, "confidence": confidence, "probabilities": answer.probabilities}
    return {
        "score": expected_level(odds),
        "confidence": score_confidence(odds),
        "legend": dict(enumerate(question.criteria)),
        "probabilities": answer.probabilities,
    }
