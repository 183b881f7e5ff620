"""OpenAI's chat completions."""

import secrets
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Annotated, Any, Literal

from fastapi import Response
from pydantic import ConfigDict, Field

from sayso.generate.results import Generation
from sayso.generate.settings import GenerateSettings
from sayso.runtime.driver import Job
from sayso.schema.jsonschema.normalise import keyword_notices
from sayso.server.costs import Workload
from sayso.server.errors import invalid
from sayso.server.responses import EventStream, JsonResponse
from sayso.server.routes.parts import Parts, parts_text
from sayso.server.scheduler import Pool, RequestHandle
from sayso.server.service import Items, ModelBody, ServiceDep, StrictBody, new_router

router = new_router("OpenAI")

MAX_TOKENS = 2048

_MAX_STOPS = 256  # each is searched for after every token, on the model's thread
_SAMPLING = {"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "seed"}
_IGNORED = {
    *("user", "metadata", "store", "safety_identifier", "service_tier", "prediction", "parallel_tool_calls"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}
# What cannot be honoured is still accepted as null, or with a value that asks for nothing.
_NEUTRAL: Mapping[str, tuple[Any, ...]] = {
    "n": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    "verbosity": ("medium",),
}
_NEUTRAL_IN_MESSAGE: Mapping[str, tuple[Any, ...]] = {"tool_calls": ([],), "annotations": ([],)}


class ChatMessage(StrictBody):
    model_config = ConfigDict(extra="allow")  # `_refuse_unsupported` judges the other keys

    role: Literal["system", "developer", "user", "assistant"]
    content: Parts | None = None
    parsed: Any = Field(None, description="Ignored: the client's own reading of an earlier answer.")


class JsonSchemaFormat(StrictBody):
    json_schema: dict[str, Any] = Field(alias="schema")
    name: str | None = None
    description: str | None = None
    strict: bool | None = None


class ResponseFormat(StrictBody):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchemaFormat | None = None


class StreamOptions(StrictBody):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class ChatRequest(ModelBody):
    model_config = ConfigDict(extra="allow")  # `_refuse_unsupported` judges the other keys

    messages: Items[ChatMessage] = Field(min_length=1, description="Text only.")
    response_format: ResponseFormat | None = Field(None, description="text, json_object or json_schema.")
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_completion_tokens: int | None = Field(None, ge=1, description=f"Default: {MAX_TOKENS}.")
    max_tokens: int | None = Field(None, ge=1, description="The older name of max_completion_tokens.")
    temperature: float | None = Field(None, description="Default: 0, which is greedy.")
    top_p: float | None = None
    seed: int | None = None
    stop: str | Annotated[Items[str], Field(max_length=_MAX_STOPS)] | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    regex: str | None = Field(None, description="The text must match this.")
    grammar: str | None = Field(None, description="The text must follow this Lark grammar.")


@router.post("/v1/chat/completions", summary="Continue a chat")
async def chat_completions(body: ChatRequest, service: ServiceDep) -> Response:
    """Returns a chat.completion, or with `stream` its chunks. A parameter that cannot be honoured is refused."""
    _refuse_unsupported({k: v for k, v in (body.model_extra or {}).items() if k not in _IGNORED}, _NEUTRAL)
    served, settings = service.models.find(body.model), _settings(body)
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": served.name}

    def job(emit: Callable[[str], None]) -> Job[Generation]:
        prompt = [_message(message, index) for index, message in enumerate(body.messages)]
        if notices := keyword_notices(settings.json_schema or {}):
            head["notices"] = notices
        return served.jobs.generate(prompt, settings, emit)

    pool = Pool.GRAMMAR if settings.constraints else Pool.SMALL
    handle = await service.submit(job, Workload("chat", settings.max_tokens), pool)
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return EventStream(_chunks(handle, head, with_usage), service.public_names, "[DONE]")
    done = await handle.result()
    message = {"role": "assistant", "content": done.text, "refusal": None}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": done.finish_reason}
    return JsonResponse(head | {"object": "chat.completion", "choices": [choice], "usage": _usage(done)})


async def _chunks(
    handle: RequestHandle[str, Generation], head: dict[str, Any], with_usage: bool
) -> AsyncIterator[Any]:
    head = head | {"object": "chat.completion.chunk"} | ({"usage": None} if with_usage else {})

    def chunk(delta: dict[str, str], finish_reason: str | None = None) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return head | {"choices": [choice]}

    yield chunk({"role": "assistant", "content": ""})
    async for piece in handle.outputs():
        yield chunk({"content": piece})
    done = await handle.result()
    yield chunk({}, done.finish_reason)
    if with_usage:
        yield head | {"choices": [], "usage": _usage(done)}


def _refuse_unsupported(
    given: Mapping[str, Any], neutral: Mapping[str, tuple[Any, ...]], *where: str | int
) -> None:
    for key, value in given.items():
        if value is not None and value not in neutral.get(key, ()):
            cause = "sayso cannot honour this."
            raise invalid(cause, "Leave it out.", *where, key, code="unsupported_parameter")


def _message(message: ChatMessage, index: int) -> dict[str, str]:
    _refuse_unsupported(message.model_extra or {}, _NEUTRAL_IN_MESSAGE, "messages", index)
    role = "system" if message.role == "developer" else message.role
    return {"role": role, "content": parts_text(message.content, "messages", index, "content")}


def _settings(body: ChatRequest) -> GenerateSettings:
    if body.max_tokens and body.max_completion_tokens and body.max_tokens != body.max_completion_tokens:
        raise invalid("It differs from max_completion_tokens.", "Give one of them.", "max_tokens")
    keywords: Any = body.model_dump(include=_SAMPLING | {"stop", "regex", "grammar"})
    keywords["max_tokens"] = body.max_completion_tokens or body.max_tokens or MAX_TOKENS
    return GenerateSettings.of(keywords | {"json_schema": _json_schema(body.response_format)})


def _json_schema(wanted: ResponseFormat | None) -> dict[str, Any] | None:
    if wanted is None:
        return None
    if (wanted.type == "json_schema") != (wanted.json_schema is not None):
        cause = "The type json_schema needs this, and no other takes it."
        raise invalid(cause, "Give both or neither.", "response_format", "json_schema")
    if wanted.json_schema is not None:
        return wanted.json_schema.json_schema
    return {"type": "object"} if wanted.type == "json_object" else None


def _usage(done: Generation) -> dict[str, Any]:
    return {
        "prompt_tokens": done.prompt_tokens,
        "completion_tokens": len(done.token_ids),
        "total_tokens": done.prompt_tokens + len(done.token_ids),
        "prompt_tokens_details": {"cached_tokens": done.usage.tokens_cached},
    }
