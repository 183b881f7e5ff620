"""The words that an encoder reads for a schema. They are few, since it reads them again for every state."""

import json
from collections import Counter

from sayso.decide.prompt import Branch, Prompt, canonical_options
from sayso.schema import Option, Question, Schema, YesNo


def write_encoder_prompt(schema: Schema) -> Prompt:
    """Each branch's `lead` is its question. They are sorted by their words, so names and order change nothing.

    A field's name is read only where nothing else tells its question from another, or says what is asked.
    """
    words = {name: (q.instructions.strip(), _options(q)) for name, q in schema.items()}
    askers = Counter(words.values())
    branches = []
    for name, (lead, options) in words.items():
        title = name.replace("_", " ") if not lead or askers[lead, options] > 1 else ""
        text = ": ".join(filter(None, [title, lead]))
        branches.append(Branch(name, text, "", options, ()))
    return Prompt("", tuple(sorted(branches, key=lambda b: (b.lead, b.options, b.name))))


def _options(question: Question) -> tuple[str, ...]:
    def name(option: Option) -> str:
        if isinstance(question, YesNo):
            return "yes" if option.value else "no"
        return option.shown.replace("_", " ") if isinstance(option.shown, str) else json.dumps(option.shown)

    return tuple(
        name(o) + (f": {o.description}" if o.description else "") for o in canonical_options(question)
    )
