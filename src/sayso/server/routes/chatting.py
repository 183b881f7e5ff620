"""What OpenAI's chat completions and its responses share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, Field
from typing_extensions import TypedDict

from sayso.chat.results import ChatReply
from sayso.chat.settings import ChatSettings, Mode
from sayso.checkpoint.chat import Message
from sayso.generate.logprobs import Piece, TokenLogprob
from sayso.generate.settings import MAX_LOGPROBS
from sayso.messages import worded_for
from sayso.runtime.driver import Job
from sayso.server.costs import Workload
from sayso.server.errors import invalid
from sayso.server.handle import RequestHandle
from sayso.server.models import ServedModel
from sayso.server.routing import ModelBody, StrictBody
from sayso.server.scheduler import Pool
from sayso.server.service import Service
from sayso.server.stages import submit_in_stages

MAX_TOKENS = 2048
_MOST_LOGPROBS = 100_000  # in one response: each is held until it ends, and then spelled out as JSON

Chatting = RequestHandle[tuple[int, Piece], list[ChatReply]]
Neutral = Mapping[str, tuple[Any, ...]]

_SHARED = {
    *("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "seed", "regex", "grammar"),
    *("tools", "tool_choice", "parallel_tool_calls", "mode"),
}
_IGNORED = {
    *("user", "metadata", "store", "safety_identifier", "service_tier", "prediction", "max_tool_calls"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}


class OpenBody(StrictBody):
    """What cannot be honoured is still accepted as null, or with a value that asks for nothing."""

    model_config = ConfigDict(extra="allow")

    neutral: ClassVar[Neutral] = {}
    ignored: ClassVar[set[str]] = set()

    def refuse_unsupported(self, *where: str | int) -> None:
        for key, value in (self.model_extra or {}).items():
            if key not in self.ignored and value is not None and value not in self.neutral.get(key, ()):
                cause = "sayso cannot honour this."
                raise invalid(cause, "Leave it out.", *where, key, code="unsupported_parameter")


class Function(StrictBody):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = Field(None, description="Ignored: arguments always validate.")


class SchemaFormat(StrictBody):
    json_schema: dict[str, Any] = Field(alias="schema")
    name: str | None = None
    description: str | None = None
    strict: bool | None = Field(None, description="Ignored: the output always validates.")

    @property
    def described(self) -> dict[str, Any]:
        texts = dict.fromkeys(filter(None, [self.description, str(self.json_schema.get("description", ""))]))
        return self.json_schema | {"description": "\n".join(texts)} if self.description else self.json_schema


class ChattingRequest(ModelBody, OpenBody):
    ignored: ClassVar[set[str]] = _IGNORED

    stream: bool | None = None
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] | None = Field(
        None, description="auto, none, required, a function, or allowed_tools."
    )
    parallel_tool_calls: bool | None = None
    mode: Mode | None = Field(None, description="For typed output: auto, extract or generate.")
    temperature: float | None = Field(None, description="Default: 0, which is greedy.")
    top_p: float | None = None
    top_logprobs: int | None = Field(None, ge=0, le=MAX_LOGPROBS)
    seed: int | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    regex: str | None = Field(None, description="The text must match this.")
    grammar: str | None = Field(None, description="The text must follow this Lark grammar.")

    async def submit(
        self,
        service: Service,
        served: ServedModel,
        messages: Callable[[], Sequence[Message]],
        keywords: Mapping[str, Any],
        replies: int = 1,
    ) -> Chatting:
        """`keywords` are those of `Model.chat` that each API spells in its own way. `messages` runs off the loop."""
        self.refuse_unsupported()
        if keywords["logprobs"] is not None:
            tokens = min(keywords["max_tokens"], served.jobs.engine.runtime.info.context)
            _check_logprob_count(replies, tokens, keywords["logprobs"])

        def job(emit: Callable[[tuple[int, Piece]], None]) -> Job[list[ChatReply]]:
            given: Any = self.model_dump(include=_SHARED, exclude_none=True) | dict(keywords)
            settings = ChatSettings.of(given, replies)
            made = yield from served.jobs.chat(messages(), settings, lambda *output: emit(output))
            if made[0].extraction is not None:
                service.metrics.count_state(served, made[0].extraction)
            return made

        def workload(stage: str) -> Workload:
            return Workload(f"chat {stage}", 1 if stage == "decide" else replies * keywords["max_tokens"])

        if keywords["json_schema"] is not None or getattr(self, "tools", None):
            return await submit_in_stages(service, job, workload, "decide")
        return await service.submit(
            job, workload("write"), Pool.GRAMMAR if self.regex or self.grammar else Pool.SMALL
        )


def _check_logprob_count(replies: int, tokens: int, top: int) -> None:
    per_token = replies * (1 + top)
    if per_token * tokens > _MOST_LOGPROBS:
        raise invalid(
            f"The response could hold {per_token * tokens:,} log-probabilities, and the limit is "
            f"{_MOST_LOGPROBS:,}.",
            f"Limit a reply to {_MOST_LOGPROBS // per_token:,} tokens, or lower n or top_logprobs.",
            "top_logprobs" if top else "logprobs",
        )


class TopLogprob(TypedDict):
    token: str
    bytes: list[int]
    logprob: float


class Logprob(TopLogprob):
    top_logprobs: list[TopLogprob]


class Additions(TypedDict, total=False):
    mode: Literal["extract", "generate"]
    notices: list[str]


def additions(reply: ChatReply) -> Additions:
    """sayso's own keys in a response."""
    if not reply.notices:
        return {"mode": reply.mode}
    return {"mode": reply.mode, "notices": [worded_for(notice, "server") for notice in reply.notices]}


def spelled(served: ServedModel, logprobs: Sequence[TokenLogprob]) -> list[Logprob]:
    vocabulary, tokenizer = served.jobs.generator.vocabulary, served.jobs.engine.tokenizer

    def entry(token: int, logprob: float) -> TopLogprob:
        data = vocabulary.bytes_of([token])
        text = data.decode(errors="replace") or tokenizer.piece(token)  # an end token has no bytes
        return {"token": text, "bytes": list(data), "logprob": logprob}

    return [
        {**entry(each.token, each.logprob), "top_logprobs": [entry(*rival) for rival in each.top]}
        for each in logprobs
    ]
