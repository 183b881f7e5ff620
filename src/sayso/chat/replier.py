"""From a conversation to its replies: choose a tool or none, then extract or write."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from sayso.chat.calling import CallWriter
from sayso.chat.choosing import choose_tool
from sayso.chat.conversation import Conversation
from sayso.chat.results import ChatReply, ToolCall
from sayso.chat.settings import ChatSettings
from sayso.chat.syntax import CallSyntax, call_syntax
from sayso.chat.tools import Tool
from sayso.chat.typed import Extract, Typed, find_values, shown_schema
from sayso.checkpoint.chat import Message
from sayso.decide.decider import Decider
from sayso.errors import SchemaError
from sayso.extract.results import Extraction
from sayso.generate import json_schema
from sayso.generate.generator import TextGenerator
from sayso.generate.logprobs import Piece
from sayso.generate.prompts import encode_rendered
from sayso.generate.session import Session
from sayso.generate.settings import GenerateSettings
from sayso.messages import show
from sayso.runtime.driver import Job, Pause
from sayso.runtime.meter import Meter
from sayso.runtime.together import together
from sayso.schema.jsonschema.keywords import Node
from sayso.schema.jsonschema.normalise import keyword_notices

Emit = Callable[[int, Piece], None]
"""Takes a reply's index, and a piece of its text."""

_SHORT = 400  # characters. A longer message is a document to fill one form from, and not several errands


@dataclass
class Replier:
    decider: Decider
    generator: TextGenerator
    extract: Extract

    @cached_property
    def syntax(self) -> CallSyntax:
        return call_syntax(self.generator.engine.chat)

    def job(
        self, messages: str | Sequence[Message], settings: ChatSettings, emit: Emit
    ) -> Job[list[ChatReply]]:
        """Calls are not emitted: each is given only once it is whole and has validated."""
        self.generator.check()
        schemas = [tool.parameters for tool in settings.offer.tools]
        for tool in () if settings.offer.forced else settings.offer.tools:  # whichever would have been chosen
            try:
                json_schema.output_schema(json_schema.schema_text(tool.parameters))
            except SchemaError as error:
                raise error.within(f"Tool {show(tool.name)}") from None
        schemas += [settings.schema] if isinstance(settings.schema, dict) else []
        notices, meter = [notice for schema in schemas for notice in keyword_notices(schema)], Meter()
        replies = yield from meter.run(_Replying(self, Conversation.of(messages), settings, emit).run())
        return [replace(reply, usage=meter.usage, notices=notices + reply.notices) for reply in replies]


