"""The words that a decision adapter was trained in. Each part is tokenised by itself, with `encode_rest`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sayso.checkpoint.tokenizer import Tokenizer
from sayso.schema import Option, Question, YesNo

_VERIFIED_OPTIONS, _VERIFIED_CHARACTERS = 16, 1000
_NAME_TOKENS = 12  # of an option's name, for the output layer


@dataclass(frozen=True)
class PromptFormat:
    """The model reads an opening, a state, and a cue for each field. The adapter acts on the cues alone.

    In the isolated layout a cue is the field's question. In the shared one the opening lists the questions,
    and a cue is only the field's name. An adapter's file holds these parts, since it works in no others.
    """

    instruction: str  # with the chat template's start
    reply_start: str
    example: str  # a worked one: it cues an answer better than a template's end. The shared layout has none
    before_state: str = "Text:"
    before_question: str = "\nQuestion:"
    after_question: str = "\nAnswer:"

    def opening(self, tokenizer: Tokenizer, shared: Mapping[str, Question] | None = None) -> str:
        """For `encode_prompt`. `shared` has the fields of the shared layout."""
        if shared is None:
            return self.instruction + self.reply_start + self.example + self.before_state
        listed = "".join(f"\n{in_words(name)}: {_asked(name, shared[name])}" for name in sorted(shared))
        return self.instruction + tokenizer.escape(listed) + self.reply_start + self.before_state

    def separator(self, isolate: bool) -> str:
        """What follows a state. They are tokenised together, since a line break merges with punctuation."""
        return self.before_question if isolate else "\n"

    def state(self, tokenizer: Tokenizer, text: str, isolate: bool) -> str:
        return framed(tokenizer, text, self.separator(isolate))

    def cue(self, tokenizer: Tokenizer, name: str, question: Question, isolate: bool) -> str:
        """Its last token is the one that is read. It lists no options, since a small model copies from a list."""
        if isolate:
            return f" {tokenizer.escape(_asked(name, question))}{self.after_question}"
        return f"{tokenizer.escape(in_words(name))}:"


def is_verified(options: Sequence[Option]) -> bool:
    """Whether, in the isolated layout, each option is also put to the model as a yes/no question.

    That is the more accurate way, but it costs every state the options' tokens.
    """
    few = 1 < len(options) <= _VERIFIED_OPTIONS
    return few and sum(len(option_text(option)) for option in options) <= _VERIFIED_CHARACTERS


def verifying_cue(tokenizer: Tokenizer, name: str, question: Question, shown: str, option: Option) -> str:
    """Asks whether `option`, under the name `shown`, is the answer. A question's cues begin alike."""
    meaning = f" ({option.description})" if option.description else ""
    return tokenizer.escape(f" {_asked(name, question)} Is it {shown}{meaning}?\n")


def framed(tokenizer: Tokenizer, text: str, separator: str) -> str:
    """A state as it stands between the opening and a cue. Fits rely on this, so it never changes."""
    return f" {tokenizer.escape(text.strip())}{separator}"


def option_name(option: Option) -> str:
    shown = option.shown
    if shown is None:
        return "not given"
    if isinstance(shown, bool):
        return "yes" if shown else "no"
    return in_words(shown) if isinstance(shown, str) else json.dumps(shown)


def option_text(option: Option) -> str:
    """An option is run once, as if this were the state."""
    return described(option_name(option), option)


def described(name: str, option: Option) -> str:
    return f"{name}: {option.description}" if option.description else name


def name_tokens(tokenizer: Tokenizer, name: str) -> list[int]:
    """The tokens that would begin an answer of this option's name, in both of its usual spellings."""
    spellings = dict.fromkeys([name, name.lower(), name.capitalize()])
    encoded = (tokenizer.encode_rest(f" {tokenizer.escape(each)}") for each in spellings)
    return [token for tokens in encoded for token in tokens[:_NAME_TOKENS]]


def _asked(name: str, question: Question) -> str:
    """The name counts only where there are no instructions."""
    text = question.instructions.strip() or in_words(name)
    if isinstance(question, YesNo):
        sides = {"yes": question.yes, "no": question.no}
        text += "".join(f" ({side}: {meaning})" for side, meaning in sides.items() if meaning)
    return text


def in_words(name: str) -> str:
    return name.replace("_", " ").strip() or name
