"""OpenAI's Responses API. Nothing is stored, so each request holds its whole conversation."""

import secrets
import time
from collections.abc import AsyncIterator, Iterator
from itertools import count
from typing import Annotated, Any, ClassVar, Literal

from fastapi import Response
from pydantic import Field
from typing_extensions import TypedDict

from sayso.chat.results import ChatReply, ToolCall
from sayso.chat.tools import MAX_TOOLS
from sayso.messages import show
from sayso.server.bodies import off_loop
from sayso.server.errors import invalid
from sayso.server.models import ServedModel
from sayso.server.responses import EventStream, JsonResponse, streams
from sayso.server.routes.chatting import (
    MAX_TOKENS,
    Additions,
    Chatting,
    ChattingRequest,
    Function,
    Logprob,
    Neutral,
    SchemaFormat,
    additions,
    spelled,
)
from sayso.server.routes.parts import Parts, item_role, parts_text, token_usage
from sayso.server.routing import Items, StrictBody, new_router
from sayso.server.service import ServiceDep
from sayso.server.shapes import TokenUsage

router = new_router("OpenAI")

_NOT_STORED = "sayso stores no responses or conversations.", "Send the earlier items themselves in 'input'."


class FunctionTool(Function):
    type: Literal["function"]


class PlainFormat(StrictBody):
    type: Literal["text", "json_object"]


class TypedFormat(SchemaFormat):
    type: Literal["json_schema"]


class TextOptions(StrictBody):
    format: Annotated[PlainFormat | TypedFormat, Field(discriminator="type")] | None = None
    verbosity: Literal["medium"] | None = None


class ResponsesRequest(ChattingRequest):
    neutral: ClassVar[Neutral] = {
        "background": (False,),
        "truncation": ("disabled",),
        "reasoning": ({}, {"effort": "none"}),
        "stream_options": ({}, {"include_obfuscation": False}, {"include_obfuscation": True}),
    }

    input: Parts = Field(description="Text, or a list of messages, function calls and their outputs.")
    instructions: str | None = None
    text: TextOptions | None = Field(None, description="Its format is text, json_object or json_schema.")
    tools: Items[Annotated[FunctionTool, Field(discriminator="type")]] | None = Field(
        None, max_length=MAX_TOOLS, description="Functions only."
    )
    max_output_tokens: int | None = Field(None, ge=1, description=f"Default: {MAX_TOKENS}.")
    include: Items[str] | None = Field(
        None, description="Only message.output_text.logprobs has anything to add."
    )
    metadata: dict[str, str] | None = Field(None, max_length=16, description="Comes back as it is.")

    @property
    def logprobs(self) -> int | None:
        wanted = self.top_logprobs or "message.output_text.logprobs" in (self.include or ())
        return (self.top_logprobs or 0) if wanted else None


Status = Literal["in_progress", "completed", "incomplete"]


class OutputText(TypedDict):
    type: Literal["output_text"]
    text: str
    annotations: list[Any]
    logprobs: list[Logprob]


class OutputMessage(TypedDict):
    type: Literal["message"]
    id: str
    status: Status
    role: Literal["assistant"]
    content: list[OutputText]


class FunctionCall(TypedDict):
    type: Literal["function_call"]
    id: str
    status: Status
    call_id: str
    name: str
    arguments: str


class IncompleteDetails(TypedDict):
    reason: Literal["max_output_tokens"]


class ModelResponse(Additions):
    id: str
    object: Literal["response"]
    created_at: int
    model: str
    status: Status
    error: None
    incomplete_details: IncompleteDetails | None
    output: list[OutputMessage | FunctionCall]
    usage: TokenUsage | None
    store: Literal[False]
    instructions: str | None
    metadata: dict[str, str]
    max_output_tokens: int | None
    temperature: float
    top_p: float
    text: dict[str, Any]
    tools: list[dict[str, Any]]
    tool_choice: str | dict[str, Any]
    parallel_tool_calls: bool


class _Event(TypedDict):
    type: str
    sequence_number: int


class ResponseEvent(_Event, total=False):
    response: ModelResponse
    output_index: int
    item: OutputMessage | FunctionCall
    item_id: str
    content_index: int
    part: OutputText
    delta: str
    text: str
    logprobs: list[Logprob]
    name: str
    arguments: str


@router.post(
    "/v1/responses",
    summary="Create a response",
    response_model=ModelResponse,
    openapi_extra=streams(ResponseEvent),
)
async def responses(body: ResponsesRequest, service: ServiceDep) -> Response:
    """Returns a response, or with `stream` its events. It stores nothing, so `previous_response_id` is refused."""
    for key in ("previous_response_id", "conversation"):
        if (body.model_extra or {}).get(key) is not None:
            raise invalid(*_NOT_STORED, key, code="unsupported_parameter")
    served = service.models.find(body.model)
    keywords = {
        "max_tokens": body.max_output_tokens or MAX_TOKENS,
        "json_schema": _json_schema(body.text),
        "logprobs": body.logprobs,
    }
    handle = await body.submit(service, served, lambda: _messages(body), keywords)
    answer = _Answer(body, served)
    if body.stream:
        return EventStream(answer.events(handle), service.public_names, named=True)
    (reply,) = await handle.result()

    def whole() -> JsonResponse:
        return JsonResponse(answer.finished(reply))

    return whole() if body.logprobs is None else await off_loop(whole)


