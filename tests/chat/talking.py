"""A tiny checkpoint whose template takes tools, and a model that answers by rules."""

import shutil

import sayso
from tests.scripted import scripted

END = "<|im_end|>"
# The tiny tokenizer has <think> as a control token, so that stands in for <tool_call>.
TOOL_TEMPLATE = (
    "{% if tools %}<|im_start|>system\nTools: {{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls %}{{ ';' if not loop.first }}<think>{{ call.function | tojson }}</think>{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def weather(city: str):
    """The weather in a city."""


def weather_map(zoom: int = 1):
    """A map."""


def call(name, arguments):
    return f'<think>{{"name": "{name}", "arguments": {arguments}}}</think>'


def with_template(folder, target, template=TOOL_TEMPLATE):
    shutil.copytree(folder, target, dirs_exist_ok=True)
    (target / "chat_template.jinja").write_text(template)
    return target


def talking(folder, answer, decides=()):
    """It writes `answer(the prompt before its turn)`. Asked for a decision, it takes any of the options `decides`."""
    model = scripted(folder, lambda tokens: prefer(tokens))
    tokenizer, pieces = model.jobs.engine.tokenizer, sayso.Vocabulary.of(folder).pieces
    spelled = [piece or tokenizer.piece(token).encode() for token, piece in enumerate(pieces)]

    def prefer(tokens):
        prompt, _, said = b"".join(spelled[t] for t in tokens).rpartition(b"<|im_start|>assistant\n")
        _, deciding, reply = said.rpartition(b"\nAnswer:")
        if deciding:
            said, whole = reply, [f" {option.replace('_', ' ')}\n" for option in decides]
        else:
            whole = [answer(prompt.decode()) + END]
        rests = [text.encode()[len(said) :] for text in whole if text.encode().startswith(said)]
        return {
            t: len(piece) for t, piece in enumerate(spelled) if any(rest.startswith(piece) for rest in rests)
        }

    return model
