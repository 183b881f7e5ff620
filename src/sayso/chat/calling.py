"""Writes tool calls in the checkpoint's own syntax. The model gives names and arguments, each under a constraint."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sayso.chat.results import ChatReply, ToolCall
from sayso.chat.syntax import CallSyntax
from sayso.chat.tools import Offer, Tool
from sayso.generate.generator import TextGenerator
from sayso.generate.json_schema import output_schema, schema_text
from sayso.generate.prompts import encode_rendered
from sayso.generate.results import Generation
from sayso.generate.settings import GenerateSettings
from sayso.runtime.driver import Job, Pause
from sayso.runtime.prefix_cache import shared_length
from sayso.schema.jsonschema.keywords import Node

MAX_CALLS = 16


@dataclass
class CallWriter:
    """The calls of one reply."""

    generator: TextGenerator
    syntax: CallSyntax
    offer: Offer
    settings: GenerateSettings
    prompt: str
    """With the tools, up to where the reply begins."""
    calls: list[ToolCall] = field(default_factory=list)
    written: int = 0  # tokens
    cut: bool = False
    _first: Generation | None = None

    def begins_call(self) -> Job[bool]:
        """Whether the model would call a tool, left to itself."""
        return self._prefers(self.prompt + self.syntax.opening, self.prompt)

    def name(self, tools: Sequence[Tool]) -> Job[Tool]:
        """The tool that the model would call next."""
        if len(tools) == 1:
            return tools[0]
        # The quote that ends a name tells `get` from `get_all`, and often shares a token with a comma.
        end = re.split('[^",]', self.syntax.middle)[0]
        by_text = {tool.name + end: tool for tool in tools}
        yield Pause("decide")
        done = yield from self._write(self._before_name, GenerateSettings(choices=list(by_text)))
        # It is cut only at the context's end, as the arguments will be.
        return by_text.get(done.text, tools[0])

    def call(self, tool: Tool, schema: Node | None = None) -> Job[ToolCall | None]:
        """None if its arguments were cut. `schema` stands in for its parameters."""
        schema = schema or tool.parameters
        if schema.get("properties") == {}:
            schema = {"additionalProperties": False} | schema  # or the model would invent some
        self.cut = self.written >= self.settings.max_tokens
        if self.cut:
            return None
        yield Pause("call")
        settings = replace(
            self.settings,
            json_schema=None,
            regex=None,
            grammar=None,
            stop=(),
            logprobs=None,
            constraint=self.generator.vocabulary.grammars.arguments(schema),
            max_tokens=self.settings.max_tokens - self.written,
        )
        lead = self._before_name + self._escape(tool.name) + self.syntax.middle.removesuffix(" ")
        done = yield from self._write(lead, settings)
        self.written, self.cut = self.written + len(done.token_ids), done.finish_reason == "length"
        if self.cut:
            return None
        text = done.text.lstrip()
        text = text[: json.JSONDecoder().raw_decode(text)[1]]
        return ToolCall(tool.name, json.loads(output_schema(schema_text(schema)).finish(text)))

    def add_parallel_calls(self, made: Sequence[ToolCall]) -> Job[None]:
        """Add calls for as long as the model would, and has new ones. `made` are those of earlier replies."""
        while self.offer.parallel and self.syntax.between is not None and len(self.calls) < MAX_CALLS:
            if not (yield from self._prefers(self._before_name, self._so_far + self.syntax.closing)):
                return
            call = yield from self.call((yield from self.name(self.offer.tools)))
            if call is None or call in self.calls or call in made:
                return
            self.calls.append(call)

    def reply(self) -> ChatReply:
        return ChatReply(
            None,
            "length" if self.cut else "tool_calls",
            self.calls,
            prompt_tokens=self._first.prompt_tokens if self._first else 0,
            cached_tokens=self._first.usage.tokens_cached if self._first else 0,
            completion_tokens=self.written,
        )

    @property
    def _so_far(self) -> str:
        """The prompt, up to the end of the last call's arguments."""
        calls = (
            self._escape(c.name) + self.syntax.middle + self._escape(c.arguments_json) for c in self.calls
        )
        return self.prompt + self.syntax.opening + (self.syntax.between or "").join(calls)

    @property
    def _before_name(self) -> str:
        return self._so_far + ((self.syntax.between or "") if self.calls else "")

    def _prefers(self, prompt: str, other: str) -> Job[bool]:
        """Whether the likeliest token, where two prompts part, is the first one's."""
        yield Pause("decide")
        tokens, others = (encode_rendered(self.generator.engine, text) for text in (prompt, other))
        fork = min(shared_length(tokens, others), len(tokens) - 1)
        done = yield from self.generator.job(tokens[:fork], GenerateSettings(max_tokens=1))
        self._first = self._first or done
        return done.token_ids == [tokens[fork]]

    def _write(self, prompt: str, settings: GenerateSettings) -> Job[Generation]:
        done = yield from self.generator.job(encode_rendered(self.generator.engine, prompt), settings)
        self._first = self._first or done
        return done

    def _escape(self, text: str) -> str:
        return self.generator.engine.tokenizer.escape(text)
