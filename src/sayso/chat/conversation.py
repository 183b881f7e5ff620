"""A conversation's messages, checked once, and the ways in which a model reads them."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from sayso.chat.results import ToolCall
from sayso.chat.tools import Tool
from sayso.checkpoint.chat import ChatTemplate, Message, content_text
from sayso.errors import SaysoError
from sayso.messages import show

_ROLES = ("system", "developer", "user", "assistant", "tool")
_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id")
_TOOLS_IN_WORDS = (
    'You can call these tools. Write each call on a line of its own, as {"name": ..., "arguments": {...}}.'
)


@dataclass(frozen=True)
class Turn:
    role: str
    text: str
    calls: Sequence[ToolCall] = ()
    answers: ToolCall | None = None  # the call that a tool's message is the result of


@dataclass(frozen=True)
class Conversation:
    turns: Sequence[Turn]

    @classmethod
    def of(cls, messages: str | Sequence[Message]) -> Self:
        if isinstance(messages, str):
            return cls([Turn("user", messages)])
        if not isinstance(messages, Sequence) or not messages:
            raise SaysoError("A conversation is a string or a list of messages, and not empty.")
        turns, calls = [], _Calls()
        for index, message in enumerate(messages):
            try:
                turns.append(_turn(message, calls))
            except SaysoError as error:
                raise error.within(f"Message {index}") from None
        return cls(_results_in_order(turns))

    @property
    def instructions(self) -> str:
        return "\n\n".join(turn.text for turn in self.turns if turn.role == "system")

    @property
    def spoken(self) -> list[Turn]:
        return [turn for turn in self.turns if turn.role != "system"]

    @property
    def calls_made(self) -> list[ToolCall]:
        """Those since the user last spoke."""
        start = max((i for i, turn in enumerate(self.turns) if turn.role == "user"), default=0)
        return [call for turn in self.turns[start:] for call in turn.calls]

    @property
    def holds_answers(self) -> bool:
        """Whether the assistant has called a tool or given JSON, as in worked examples and corrections."""
        return any(
            turn.calls or (turn.role == "assistant" and turn.text.lstrip().startswith(("{", "[", "```")))
            for turn in self.turns
        )

    def instructed(self, text: str) -> Self:
        """With `text` at the end of its opening instructions."""
        count = next((i for i, turn in enumerate(self.turns) if turn.role != "system"), len(self.turns))
        opening = "\n\n".join([*(turn.text for turn in self.turns[:count]), text])
        return replace(self, turns=[Turn("system", opening), *self.turns[count:]])

    def render(self, template: ChatTemplate, tools: Sequence[Tool] = ()) -> str:
        """The prompt, in the checkpoint's own tool template if it has one, and otherwise in plain words."""
        if not (tools or any(turn.calls for turn in self.turns)) or template.takes_tools:
            return template.render(list(map(_message, self.turns)), [tool.to_dict() for tool in tools])
        listed = [json.dumps(vars(tool), ensure_ascii=False) for tool in tools]
        told = self.instructed("\n".join([_TOOLS_IN_WORDS, *listed])) if tools else self
        messages: list[dict[str, str]] = []
        for turn in told.turns:
            role = "user" if turn.role == "tool" else turn.role
            # Some templates need roles to alternate.
            if turn.role == "tool" and messages[-1]["role"] == "user":
                messages[-1]["content"] += f"\n{_in_words(turn)}"
            else:
                messages.append({"role": role, "content": _in_words(turn)})
        return template.render(messages)


def transcript(turns: Sequence[Turn]) -> str:
    """What the user alone has said is just its text."""
    if all(turn.role == "user" for turn in turns):
        return "\n\n".join(turn.text for turn in turns)
    return "\n".join(f"{turn.role}: {_in_words(turn)}" for turn in turns)


class _Calls:
    """Renumbers the calls, since random ids would spoil the prefix cache, and Mistral's must have nine characters."""

    def __init__(self) -> None:
        self._by_id: dict[str, ToolCall] = {}
        self._count = 0

    def add(self, given: Any) -> ToolCall:
        function = given.get("function") if isinstance(given, Mapping) else None
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
            raise SaysoError(
                f"{show(given)} is not a tool call.", "Give an 'id', and a 'function' with its 'name'."
            )
        arguments: Any = function.get("arguments") or {}
        with suppress(TypeError, ValueError, RecursionError):
            arguments = json.loads(arguments)
        if not isinstance(arguments, dict):  # another model's broken call, which its result may be about
            arguments = {"arguments": function["arguments"]}
        self._count += 1
        call = self._by_id[str(given.get("id"))] = ToolCall(
            function["name"], arguments, f"call{self._count:05}"
        )
        return call

    def find(self, wanted: Any) -> ToolCall:
        if str(wanted) not in self._by_id:
            raise SaysoError(
                f"It is the result of the call {show(wanted)}, which no earlier message makes.",
                "Send the assistant's call before its result.",
            )
        return self._by_id[str(wanted)]


def _turn(message: Any, calls: _Calls) -> Turn:
    if not isinstance(message, Mapping):
        raise SaysoError(f"{show(message)} is not a message.", "Give a dict with a 'role' and a 'content'.")
    if unknown := [key for key, value in message.items() if key not in _KEYS and value is not None]:
        raise SaysoError(f"A message has no key {show(unknown[0])}.", f"Choose from {', '.join(_KEYS)}.")
    if (role := message.get("role")) not in _ROLES:
        raise SaysoError(f"There is no role {show(role)}.", f"Choose from {', '.join(_ROLES)}.")
    text, made = content_text(message.get("content")), message.get("tool_calls") or []
    if not isinstance(made, list | tuple) or (made and role != "assistant"):
        raise SaysoError("tool_calls is a list, in a message of the assistant's.")
    if role == "tool":
        return Turn(role, text, answers=calls.find(message.get("tool_call_id")))
    if message.get("name") and text:  # hardly any template prints it
        text = f"{message['name']}: {text}"
    return Turn("system" if role == "developer" else role, text, list(map(calls.add, made)))


def _results_in_order(turns: list[Turn]) -> list[Turn]:
    """Most templates print no id, so only its place says which call a result is for."""
    keys, start = [], 0
    for index, turn in enumerate(turns):
        start = start if turn.answers else index
        keys.append((start, turn.answers.id if turn.answers else "", index))
    return [turns[index] for *_, index in sorted(keys)]


def _message(turn: Turn) -> Message:
    message: dict[str, Any] = {"role": turn.role, "content": turn.text}
    if turn.answers:
        message |= {"tool_call_id": turn.answers.id, "name": turn.answers.name}
    if turn.calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": _function(call)} for call in turn.calls
        ]
    return message


def _in_words(turn: Turn) -> str:
    if turn.answers:
        return f"{turn.answers.name} returned: {turn.text}"
    calls = [json.dumps(_function(call), ensure_ascii=False) for call in turn.calls]
    return "\n".join(filter(None, [turn.text, *calls]))


def _function(call: ToolCall) -> dict[str, Any]:
    return {"name": call.name, "arguments": call.arguments}
