"""OpenAI's decisions protocol."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from sayso.decide.answers import Answer
from sayso.messages import show
from sayso.schema.limits import MAX_FIELDS
from sayso.server.errors import invalid
from sayso.server.responses import JsonResponse
from sayso.server.routes.hosted import HostedRequest, answer_fields
from sayso.server.routes.parts import Parts, item_role, parts_text, token_usage
from sayso.server.routing import Items, StrictBody, new_router
from sayso.server.service import ServiceDep
from sayso.server.shapes import DecisionsResponse

router = new_router("OpenAI")

_CALLS = {"function_call": "arguments", "custom_tool_call": "input"}


class OpenAIOption(StrictBody):
    value: str | bool
    description: str | None = None


class OpenAILevel(StrictBody):
    label: str
    description: str | None = None


class _OpenAIQuestion(StrictBody):
    name: str | None = None
    instructions: Parts


class OpenAIPredicate(_OpenAIQuestion):
    type: Literal["predicate"]


class OpenAIChoice(_OpenAIQuestion):
    type: Literal["choice"]
    choices: Items[OpenAIOption]


class OpenAIScore(_OpenAIQuestion):
    type: Literal["score"]
    levels: Items[OpenAILevel]


Question = Annotated[OpenAIPredicate | OpenAIChoice | OpenAIScore, Field(discriminator="type")]


class DecisionsRequest(HostedRequest):
    input: Parts = Field(description="Text, or a list of messages, tool calls and their outputs.")
    questions: Items[Question] = Field(
        min_length=1, max_length=MAX_FIELDS, description="predicate, choice or score questions."
    )
    # These change no answer.
    prompt_cache_key: Any = None
    prompt_cache_options: Any = None
    safety_identifier: Any = None
    metadata: Any = None
    user: Any = None


@router.post("/v1/decisions", summary="Answer OpenAI decision questions", response_model=DecisionsResponse)
async def decisions(body: DecisionsRequest, service: ServiceDep) -> JsonResponse:
    """The answers are in order. `confidence` is by System One's formulas."""
    served, names = service.models.find(body.model), _field_names(body.questions)

    def questions() -> dict[str, Any]:
        return {
            name: question.model_dump(exclude={"name"})
            | {"instructions": parts_text(question.instructions, "questions", index, "instructions")}
            for index, (name, question) in enumerate(zip(names, body.questions, strict=True))
        }

    decision = await body.decide(service, served, lambda: _state(body.input), questions, names.index)
    answers = [_answer(*pair) for pair in zip(body.questions, decision.answers.values(), strict=True)]
    usage = body.usage(decision)
    details = token_usage(usage["input_tokens"], decision.usage.tokens_cached, 0)
    return JsonResponse({"model": served.name, "answers": answers, "usage": {**usage, **details}})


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
        raise invalid("It is empty.", "Give some text, or at least one item.", "input")
    turns = [_turn(item, index) for index, item in enumerate(given)]
    if [speaker for speaker, _ in turns] == ["user"]:
        return turns[0][1]
    return "\n".join(f"{speaker}: {text}" for speaker, text in turns)


def _turn(item: dict[str, Any], index: int) -> tuple[str, str]:
    def text(key: str) -> str:
        return parts_text(item.get(key), "input", index, key)

    kind = item.get("type", "message")
    if kind == "message":
        return item_role(item, index), text("content")
    if kind in tuple(_CALLS):
        return f"tool call {json.dumps(text('call_id'))}", f"{text('name')}({text(_CALLS[kind])})"
    if kind in tuple(f"{call}_output" for call in _CALLS):
        return f"tool output {json.dumps(text('call_id'))}", text("output")
    fix = "Send messages, tool calls and their outputs."
    raise invalid(f"{show(kind)} is not supported.", fix, "input", index)


def _answer(question: Question, answer: Answer) -> dict[str, Any]:
    fields = answer_fields(question.type, answer) | {"name": question.name}
    if isinstance(question, OpenAIPredicate):
        return fields | {"probability": answer.probabilities[True]}
    listed = [{"value": value, "probability": p} for value, p in answer.probabilities.items()]
    if isinstance(question, OpenAIScore):
        listed = [each | {"label": level.label} for each, level in zip(listed, question.levels, strict=True)]
    return fields | {"probabilities": listed}
