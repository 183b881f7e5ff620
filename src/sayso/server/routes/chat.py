"""OpenAI's chat completions."""

import secrets
import time
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any, ClassVar, Literal, NotRequired

from fastapi import Response
from pydantic import ConfigDict, Field
from typing_extensions import TypedDict

from sayso.chat.results import ChatReply
from sayso.chat.tools import MAX_TOOLS
from sayso.generate.logprobs import TokenLogprob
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
    OpenBody,
    SchemaFormat,
    additions,
    spelled,
)
from sayso.server.routes.parts import Parts, parts_text
from sayso.server.routing import Items, Named, StrictBody, new_router
from sayso.server.service import ServiceDep

router = new_router("OpenAI")

_MAX_STOPS = 256  # each is searched for after every token, on the model's thread
_MAX_BIASES = 1024  # likewise
_MAX_CHOICES = 16


class CalledFunction(StrictBody):
    model_config = ConfigDict(extra="ignore")  # clients send back their own notes, such as parsed_arguments

    name: str
    arguments: str


class EarlierCall(StrictBody):
    model_config = ConfigDict(extra="ignore")

    id: str
    type: Literal["function"] | None = None
    function: CalledFunction


class ChatMessage(OpenBody):
    neutral: ClassVar[Neutral] = {"annotations": ([],)}
    ignored: ClassVar[set[str]] = {"parsed"}

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Parts | None = None
    name: str | None = None
    tool_calls: Items[EarlierCall] | None = None
    tool_call_id: str | None = None


class ChatTool(StrictBody):
    type: Literal["function"]
    function: Function


class ResponseFormat(StrictBody):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: SchemaFormat | None = None


class StreamOptions(StrictBody):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class ChatRequest(ChattingRequest):
    neutral: ClassVar[Neutral] = {
        "functions": ([],),
        "function_call": ("none", "auto"),
        "modalities": (["text"],),
        "reasoning_effort": ("none",),
        "verbosity": ("medium",),
    }

    messages: Items[ChatMessage] = Field(min_length=1, description="Text only.")
    response_format: ResponseFormat | None = Field(None, description="text, json_object or json_schema.")
    tools: Items[ChatTool] | None = Field(None, max_length=MAX_TOOLS, description="Functions only.")
    stream_options: StreamOptions | None = None
    max_completion_tokens: int | None = Field(None, ge=1, description=f"Default: {MAX_TOKENS}.")
    max_tokens: int | None = Field(None, ge=1, description="The older name of max_completion_tokens.")
    n: int | None = Field(None, ge=1, le=_MAX_CHOICES)
    stop: str | Annotated[Items[str], Field(max_length=_MAX_STOPS)] | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    logit_bias: Named[float] | None = Field(
        None, max_length=_MAX_BIASES, description="By this model's token ids."
    )
    logprobs: bool | None = None


class CallBody(TypedDict):
    name: str
    arguments: str


class Call(TypedDict):
    index: NotRequired[int]
    id: str
    type: Literal["function"]
    function: CallBody


class AssistantMessage(TypedDict, total=False):
    role: Literal["assistant"]
    content: str | None
    refusal: None
    tool_calls: list[Call]


class Logprobs(TypedDict):
    content: list[Logprob] | None
    refusal: None


class _Choice(TypedDict):
    index: int
    logprobs: Logprobs | None
    finish_reason: Literal["stop", "length", "tool_calls"] | None


class CompletionChoice(_Choice):
    message: AssistantMessage


class ChunkChoice(_Choice):
    delta: AssistantMessage


class PromptDetails(TypedDict):
    cached_tokens: int


class CompletionUsage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails


class _Head(TypedDict):
    id: str
    created: int
    model: str


class ChatCompletion(_Head, Additions):
    object: Literal["chat.completion"]
    choices: list[CompletionChoice]
    usage: CompletionUsage


class ChatCompletionChunk(_Head, Additions):
    object: Literal["chat.completion.chunk"]
    choices: list[ChunkChoice]
    usage: NotRequired[CompletionUsage | None]


