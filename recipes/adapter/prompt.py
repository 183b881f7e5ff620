"""The tokens that the model reads: the opening, a state, and then one question with its tail."""

from dataclasses import dataclass

from sayso.checkpoint.chat import ChatTemplate
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide.prompt import around_state
from sayso.schema import Option, Question, YesNo

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Wording:
    """An adapter's file holds this, since it works in no other words."""

    opening: Tokens
    separator: Tokens  # ends the state, and runs on the bare model with it
    tail: Tokens  # ends each question. Its last token is the one that is read

    def state(self, tokenizer: Tokenizer, text: str) -> Tokens:
        return (*tokenizer.encode_rest(tokenizer.escape(text)), *self.separator)

    def question(self, tokenizer: Tokenizer, question: Question) -> Tokens:
        """Neither the field's name nor a Choice's options are in it."""
        text = question.instructions
        if isinstance(question, YesNo):
            sides = {"Yes": question.yes, "No": question.no}
            text += "".join(f"\n{side}: {meaning}" for side, meaning in sides.items() if meaning)
        return (*tokenizer.encode_rest(tokenizer.escape(text)), *self.tail)


def choose_wording(tokenizer: Tokenizer, chat: ChatTemplate, tail_tokens: int) -> Wording:
    """The tail is the end of what the chat template puts before an answer."""
    opening, closing = around_state(chat, [{"role": "system", "content": "Answer in one word."}])
    parts = tokenizer.encode_prompt(opening), tokenizer.encode_rest("\n\n"), tokenizer.encode_rest(closing)
    return Wording(tuple(parts[0]), tuple(parts[1]), tuple(parts[2][-tail_tokens:]))


def option_text(option: Option) -> str:
    """An option is run as if this were the state."""
    name = str(option.shown).replace("_", " ")
    return f"{name}: {option.description}" if option.description else name