def _json_schema(text: TextOptions | None) -> dict[str, Any] | None:
    if text is None or text.format is None or text.format.type == "text":
        return None
    return text.format.described if isinstance(text.format, TypedFormat) else {"type": "object"}


def _messages(body: ResponsesRequest) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = (
        [{"role": "system", "content": body.instructions}] if body.instructions else []
    )
    items = [{"role": "user", "content": body.input}] if isinstance(body.input, str) else body.input
    if not items:
        raise invalid("It is empty.", "Give some text, or at least one item.", "input")
    for index, item in enumerate(items):
        message = _message(item, index)
        if "tool_calls" in message and messages and messages[-1]["role"] == "assistant":
            messages[-1].setdefault("tool_calls", []).extend(message["tool_calls"])
        else:
            messages.append(message)
    return messages


def _message(item: dict[str, Any], index: int) -> dict[str, Any]:
    def text(key: str) -> str:
        return parts_text(item.get(key), "input", index, key)

    kind = item.get("type") or ("message" if "role" in item or "id" not in item else "item_reference")
    if kind == "message":
        return {"role": item_role(item, index), "content": text("content")}
    if kind == "function_call":
        function = {"name": text("name"), "arguments": text("arguments")}
        return {"role": "assistant", "tool_calls": [{"id": text("call_id"), "function": function}]}
    if kind == "function_call_output":
        return {"role": "tool", "tool_call_id": text("call_id"), "content": text("output")}
    if kind == "item_reference":
        raise invalid(*_NOT_STORED, "input", index)
    fix = "Send messages, function calls and their outputs."
    raise invalid(f"{show(kind)} is not supported.", fix, "input", index, code="unsupported_value")


class _Answer:
    """One response, whole or as the events that build it."""

    def __init__(self, body: ResponsesRequest, served: ServedModel) -> None:
        self._served, self._numbers = served, count()
        self._message = OutputMessage(
            type="message",
            id=f"msg_{secrets.token_hex(12)}",
            status="in_progress",
            role="assistant",
            content=[],
        )
        text = body.text.model_dump(by_alias=True, exclude_none=True) if body.text else {}
        self._begun = ModelResponse(
            id=f"resp_{secrets.token_hex(12)}",
            object="response",
            created_at=int(time.time()),
            model=served.name,
            status="in_progress",
            error=None,
            incomplete_details=None,
            output=[],
            usage=None,
            store=False,
            instructions=body.instructions,
            metadata=body.metadata or {},
            max_output_tokens=body.max_output_tokens,
            temperature=body.temperature or 0.0,
            top_p=1.0 if body.top_p is None else body.top_p,
            text={"format": {"type": "text"}} | text,
            tools=[dict(tool) for tool in body.tools or ()],
            tool_choice=body.tool_choice or "auto",
            parallel_tool_calls=body.parallel_tool_calls is not False,
        )

    def finished(self, reply: ChatReply) -> ModelResponse:
        status: Status = "incomplete" if reply.finish_reason == "length" else "completed"
        output: list[OutputMessage | FunctionCall] = list(map(_call, reply.tool_calls))
        if reply.text is not None:
            part = _part(reply.text, spelled(self._served, reply.logprobs or ()))
            output = [{**self._message, "status": status, "content": [part]}]
        return {
            **self._begun,
            **additions(reply),
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "output": output,
            "usage": token_usage(reply.prompt_tokens, reply.cached_tokens, reply.completion_tokens),
        }

    async def events(self, handle: Chatting) -> AsyncIterator[dict[str, Any]]:
        place = {"output_index": 0, "item_id": self._message["id"], "content_index": 0}

        def open_message() -> Iterator[dict[str, Any]]:
            yield self._event("output_item.added", output_index=0, item=self._message)
            yield self._event("content_part.added", **place, part=_part("", []))

        yield self._event("created", response=self._begun)
        yield self._event("in_progress", response=self._begun)
        opening = open_message()  # it is spent the first time, so a response with only calls has no message
        async for _, piece in handle.outputs():
            for event in opening:
                yield event
            logprobs = spelled(self._served, piece.logprobs)
            yield self._event("output_text.delta", **place, delta=piece, logprobs=logprobs)
        response = self.finished((await handle.result())[0])
        for index, item in enumerate(response["output"]):
            if item["type"] == "message":
                for event in opening:
                    yield event
                (part,) = item["content"]
                yield self._event("output_text.done", **place, text=part["text"], logprobs=part["logprobs"])
                yield self._event("content_part.done", **place, part=part)
            else:
                at, arguments = {"output_index": index, "item_id": item["id"]}, item["arguments"]
                begun = {**item, "status": "in_progress", "arguments": ""}
                yield self._event("output_item.added", output_index=index, item=begun)
                yield self._event("function_call_arguments.delta", **at, delta=arguments)
                yield self._event(
                    "function_call_arguments.done", **at, name=item["name"], arguments=arguments
                )
            yield self._event("output_item.done", output_index=index, item=item)
        yield self._event(response["status"], response=response)

    def _event(self, kind: str, **fields: Any) -> dict[str, Any]:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}


def _part(text: str, logprobs: list[Logprob]) -> OutputText:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}


def _call(call: ToolCall) -> FunctionCall:
    return {
        "type": "function_call",
        "id": call.id.replace("call_", "fc_"),
        "status": "completed",
        "call_id": call.id,
        "name": call.name,
        "arguments": call.arguments_json,
    }
