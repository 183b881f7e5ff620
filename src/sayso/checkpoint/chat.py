"""Renders messages with the checkpoint's own chat template."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser

from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.sandbox import Sandbox, render
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.errors import SaysoError
from sayso.messages import describe_error, show

Message = Mapping[str, Any]
"""A `role` and a `content`, which is text, a list of text parts or None. It may hold more, such as `tool_calls`."""
Tool = Mapping[str, Any]
"""A function's description, as OpenAI's API and transformers take it."""

_TODAY = datetime(2025, 1, 1)  # a template that prints the date must give the same prompt every day
_SENTINEL = "sayso-0f3c9a-sentinel"
_SYSTEM = {"role": "system", "content": _SENTINEL}
_QUESTION = {"role": "user", "content": "a"}
_OPEN_REASONING = re.compile(r"(?:<([\w:]*(?:think|thought|reason)\w*)>|\[(THINK)\])(\s*)\Z", re.IGNORECASE)


class ChatTemplate:
    """Turns messages into a prompt (see `Tokenizer`) that ends where the assistant's answer begins."""

    def __init__(self, checkpoint: Checkpoint, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._name = checkpoint.name
        sources = checkpoint.chat_template, _tool_template(checkpoint)
        try:
            self._template, self._for_tools = (_environment().template(s) if s else None for s in sources)
        except (jinja2.TemplateError, RecursionError, SyntaxError, ValueError) as error:
            raise SaysoError(
                f"The chat template of {self._name} is not valid Jinja ({error}).", "Correct or remove it."
            ) from error

    @property
    def present(self) -> bool:
        return self._template is not None

    def render(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> str:
        """The template's own prompt, with any reasoning block closed. Every string given stays text."""
        try:
            safe = self._escape([{**m, "content": content_text(m.get("content"))} for m in messages])
            safe_tools = self._escape(tools)
        except RecursionError:
            raise SaysoError("A message or a tool is nested too deeply.", "Flatten it.") from None
        if (tools or any(message.get("tool_calls") for message in messages)) and not self.takes_tools:
            raise SaysoError(
                f"{self._name} has no chat template that takes tools.",
                "Leave out the tools and their calls, or choose a model that was trained on them.",
            )
        if self._template is None:
            return self._plain(safe)
        if any(message["role"] == "system" for message in safe[1:]) and not self._takes_later_systems:
            instructions = "\n\n".join(message["content"] for message in safe if message["role"] == "system")
            safe = [{"role": "system", "content": instructions}, *(m for m in safe if m["role"] != "system")]
        if len(safe) > 1 and safe[0]["role"] == "system" and not self._prints_sentinel([_SYSTEM, _QUESTION]):
            safe[:2] = [{**safe[1], "content": f"{safe[0]['content']}\n\n{safe[1]['content']}"}]
        return self._apply(safe, safe_tools) + self._to_answer()

    def _escape(self, value: Any) -> Any:
        """A copy of JSON data with every string escaped, keys included."""
        if isinstance(value, str):
            return self._tokenizer.escape(value)
        if isinstance(value, Mapping):
            return {self._escape(key): self._escape(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._escape(item) for item in value]
        if value is None or type(value) in (bool, int, float):
            return value
        # A template would print any other object by its own `str`, unescaped.
        raise SaysoError(
            f"A message or a tool holds {show(value)}, which is not JSON data.", "Convert it first."
        )

    def _plain(self, messages: Sequence[Message]) -> str:
        opening = "".join(map(self._tokenizer.piece, self._tokenizer.before))
        closing = "".join(map(self._tokenizer.piece, self._tokenizer.after))
        if [message["role"] for message in messages] in (["user"], ["system", "user"]):
            return opening + "\n\n".join(message["content"] for message in messages) + closing
        turns = "".join(f"{message['role'].capitalize()}: {message['content']}\n" for message in messages)
        return f"{opening}{turns}Assistant:{closing}"

    @cached_property
    def takes_tools(self) -> bool:
        function = {"name": _SENTINEL, "description": "a", "parameters": {"type": "object", "properties": {}}}
        return self.present and self._prints_sentinel(
            [_QUESTION], [{"type": "function", "function": function}]
        )

    @cached_property
    def _takes_later_systems(self) -> bool:
        other, answer = {"role": "system", "content": "a"}, {"role": "assistant", "content": "a"}
        orders = [_SYSTEM, other], [other, _SYSTEM], [other, _QUESTION, answer, _SYSTEM]
        return all(self._prints_sentinel([*messages, _QUESTION]) for messages in orders)

    def _prints_sentinel(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> bool:
        """A template may refuse what it does not support, or drop it silently."""
        try:
            return _SENTINEL in self._apply(messages, tools)
        except SaysoError:
            return False

    def _to_answer(self) -> str:
        """What lies between the template's generation prompt and an answer."""
        asked = self._apply([_QUESTION])
        if opened := _OPEN_REASONING.search(asked):
            return f"</{opened[1]}>{opened[3] * 2}" if opened[1] else f"[/{opened[2]}]"
        try:
            answered = self._apply([_QUESTION, {"role": "assistant", "content": _SENTINEL}], generate=False)
        except SaysoError:
            return ""
        before, found, _ = answered.partition(_SENTINEL)
        between = before[len(asked) :] if found and before.startswith(asked) else ""
        return between if between.strip() else ""  # a channel's name, or an empty reasoning block

    def _apply(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), *, generate: bool = True
    ) -> str:
        uses_tools = tools or any(message.get("tool_calls") for message in messages)
        template = (self._for_tools if uses_tools else None) or self._template
        assert template is not None
        try:
            return render(
                template,
                messages,
                add_generation_prompt=generate,
                enable_thinking=False,
                tools=tools or None,
                documents=None,
                **self._tokenizer.named,
            )
        except Exception as error:  # a template can fail in any way that Python can
            raise SaysoError(
                f"The chat template of {self._name} refused these messages: {describe_error(error)}."
            ) from error


def _tool_template(checkpoint: Checkpoint) -> str | None:
    """Some checkpoints list several templates by name."""
    listed = checkpoint.tokenizer_config.get("chat_template")
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    return next(
        (str(entry.get("template") or "") for entry in entries if entry.get("name") == "tool_use"), None
    )


def content_text(content: Any) -> str:
    """Parts are joined before they are escaped, or two could spell a control token between them."""
    if content is None or isinstance(content, str):
        return content or ""
    parts = content if isinstance(content, list | tuple) else [content]
    for part in parts:
        if not (
            isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str)
        ):
            raise SaysoError(
                f"A message holds {show(part)}, which is not text.",
                "Give its content as a string, or as parts such as {'type': 'text', 'text': 'Hello'}.",
            )
    return "\n".join(part["text"] for part in parts)


class _GenerationBlock(jinja2.ext.Extension):
    """transformers' {% generation %} block, which marks text for training and prints it unchanged."""

    tags = {"generation"}  # noqa: RUF012 - Jinja declares it so

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _environment() -> Sandbox:
    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    def to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    environment = Sandbox(
        {"tojson": to_json},
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=[jinja2.ext.loopcontrols, _GenerationBlock],
    )
    environment.globals.update(raise_exception=refuse, strftime_now=_TODAY.strftime)
    return environment
