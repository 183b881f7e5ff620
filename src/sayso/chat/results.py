"""What chatting returns."""

import json
import secrets
from dataclasses import dataclass, field
from typing import Any, Literal

from sayso.extract.results import Extraction
from sayso.generate.logprobs import TokenLogprob
from sayso.runtime.driver import Usage


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    """They validate against the tool's parameters."""
    id: str = field(default_factory=lambda: f"call_{secrets.token_hex(12)}", compare=False)

    @property
    def arguments_json(self) -> str:
        return json.dumps(self.arguments, ensure_ascii=False)

    def result(self, content: Any) -> dict[str, Any]:
        """The message that gives the model what the tool returned: text, or JSON data."""
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, default=str)
        return {"role": "tool", "tool_call_id": self.id, "content": text}


@dataclass(frozen=True)
class ChatReply:
    text: str | None
    """None if it calls tools."""
    finish_reason: Literal["stop", "length", "tool_calls"]
    """With "length" it was cut: the text is incomplete, or a call is missing."""
    tool_calls: list[ToolCall] = field(default_factory=list)
    parsed: Any = None
    """With `json_schema`, and unless it was cut: the data, or an instance of the pydantic model."""
    mode: Literal["extract", "generate"] = "generate"
    """How its values were found."""
    logprobs: list[TokenLogprob] | None = None
    notices: list[str] = field(default_factory=list)
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """The part of the prompt that did not have to run."""
    completion_tokens: int = 0
    usage: Usage = field(default_factory=Usage)
    """All the work behind it, including its decisions."""
    extraction: Extraction | None = field(default=None, repr=False)
    """What extracting found, if it ran. Where that is incomplete, the model wrote the reply."""

    @property
    def message(self) -> dict[str, Any]:
        """It as the conversation's next message."""
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments_json},
            }
            for call in self.tool_calls
        ]
        return {"role": "assistant", "content": self.text} | ({"tool_calls": calls} if calls else {})
