"""A marker encoder's input, which training and deciding share.

    [CLS] state [SEP] [Q] question [O] option [O] option [Q] question [O] option ... [SEP]

Trained models rely on this layout, so it never changes within a marker format.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sayso.checkpoint.markers import Markers
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide.prompt import Branch
from sayso.decide.states import state_tokens
from sayso.errors import ContextError
from sayso.messages import show
from sayso.runtime.prefix_cache import Tokens


@dataclass(frozen=True, eq=False)
class Marked:
    """A question and its options, each behind its marker."""

    question: Tokens
    options: tuple[Tokens, ...]

    @property
    def length(self) -> int:
        return len(self.question) + sum(map(len, self.options))

    @property
    def min_length(self) -> int:
        """The room that it needs if each option gets a pass of its own."""
        return len(self.question) + max(map(len, self.options))


@dataclass(frozen=True, eq=False)
class Part:
    """Where a question, or the next few of its options, lie in a pass."""

    question: int  # among those that were laid out
    start: int  # its question marker
    marks: list[int]  # its option markers


@dataclass(frozen=True, eq=False)
class Pass:
    tokens: list[int]
    parts: list[Part] = field(default_factory=list)


@dataclass(frozen=True)
class MarkerLayout:
    tokenizer: Tokenizer
    markers: Markers
    context: int

    @property
    def frame(self) -> int:
        """The tokens that the model wants around the state and the questions."""
        return len(self.tokenizer.before) + 2 * len(self.tokenizer.after)

    def mark(self, branch: Branch) -> Marked:
        def behind(marker: int, text: str) -> Tokens:
            return marker, *self.tokenizer.encode(" " + text)

        options = tuple(behind(self.markers.option_token, text) for text in branch.options)
        marked = Marked(behind(self.markers.question_token, branch.lead), options)
        if self.frame + marked.min_length >= self.context:
            raise ContextError(
                f"Field {show(branch.name)}: its question and longest option take {marked.min_length:,} tokens, which "
                f"leaves no room for a state in the model's context of {self.context:,}.",
                "Shorten them.",
            )
        return marked

    def state(self, text: str, questions: Sequence[Marked], truncate: bool) -> tuple[list[int], int]:
        """The state's tokens, and how many were cut. It leaves room for more than an option at a time."""
        room = max(max(q.min_length, min(q.length, self.context // 4)) for q in questions)
        return state_tokens(self.tokenizer, text, self.context, self.frame + room, truncate)

    def passes(self, state: Sequence[int], questions: Sequence[Marked], isolate: bool = False) -> list[Pass]:
        """Each holds the whole state. Only a question too long for a pass of its own has its options split."""
        prefix = [*self.tokenizer.before, *state, *self.tokenizer.after]
        end = self.context - len(self.tokenizer.after)
        passes: list[Pass] = []
        for index, marked in enumerate(questions):
            fresh = isolate or not passes or len(passes[-1].tokens) + marked.length > end
            for number, option in enumerate(marked.options):
                fresh = (fresh and not number) or len(passes[-1].tokens) + len(option) > end
                if fresh:
                    passes.append(Pass(list(prefix)))
                tokens, parts = passes[-1].tokens, passes[-1].parts
                if fresh or not number:
                    parts.append(Part(index, len(tokens), []))
                    tokens += marked.question
                parts[-1].marks.append(len(tokens))
                tokens += option
        for each in passes:
            each.tokens.extend(self.tokenizer.after)
        return passes
