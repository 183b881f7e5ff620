"""The words that the model reads around a state."""

import json
from dataclasses import dataclass

from sayso.errors import SaysoError
from sayso.runtime.chat import ChatTemplate
from sayso.runtime.tokenizer import Tokenizer
from sayso.schema import Option, Question, Schema

_STATE = "sayso-7be41d-state"
_LISTED = 40


@dataclass(frozen=True)
class Branch:
    """What follows the state for one field: `lead`, then `cue`, then an option and its delimiter."""

    name: str
    lead: str
    cue: str  # tokenised together with each option
    options: tuple[str, ...]  # in canonical order
    delimiters: tuple[str, ...]  # per option: the characters that may end it


@dataclass(frozen=True)
class Prompt:
    """Plain text (see `Tokenizer`), so that a fit can store exactly what it was fitted with."""

    opening: str  # before the state; cached
    branches: tuple[Branch, ...]


def canonical_options(question: Question) -> tuple[Option, ...]:
    """The options in an order that does not depend on how the user listed them. A scale keeps its own."""
    return question.options if question.ordered else tuple(sorted(question.options, key=_literal))


def write_prompt(chat: ChatTemplate, tokenizer: Tokenizer, schema: Schema, *, isolate: bool) -> Prompt:
    names = sorted(schema)
    listing = "" if isolate else "".join(f"{name}: {_asked(schema[name])}\n" for name in names) + "\n"
    message = f"Read the text and answer each question in JSON.\n\n{listing}Text:\n{_STATE}"
    opening, found, closing = chat.render([{"role": "user", "content": message}]).rpartition(_STATE)
    if not found:
        raise SaysoError("The model's chat template leaves out the user's message. Correct or remove it.")
    branches = []
    for name in names:
        options = [_literal(option) for option in canonical_options(schema[name])]
        asked = tokenizer.escape(f"\n\n{_asked(schema[name])}") if isolate else ""
        key = '"answer"' if isolate else json.dumps(name, ensure_ascii=False)
        branches.append(
            Branch(
                name,
                asked + (closing or "\n\n"),
                tokenizer.escape("{" + key + ":"),
                tuple(tokenizer.escape(" " + option.removesuffix('"')) for option in options),
                tuple('"' if option.endswith('"') else ",}\n" for option in options),
            )
        )
    return Prompt(opening, tuple(branches))


def _literal(option: Option) -> str:
    return json.dumps(option.value if option.label is None else option.label, ensure_ascii=False)


def _asked(question: Question) -> str:
    options = canonical_options(question)
    lines = [f"\n- {_literal(o)}" + (f": {o.description}" if o.description else "") for o in options]
    return question.instructions + "".join(lines[:_LISTED])
