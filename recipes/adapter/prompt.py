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
    yes_no_tail: Tokens  # a tail ends each question, and its last token is the one that is read
    choice_tail: Tokens

    def state(self, tokenizer: Tokenizer, text: str) -> Tokens:
        return (*tokenizer.encode_rest(tokenizer.escape(text)), *self.separator)

    def question(self, tokenizer: Tokenizer, question: Question) -> Tokens:
        """Neither the field's name nor a Choice's options are in it."""
        text, tail = question.instructions, self.choice_tail
        if isinstance(question, YesNo):
            sides = {"Yes": question.yes, "No": question.no}
            text += "".join(f"\n{side}: {meaning}" for side, meaning in sides.items() if meaning)
            tail = self.yes_no_tail
        return (*tokenizer.encode_rest(tokenizer.escape(text)), *tail)


def choose_wording(tokenizer: Tokenizer, chat: ChatTemplate) -> Wording:
    """A line break is enough for yes or no. Options match best at the end of the chat template's own tail."""
    opening, closing = around_state(chat, [{"role": "system", "content": "Answer in one word."}])
    separator, line, closed = (tuple(tokenizer.encode_rest(part)) for part in ("\n\n", "\n", closing))
    return Wording(tuple(tokenizer.encode_prompt(opening)), separator, line, closed[-2:])


def option_text(option: Option) -> str:
    """An option is run as if this were the state."""
    name = str(option.shown).replace("_", " ")
    return f"{name}: {option.description}" if option.description else name
