"""How a checkpoint spells a tool call, found by having its template print some."""

import re
from contextlib import suppress
from dataclasses import dataclass

from sayso.chat.conversation import Conversation, Turn
from sayso.chat.results import ToolCall
from sayso.chat.tools import Tool
from sayso.checkpoint.chat import ChatTemplate
from sayso.errors import SaysoError

_NAME, _KEY = "sayso_5d1e_name", "sayso_5d1e_key"
_ARGUMENTS = rf'\{{\s*"{_KEY}":\s*1\s*\}}'


@dataclass(frozen=True)
class CallSyntax:
    """The parts of a prompt that stand around names and arguments. The defaults are plain JSON, a call a line."""

    opening: str = '{"name": "'
    middle: str = '", "arguments": '
    between: str | None = '}\n{"name": "'  # None if the template takes one call at a time
    closing: str = "}"
    native: bool = False


def call_syntax(template: ChatTemplate) -> CallSyntax:
    """The template's own, if it prints a name and then its arguments as JSON."""
    if not template.takes_tools or not (one := _printed(template, 1)):
        return CallSyntax()
    opening, middle, closing = one
    two = _printed(template, 2)
    return CallSyntax(opening, middle, two[2] if two else None, closing, native=True)


def _printed(template: ChatTemplate, count: int) -> tuple[str, ...]:
    tools, asked = [Tool(_NAME, "a", {"type": "object", "properties": {}})], Turn("user", "a")
    calls = [ToolCall(_NAME, {_KEY: 1}, f"call{number:05}") for number in range(count)]
    with suppress(SaysoError):
        before = Conversation([asked]).render(template, tools)
        after = Conversation([asked, Turn("assistant", "", calls)]).render(template, tools)
        pattern = f"(.+?){_NAME}(.*?){_ARGUMENTS}" * count + "(.*)"
        if after.startswith(before) and (found := re.fullmatch(pattern, after[len(before) :], re.DOTALL)):
            return found.groups()
    return ()