class _Replying:
    def __init__(
        self, replier: Replier, conversation: Conversation, settings: ChatSettings, emit: Emit
    ) -> None:
        self._replier, self._conversation, self._settings, self._emit = replier, conversation, settings, emit
        self._generator, self._engine = replier.generator, replier.generator.engine
        self._offer, self._made = settings.offer, conversation.calls_made
        self._shown: Sequence[Tool] = ()  # the tools that a text's prompt holds

    def run(self) -> Job[list[ChatReply]]:
        replies: list[ChatReply] = []
        if self._offer.tools and (tool := (yield from self._first_tool())):
            replies = yield from self._calls(tool)
        replies = replies or (yield from self._texts())
        replies *= self._settings.replies // len(replies)
        return [replace(r, tool_calls=[ToolCall(c.name, c.arguments) for c in r.tool_calls]) for r in replies]

    def _first_tool(self) -> Job[Tool | None]:
        offer = self._offer
        if offer.forced:
            return offer.forced
        native, instructions = self._replier.syntax.native, self._conversation.instructions
        if self._made and native:  # the request would only be matched with the same tool again
            return (yield from self._models_choice())
        called = {call.name for call in self._made}
        if not (tools := [tool for tool in offer.tools if tool.name not in called]) and not offer.required:
            return None
        decider, named = self._replier.decider, [tool for tool in tools if tool.name in instructions]
        chosen = yield from choose_tool(decider, self._conversation, tools or offer.tools, offer.required)
        if chosen or not (named and native):
            return chosen
        # A decision goes by what a tool is for, and misses an order such as "always call search first".
        chosen = yield from self._models_choice()
        return chosen if chosen in named else None

    def _models_choice(self) -> Job[Tool | None]:
        """The model reads the whole conversation, and judges for itself."""
        yield Pause("decide")
        writer, self._shown = self._writer(self._settings.writing), self._offer.tools
        if self._offer.required or (yield from writer.begins_call()):
            return (yield from writer.name(self._offer.tools))
        return None

    def _calls(self, tool: Tool) -> Job[list[ChatReply]]:
        """Nothing if the model only has a call to repeat."""
        typed = Typed(tool.parameters)
        if self._offer.forced or (self._settings.mode == "extract" and not self._made):
            typed = yield from self._find_values({"description": tool.description} | tool.parameters)
        if typed.whole is not None:
            return [_noted((yield from self._extracted_call(tool, typed.whole)), typed)]
        yield Pause("call")  # a long conversation is slow to render
        replies = []
        for settings in self._settings.draws:
            writer = self._writer(settings)
            call = yield from self._new_call(writer, tool, typed.schema)
            if call is None and not writer.cut:
                return []
            if call is not None:
                writer.calls.append(call)
                yield from writer.add_parallel_calls(self._made)
            replies.append(_noted(writer.reply(), typed))
        return replies

    def _new_call(self, writer: CallWriter, tool: Tool, schema: Node) -> Job[ToolCall | None]:
        """A small model tends to repeat a call whose result it already has, which would never end its caller's loop."""
        call = yield from writer.call(tool, schema)
        if call not in self._made or self._offer.forced:
            return call
        if not self._offer.required:
            return None
        others = [other for other in self._offer.tools if other is not tool]
        return (yield from writer.call((yield from writer.name(others))))

    def _extracted_call(self, tool: Tool, found: Extraction) -> Job[ChatReply]:
        reply = self._extracted(found)
        if reply.finish_reason == "length":
            return replace(reply, text=None)
        calls = [ToolCall(tool.name, found.values)]
        reply = replace(reply, text=None, tool_calls=calls, finish_reason="tool_calls")
        if not self._offer.parallel or sum(len(turn.text) for turn in self._conversation.spoken) > _SHORT:
            return reply
        writer = replace(self._writer(self._settings.writing), calls=calls, written=reply.completion_tokens)
        yield from writer.add_parallel_calls(self._made)
        return replace(reply, finish_reason=writer.reply().finish_reason, completion_tokens=writer.written)

    def _texts(self) -> Job[list[ChatReply]]:
        if (schema := self._settings.schema) is None:
            return (yield from self._written(self._conversation, self._settings.draws, self._emit))
        typed = yield from self._find_values(schema)
        streams = typed.whole is None and not self._settings.stop
        if typed.whole is not None:
            replies = [self._extracted(typed.whole)]
        else:
            draws = [replace(settings, json_schema=typed.schema) for settings in self._settings.draws]
            told = self._conversation.instructed(shown_schema(schema))
            replies = yield from self._written(told, draws, self._emit if streams else lambda *_: None)
        replies = [self._parsed(_noted(reply, typed)) for reply in replies]
        for index in range(0 if streams else self._settings.replies):
            reply = replies[index % len(replies)]
            self._emit(index, Piece(reply.text or "", reply.logprobs or ()))
        return replies

    def _written(
        self, conversation: Conversation, draws: Sequence[GenerateSettings], emit: Emit
    ) -> Job[list[ChatReply]]:
        if self._offer.tools or self._settings.schema is not None:
            yield Pause("write")
        tokens = encode_rendered(self._engine, conversation.render(self._engine.chat, self._shown))
        if self._offer.tools or any(turn.calls for turn in conversation.turns):
            draws = [replace(s, logit_bias=self._no_calls | dict(s.logit_bias or {})) for s in draws]
        session = Session(self._engine, tokens)
        if len(draws) > 1 and session.info.causal:  # so that the prompt runs once
            self._generator.constraint(draws[0])
            yield from session.prefill()

        def to_each(first: int, piece: Piece) -> None:
            for index in range(first, self._settings.replies, len(draws)):
                emit(index, piece)

        jobs = (self._generator.job(tokens, draw, partial(to_each, n)) for n, draw in enumerate(draws))
        return [
            ChatReply(
                done.text,
                done.finish_reason,
                logprobs=done.logprobs,
                prompt_tokens=done.prompt_tokens,
                cached_tokens=(session if session.prefilled_at else done).usage.tokens_cached,
                completion_tokens=len(done.token_ids),
            )
            for done in (yield from together(*jobs))
        ]

    @property
    def _no_calls(self) -> dict[int, float]:
        """A bias against the control token that opens a call, which would otherwise end up in a text."""
        tokenizer = self._engine.tokenizer
        first = tokenizer.encode_rest(self._replier.syntax.opening.lstrip())[:1]
        return {token: -100.0 for token in first if token in tokenizer.control}

    def _extracted(self, found: Extraction) -> ChatReply:
        """`max_tokens` holds as if the model had written it."""
        text, most = json.dumps(found.values, ensure_ascii=False), self._settings.writing.max_tokens
        tokens = self._engine.tokenizer.encode(text)
        return ChatReply(
            self._engine.tokenizer.decode(tokens[:most]) if len(tokens) > most else text,
            "length" if len(tokens) > most else "stop",
            mode="extract",
            notices=[
                f"Field {show(name)} needs a person to check it." for name in found if found[name].abstained
            ],
            prompt_tokens=found.usage.tokens_run + found.usage.tokens_cached,
            cached_tokens=found.usage.tokens_cached,
            completion_tokens=min(len(tokens), most),
        )

    def _parsed(self, reply: ChatReply) -> ChatReply:
        """JSON loses its spaces to escape a stop string. If it still holds one, it ends there, and says it was cut."""
        text, stop = reply.text or "", self._settings.stop
        if reply.finish_reason == "stop" and any(each in text for each in stop):
            text = json.dumps(json.loads(text), ensure_ascii=False, separators=(",", ":"))
        if ends := [text.index(each) for each in stop if each in text]:
            return replace(reply, text=text[: min(ends)], finish_reason="length")
        if reply.finish_reason != "stop":
            return reply
        parsed: Any = json_schema.parse(self._settings.writing.json_schema, text)
        return replace(reply, text=text, parsed=parsed)

    def _find_values(self, schema: Node) -> Job[Typed]:
        return find_values(self._replier.extract, self._conversation, schema, self._settings)

    def _writer(self, settings: GenerateSettings) -> CallWriter:
        prompt = self._conversation.render(self._engine.chat, self._offer.tools)
        return CallWriter(self._generator, self._replier.syntax, self._offer, settings, prompt)


def _noted(reply: ChatReply, typed: Typed) -> ChatReply:
    return replace(reply, notices=reply.notices + typed.notices, extraction=typed.extraction)
