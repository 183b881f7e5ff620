"""OpenAI's decisions protocol."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from sayso.decide.answers import Answer
from sayso.messages import show
from sayso.schema import Schema, read_schema
from sayso.schema.errors import FieldError
from sayso.server.errors import invalid
from sayso.server.responses import Json
from sayso.server.routes.confidence import choice_confidence, expected_level, score_confidence
from sayso.server.routes.parts import Parts, parts_text
from sayso.server.routes.systemone import Layout
from sayso.server.service import Body, Serving, new_router

router = new_router("OpenAI")

_ROLES = ("user", "assistant", "system", "developer")
_CALLS = {"function_call": "arguments", "custom_tool_call": "input"}


class Option(Body):
    value: str | bool
    description: str | None = None


class Level(Body):
    label: str
    description: str | None = None


class _Question(Body):
    name: str | None = None
    instructions: Parts


class Predicate(_Question):
    type: Literal["predicate"]


class Choice(_Question):
    type: Literal["choice"]
    choices: list[Option]


class Score(_Question):
    type: Literal["score"]
    levels: list[Level]


Question = Annotated[Predicate | Choice | Score, Field(discriminator="type")]


class DecisionsRequest(Layout):
    model: str | None = Field(None, description="A name from /v1/models.")
    input: Parts = Field(description="Text, or a list of messages, tool calls and their outputs.")
    questions: list[Question] = Field(min_length=1, description="predicate, choice or score questions.")
    # These change no answer.
    prompt_cache_key: Any = None
    prompt_cache_options: Any = None
    safety_identifier: Any = None
    metadata: Any = None
    user: Any = None


@router.post("/v1/decisions", summary="Answer OpenAI decision questions")
async def decisions(body: DecisionsRequest, service: Serving) -> Json:
    """Returns {model, answers, usage}, with the answers in order. `confidence` is by System One's formulas."""
    served, names = service.models.find(body.model), _field_names(body.questions)

    def read() -> Schema:
        questions = {
            name: question.model_dump(exclude={"name"})
            | {"instructions": parts_text(question.instructions, "questions", index, "instructions")}
            for index, (name, question) in enumerate(zip(names, body.questions, strict=True))
        }
        return read_schema({"questions": questions}, files=False)

    try:
        _, decision = await service.decide(served, _state(body.input), read, body.settings(service.isolate))
    except FieldError as error:
        raise invalid(error.fault, "questions", names.index(str(error.field))) from None
    answers = [
        {"type": question.type, "name": question.name}
        | _odds(question, answer)
        | {"calibrated": answer.calibrated, "abstained": answer.abstained}
        for question, answer in zip(body.questions, decision.answers.values(), strict=True)
    ]
    tokens = decision.usage.tokens_run + decision.usage.tokens_cached
    usage = {
        "input_tokens": tokens,
        "input_tokens_details": {"cached_tokens": decision.usage.tokens_cached, "cache_write_tokens": 0},
        "output_tokens": 0,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": tokens,
    }
    cut = {"tokens_cut": decision.tokens_cut} if body.truncate else {}
    return Json({"model": served.name, "answers": answers, "usage": usage | cut})


def _field_names(questions: Sequence[Question]) -> list[str]:
    """A question's name may be missing or repeated, and a field's may not."""
    uses = Counter(question.name for question in questions)
    names = []
    for number, question in enumerate(questions, 1):
        name = question.name
        if not name or not name.strip() or uses[name] > 1:
            name = f"question_{number}"
            while name in uses:
                name += "_"
        names.append(name)
    return names


def _state(given: Parts) -> str:
    """A lone user message is just its text. Anything more is a transcript."""
    if isinstance(given, str):
        return given
    if not given:
        raise invalid("Give some text, or at least one item.", "input")
    turns = [_turn(item, index) for index, item in enumerate(given)]
    if [speaker for speaker, _ in turns] == ["user"]:
        return turns[0][1]
    return "\n".join(f"{speaker}: {text}" for speaker, text in turns)


def _turn(item: dict[str, Any], index: int) -> tuple[str, str]:
    def text(key: str) -> str:
        return parts_text(item.get(key), "input", index, key)

    kind = item.get("type", "message")
    if kind == "message":
        if item.get("role") not in _ROLES:
            raise invalid(f"Use one of {', '.join(_ROLES)}.", "input", index, "role")
        return item["role"], text("content")
    if kind in tuple(_CALLS):
        return f"tool call {json.dumps(text('call_id'))}", f"{text('name')}({text(_CALLS[kind])})"
    if kind in tuple(f"{call}_output" for call in _CALLS):
        return f"tool output {json.dumps(text('call_id'))}", text("output")
    raise invalid(
        f"{show(kind)} is not supported. Send messages, tool calls and their outputs.", "input", index
    )


def _odds(question: Question, answer: Answer) -> dict[str, Any]:
    odds = list(answer.probabilities.values())
    if isinstance(question, Predicate):
        return {"probability": answer.probabilities[True]}
    listed = [{"value": value, "probability": p} for value, p in answer.probabilities.items()]
    if isinstance(question, Choice):
        return {"choice": answer.value, "confidence": choice_confidence(odds), "probabilities": listed}
    labelled = [each | {"label": level.label} for each, level in zip(listed, question.levels, strict=True)]
    return {"score": expected_level(odds), "confidence": score_confidence(odds), "probabilities": labelled}
