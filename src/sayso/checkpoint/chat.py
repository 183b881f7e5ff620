"""Renders messages with the checkpoint's own chat template."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from sayso.checkpoint.source import Checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.errors import SaysoError

Message = Mapping[str, str]

_TODAY = datetime(2025, 1, 1)  # a template that prints the date must give the same prompt every day
_SENTINEL = "sayso-0f3c9a-sentinel"
_OPEN_REASONING = re.compile(r"(?:<([\w:]*(?:think|thought|reason)\w*)>|\[(THINK)\])(\s*)\Z", re.IGNORECASE)


class ChatTemplate:
    """Turns messages into a prompt (see `Tokenizer`) that ends where the assistant's answer begins."""

    def __init__(self, checkpoint: Checkpoint, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._name = checkpoint.name
        source = _source(checkpoint)
        try:
            self._template = _environment().from_string(source) if source else None
        except jinja2.TemplateError as error:
            raise SaysoError(
                f"The chat template of {self._name} is not valid Jinja ({error}).", "Correct or remove it."
            ) from error

    @property
    def present(self) -> bool:
        return self._template is not None

    def render(self, messages: Sequence[Message]) -> str:
        """The template's own prompt, with any reasoning block closed."""
        safe = [{key: self._tokenizer.escape(text) for key, text in message.items()} for message in messages]
        if self._template is None:
            return self._plain(safe)
        if len(safe) > 1 and safe[0]["role"] == "system" and not self._takes_system():
            safe[:2] = [{**safe[1], "content": f"{safe[0]['content']}\n\n{safe[1]['content']}"}]
        return self._apply(safe) + self._to_answer()

    def _plain(self, messages: Sequence[Message]) -> str:
        opening = "".join(map(self._tokenizer.piece, self._tokenizer.before))
        closing = "".join(map(self._tokenizer.piece, self._tokenizer.after))
        if [message["role"] for message in messages] in (["user"], ["system", "user"]):
            return opening + "\n\n".join(message["content"] for message in messages) + closing
        turns = "".join(f"{message['role'].capitalize()}: {message['content']}\n" for message in messages)
        return f"{opening}{turns}Assistant:{closing}"

    def _takes_system(self) -> bool:
        try:
            return _SENTINEL in self._apply(
                [{"role": "system", "content": _SENTINEL}, {"role": "user", "content": "a"}]
            )
        except SaysoError:
            return False

    def _to_answer(self) -> str:
        """What lies between the template's generation prompt and an answer."""
        question = [{"role": "user", "content": "a"}]
        asked = self._apply(question)
        if opened := _OPEN_REASONING.search(asked):
            return f"</{opened[1]}>{opened[3] * 2}" if opened[1] else f"[/{opened[2]}]"
        try:
            answered = self._apply([*question, {"role": "assistant", "content": _SENTINEL}], generate=False)
        except SaysoError:
            return ""
        before, found, _ = answered.partition(_SENTINEL)
        between = before[len(asked) :] if found and before.startswith(asked) else ""
        return between if between.strip() else ""  # a channel's name, or an empty reasoning block

    def _apply(self, messages: Sequence[Message], *, generate: bool = True) -> str:
        assert self._template is not None
        try:
            return self._template.render(
                messages=messages,
                add_generation_prompt=generate,
                enable_thinking=False,
                tools=None,
                documents=None,
                **self._tokenizer.named,
            )
        except Exception as error:  # a template can fail in any way that Python can
            raise SaysoError(
                f"The chat template of {self._name} refused these messages: {' '.join(str(error).split())}"
            ) from error


def _source(checkpoint: Checkpoint) -> str | None:
    file = checkpoint.folder / "chat_template.jinja"
    if file.is_file():
        try:
            return file.read_text(encoding="utf-8")
        except (OSError, ValueError) as error:
            raise SaysoError(f"Cannot read {file}: {error}.", "Restore or download it again.") from error
    settings = checkpoint.json("chat_template.json") | checkpoint.json("tokenizer_config.json")
    source = settings.get("chat_template")
    if isinstance(source, list):
        named = [entry for entry in source if isinstance(entry, dict) and entry.get("name") == "default"]
        source = named[0].get("template") if named else source
    if source is None or isinstance(source, str):
        return source
    raise SaysoError(
        f"The chat_template of {checkpoint.name} is neither text nor a list with a 'default' template.",
        "Correct or remove it.",
    )


class _Generation(jinja2.ext.Extension):
    """transformers' {% generation %} block, which marks text for training and prints it unchanged."""

    tags = {"generation"}  # noqa: RUF012 - Jinja declares it so

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _environment() -> jinja2.Environment:
    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    def to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _Generation]
    )
    environment.filters["tojson"] = to_json
    environment.globals.update(raise_exception=refuse, strftime_now=_TODAY.strftime)
    return environment