@router.post(
    "/v1/chat/completions",
    summary="Continue a chat",
    response_model=ChatCompletion,
    openapi_extra=streams(ChatCompletionChunk),
)
async def chat_completions(body: ChatRequest, service: ServiceDep) -> Response:
    """Returns a chat.completion, or with `stream` its chunks. A parameter that cannot be honoured is refused."""
    served = service.models.find(body.model)
    head = _Head(id=f"chatcmpl-{secrets.token_hex(12)}", created=int(time.time()), model=served.name)
    handle = await body.submit(
        service,
        served,
        lambda: [_message(m, i) for i, m in enumerate(body.messages)],
        _keywords(body),
        body.n or 1,
    )
    if body.stream:
        return EventStream(_chunks(body, served, handle, head), service.public_names, "[DONE]")
    replies = await handle.result()

    def whole() -> JsonResponse:
        choices = [
            CompletionChoice(
                index=index,
                message={"role": "assistant", "content": reply.text, "refusal": None, **_calls(reply)},
                logprobs=_logprobs(served, reply.logprobs) if body.logprobs else None,
                finish_reason=reply.finish_reason,
            )
            for index, reply in enumerate(replies)
        ]
        completion: ChatCompletion = {
            **head,
            "object": "chat.completion",
            "choices": choices,
            "usage": _usage(replies),
            **additions(replies[0]),
        }
        return JsonResponse(completion)

    return await off_loop(whole) if body.logprobs else whole()


async def _chunks(
    body: ChatRequest, served: ServedModel, handle: Chatting, head: _Head
) -> AsyncIterator[ChatCompletionChunk]:
    empty = ChatCompletionChunk(
        id=head["id"],
        created=head["created"],
        model=head["model"],
        object="chat.completion.chunk",
        choices=[],
    )
    if with_usage := bool(body.stream_options and body.stream_options.include_usage):
        empty["usage"] = None

    def chunk(
        index: int, delta: AssistantMessage, logprobs: Logprobs | None = None, ended: ChatReply | None = None
    ) -> ChatCompletionChunk:
        choice = ChunkChoice(
            index=index, delta=delta, logprobs=logprobs, finish_reason=ended.finish_reason if ended else None
        )
        return {**empty, "choices": [choice], **(additions(ended) if ended else Additions())}

    for index in range(body.n or 1):
        yield chunk(index, {"role": "assistant", "content": None if body.tools else ""})
    async for index, piece in handle.outputs():
        yield chunk(index, {"content": piece}, _logprobs(served, piece.logprobs) if body.logprobs else None)
    replies = await handle.result()
    for index, reply in enumerate(replies):
        for place, call in enumerate(_calls(reply).get("tool_calls", [])):
            yield chunk(index, {"tool_calls": [{**call, "index": place}]})
        yield chunk(index, {}, ended=reply)
    if with_usage:
        yield {**empty, "usage": _usage(replies)}


def _message(message: ChatMessage, index: int) -> dict[str, Any]:
    message.refuse_unsupported("messages", index)
    silent = message.content is None and message.role == "assistant"
    content = "" if silent else parts_text(message.content, "messages", index, "content")
    return message.model_dump(include={"role", "name", "tool_calls", "tool_call_id"}) | {"content": content}


def _keywords(body: ChatRequest) -> dict[str, Any]:
    if body.max_tokens and body.max_completion_tokens and body.max_tokens != body.max_completion_tokens:
        raise invalid("It differs from max_completion_tokens.", "Give one of them.", "max_tokens")
    if body.top_logprobs and not body.logprobs:
        raise invalid("It needs logprobs.", "Set that to true.", "top_logprobs")
    biases = body.logit_bias or {}
    if not all(token.isascii() and token.isdigit() and len(token) < 10 for token in biases):
        raise invalid("A key is not a token's id.", "Use the ids of this model's tokenizer.", "logit_bias")
    return body.model_dump(include={"stop", "frequency_penalty", "presence_penalty"}) | {
        "max_tokens": body.max_completion_tokens or body.max_tokens or MAX_TOKENS,
        "json_schema": _json_schema(body.response_format),
        "logit_bias": {int(token): bias for token, bias in biases.items()},
        "logprobs": (body.top_logprobs or 0) if body.logprobs else None,
    }


def _json_schema(wanted: ResponseFormat | None) -> dict[str, Any] | None:
    if wanted is None:
        return None
    if (wanted.type == "json_schema") != (wanted.json_schema is not None):
        cause = "The type json_schema needs this, and no other takes it."
        raise invalid(cause, "Give both or neither.", "response_format", "json_schema")
    if wanted.json_schema is not None:
        return wanted.json_schema.described
    return {"type": "object"} if wanted.type == "json_object" else None


def _calls(reply: ChatReply) -> AssistantMessage:
    return {"tool_calls": reply.message["tool_calls"]} if reply.tool_calls else {}


def _logprobs(served: ServedModel, logprobs: Sequence[TokenLogprob] | None) -> Logprobs:
    return {"content": None if logprobs is None else spelled(served, logprobs), "refusal": None}


def _usage(replies: Sequence[ChatReply]) -> CompletionUsage:
    read, written = replies[0].prompt_tokens, sum(reply.completion_tokens for reply in replies)
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": replies[0].cached_tokens},
    }
