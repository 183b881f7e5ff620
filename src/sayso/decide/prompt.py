"""The words that a bare model reads around a state when it answers in JSON, and an encoder's.

Options' descriptions are shown as worked examples, since a small model copies from a list.
"""

import json
from collections import Counter
from dataclasses import dataclass

from sayso.checkpoint.chat import ChatTemplate, Message
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.errors import SaysoError
from sayso.schema import Option, Question, Schema, YesNo

_STATE = "sayso-7be41d-state"
_FEW_YES_NO = 3  # with more yes/no questions than this, a small model answers true to most
_FEW_OPTIONS = 40  # past this, only options that have a description are shown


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
    return question.options if question.ordered else tuple(sorted(question.options, key=option_literal))


def write_prompt(chat: ChatTemplate, tokenizer: Tokenizer, schema: Schema, *, isolate: bool) -> Prompt:
    """Its isolated layout is only for stored runs and bundles. adapter/prompt.py has the usual one."""
    wordings = {
        name: _isolated_text(schema[name])
        if isolate
        else _shared_text(name, schema[name], alone=len(schema) == 1)
        for name in sorted(schema)
    }
    messages: list[Message] = (
        [{"role": "system", "content": "Answer the question about the text in JSON."}]
        if isolate
        else _few_shot_messages(schema, wordings)
    )
    opening, closing = around_state(chat, messages)
    branches = [
        json_branch(tokenizer, name, tokenizer.escape(w.question) + closing, w.cue, w.literals)
        for name, w in wordings.items()
    ]
    return Prompt(opening, tuple(branches))


def write_encoder_prompt(schema: Schema) -> Prompt:
    """An encoder's words are few, since it reads them again for every state.

    Each branch's `lead` is its question. They are sorted by their words, so names and order change nothing.
    A field's name is read only where nothing else tells its question from another, or says what is asked.
    """
    words = {name: (q.instructions.strip(), _encoder_options(q)) for name, q in schema.items()}
    askers = Counter(words.values())
    branches = []
    for name, (lead, options) in words.items():
        title = name.replace("_", " ") if not lead or askers[lead, options] > 1 else ""
        text = ": ".join(filter(None, [title, lead]))
        branches.append(Branch(name, text, "", options, ()))
    return Prompt("", tuple(sorted(branches, key=lambda b: (b.lead, b.options, b.name))))


def _encoder_options(question: Question) -> tuple[str, ...]:
    def name(option: Option) -> str:
        if isinstance(question, YesNo):
            return "yes" if option.value else "no"
        return option.shown.replace("_", " ") if isinstance(option.shown, str) else json.dumps(option.shown)

    return tuple(
        name(o) + (f": {o.description}" if o.description else "") for o in canonical_options(question)
    )


def around_state(chat: ChatTemplate, messages: list[Message]) -> tuple[str, str]:
    """What comes before a state that follows `messages`, and what leads from it to the answer."""
    opening, found, closing = chat.render([*messages, {"role": "user", "content": _STATE}]).rpartition(_STATE)
    if not found:
        raise SaysoError("The model's chat template leaves out the user's message.", "Correct or remove it.")
    return opening, closing or "\n\n"


def json_branch(tokenizer: Tokenizer, name: str, lead: str, cue: str, literals: list[str]) -> Branch:
    """A branch whose options are JSON literals. Only `lead` may hold control tokens."""
    return Branch(
        name,
        lead,
        tokenizer.escape(cue),
        tuple(tokenizer.escape(" " + literal.removesuffix('"')) for literal in literals),
        tuple('"' if literal.endswith('"') else ",}\n" for literal in literals),
    )


@dataclass(frozen=True)
class _FieldText:
    question: str  # what follows the state in the user's turn
    cue: str
    literals: list[str]  # each option in JSON, in canonical order


def _shared_text(name: str, question: Question, *, alone: bool) -> _FieldText:
    if isinstance(question, YesNo) and question.instructions and alone:
        return _FieldText(f"\n\n{question.instructions}", '{"answer":', _reply_literals(question))
    return _FieldText(
        "", f"{{{_json(name)}:", [option_literal(option) for option in canonical_options(question)]
    )


def _isolated_text(question: Question) -> _FieldText:
    literals = dict(zip(canonical_options(question), _reply_literals(question), strict=True))
    lines = [
        f"\n- {literals[option]}" + (f": {option.description}" if option.description else "")
        for option in _listed_options(question)
    ]
    return _FieldText(f"\n\n{question.instructions}{''.join(lines)}", '{"answer":', list(literals.values()))


def _few_shot_messages(schema: Schema, wordings: dict[str, _FieldText]) -> list[Message]:
    """The questions, then each description as a worked example. Small models copy from a list of options."""
    questions = "".join(f"\n{name}: {schema[name].instructions}".rstrip() for name in wordings)
    many = sum(isinstance(question, YesNo) for question in schema.values()) > _FEW_YES_NO
    caution = " Answer false unless the text clearly says so." if many else ""
    messages: list[Message] = [
        {"role": "system", "content": f"Classify each text. Answer in JSON.{caution}{questions}"}
    ]
    for name, wording in wordings.items():
        literals = dict(zip(canonical_options(schema[name]), wording.literals, strict=True))
        for option in _listed_options(schema[name]):
            example = option.description or str(json.loads(literals[option]))
            messages.append({"role": "user", "content": example + wording.question})
            messages.append({"role": "assistant", "content": f"{wording.cue} {literals[option]}}}"})
    return messages


def _listed_options(question: Question) -> list[Option]:
    """No option, unless one has a description. Then all, since a model favours those that it was shown."""
    options = canonical_options(question)
    described = [option for option in options if option.description]
    return list(options) if described and len(options) <= _FEW_OPTIONS else described


def _reply_literals(question: Question) -> list[str]:
    """The options as replies to a question that has just been asked."""
    return (
        ['"no"', '"yes"']
        if isinstance(question, YesNo)
        else list(map(option_literal, canonical_options(question)))
    )


def option_literal(option: Option) -> str:
    return _json(option.shown)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
