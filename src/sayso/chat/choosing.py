"""Which tool a request needs, if any, as one decision."""

from collections.abc import Sequence

from sayso.chat.conversation import Conversation, transcript
from sayso.chat.intent import rules
from sayso.chat.tools import Tool
from sayso.decide.decider import Decider, DecideSettings
from sayso.runtime.driver import Job
from sayso.schema import Choice, Schema

_SETTINGS = DecideSettings(calibrated=False)  # no fit knows this question
_SURE = 2 / 3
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
    question = f"{_excerpt(rules(conversation.instructions))}\nWhich tool should be called?".lstrip()
    schema = Schema({"answer": Choice(question, options | none)})
    # Earlier turns would draw "Thanks!" to their own tool. They count only if the request alone leaves doubt.
    turns = conversation.spoken or conversation.turns
    request = [turn for turn in turns if turn.role == "user"][-1:] or turns[-1:]
    for state in dict.fromkeys(map(transcript, (request, turns[-3:]))):
        probabilities = (yield from decider.job(_excerpt(state), schema, _SETTINGS))["answer"].probabilities
        best = max(sorted(tools, key=lambda tool: tool.name), key=lambda tool: probabilities[tool.name])
        likely, unneeded = probabilities[best.name], sum(probabilities[name] for name in none)
        if max(likely, unneeded) >= _SURE:
            break
    return best if likely > unneeded else None


def _excerpt(text: str) -> str:
    return text if len(text) <= _EXCERPT else f"{text[: _EXCERPT // 2]} ... {text[-_EXCERPT // 2 :]}"
