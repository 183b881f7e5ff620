"""Which tool a request needs, if any, as one decision."""

from collections.abc import Sequence

from sayso.chat.conversation import Conversation, transcript
from sayso.chat.tools import Tool
from sayso.decide.decider import Decider, DecideSettings
from sayso.runtime.driver import Job
from sayso.schema import Choice, Schema

_SETTINGS = DecideSettings(calibrated=False)  # no fit knows this question
_EXCERPT = 600  # characters. What a message asks for stands at its start or its end
# Options are matched by meaning, so "none" needs its meanings spelled out. No tool's name has a space.
_NO_TOOL = {
    "small talk": "A greeting, thanks or a remark",
    "general knowledge": "Explain a fact, a word or how something works",
    "writing task": "Write or rewrite a text",
}


def choose_tool(
    decider: Decider, conversation: Conversation, tools: Sequence[Tool], required: bool
) -> Job[Tool | None]:
    options = {tool.name: _excerpt(tool.description) or None for tool in tools}
    none = {} if required else {"no tool" if "none" in options else "none": "No tool is needed"} | _NO_TOOL
    schema = Schema({"answer": Choice("Which tool should be called?", options | none)})
    decision = yield from decider.job(_excerpt(transcript(conversation.spoken[-3:])), schema, _SETTINGS)
    probabilities = decision["answer"].probabilities
    best = max(sorted(tools, key=lambda tool: tool.name), key=lambda tool: probabilities[tool.name])
    return best if probabilities[best.name] > sum(probabilities[name] for name in none) else None


def _excerpt(text: str) -> str:
    return text if len(text) <= _EXCERPT else f"{text[: _EXCERPT // 2]} ... {text[-_EXCERPT // 2 :]}"
