"""Writing open fields side by side: one pass takes a step in every branch.

Most values are copied from the state. So each step also runs a guess at how the copy goes on, and keeps as much
of it as the model would have written itself. That changes no value, and saves most of the passes.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from sayso.arrays import Floats, ints
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.errors import ContextError, SaysoError
from sayso.generate.constraint import DeadEndError, Guide
from sayso.generate.sampling import choose
from sayso.generate.settings import GenerateSettings
from sayso.generate.text import Draft
from sayso.runtime.driver import Job
from sayso.runtime.logits import check_finite
from sayso.runtime.prefix_cache import shared_length
from sayso.runtime.protocol import Prefix, Request
from sayso.runtime.tree import Tree

if TYPE_CHECKING:
    from sayso.extract.verbatim import VerbatimConstraint
    from sayso.generate.grammars import GrammarConstraint

GUESS_TOKENS = 10
_STEP_GUESSES = 256  # in all branches together: each costs a row of logits

_GREEDY, _NO_CHANCE = GenerateSettings(), np.random.default_rng(0)
_LAST_TEXT = re.compile(r'(?:"([^"\\]+)|(?<![^ ])(-?[\d.]+))\Z')  # the string or number that is being written
# The rest of a word, then any groups of digits and one more word, without the punctuation that ends a sentence.
_ONWARD = re.compile(r"(?:[\w@+/()-]|[.,:\'](?=\w))*(?: [\d(][\d()-]*)*(?: [^\W\d]{4,})?")


@dataclass(eq=False)
class Branch:
    """One open field's value as it grows."""

    name: str
    draft: Draft
    max_tokens: int  # the draft's budget is less where the context ends first
    shunned: Sequence[int] = ()  # tokens that begin its text only if no other can
    prefix: Prefix | None = None
    waiting: list[int] = field(default_factory=list)  # tokens that are known, and have not been run
    values: list[Any] = field(default_factory=list)  # its value, once it is whole

    def accept(self, rows: Floats, guess: Sequence[int], prefix: Prefix) -> None:
        """`rows` has the logits after the waiting tokens and after each of `guess`, all of which `prefix` holds."""
        check_finite(rows.max(axis=1))
        start, new = len(self.draft.tokens), list[int]()
        while not self.values and new == list(guess[: len(new)]):
            logits = rows[len(new)]
            if self.draft.text.strip() == '"':
                logits[list(self.shunned)] = logits.min()
            token = choose(logits, self.draft.guide, _GREEDY, _NO_CHANCE)
            if token is not None:
                self.draft.append(token)
            elif self.draft.guide.can_end():
                self.draft.finish_reason = "stop"
            else:
                raise SaysoError(f"Field {self.name!r}: {DeadEndError(self.draft.text)}")
            self._settle()
            new = self.draft.tokens[start:]
        right = shared_length(new, guess)
        self.prefix = None if self.values else prefix.head(len(prefix) - len(guess) + right)
        self.waiting = new[right:]

    def _settle(self) -> None:
        draft = self.draft
        draft.append_forced()
        rest = cast("GrammarConstraint | VerbatimConstraint", draft.guide.constraint).forced_bytes()
        if not draft._partial and (rest or draft.guide.can_end()):
            with suppress(ValueError):
                text = (draft.text + rest.decode()).lstrip()
                value, end = json.JSONDecoder().raw_decode(text)
                # Only what follows a number shows that it has no more digits.
                ended = draft.finish_reason == "stop" or text[end : end + 1] in (",", "}", "\n")
                if ended or type(value) not in (int, float):
                    self.values.append(value)
        if not self.values and draft.finish_reason is not None:
            if draft.budget < self.max_tokens:
                raise ContextError(
                    f"Field {self.name!r} was not finished when the model's context ran out.",
                    "Shorten the state, or bound the field with maxLength or maxItems.",
                )
            raise SaysoError(
                f"Field {self.name!r} was not finished within its budget of {self.max_tokens:,} tokens.",
                "Raise max_tokens (--max-tokens), or bound the field with maxLength or maxItems.",
            )


def write_together(branches: Sequence[Branch], text: str, tokenizer: Tokenizer) -> Job[None]:
    """Finish every branch. `text` is the state."""
    while active := [branch for branch in branches if not branch.values]:
        most = min(GUESS_TOKENS, _STEP_GUESSES // len(active))
        guesses = [_guess(branch.draft, text, tokenizer, most) for branch in active]
        reply = yield [_request(branch, guess) for branch, guess in zip(active, guesses, strict=True)]
        for branch, guess, result in zip(active, guesses, reply.results, strict=True):
            branch.accept(result.logits, guess, result.prefixes[0])


def _allowed_start(guide: Guide, tokens: Sequence[int]) -> list[int]:
    """As many of `tokens` as the constraint allows."""
    guide = guide.fork()
    for count, token in enumerate(tokens):
        if not guide.allows(ints([token]))[0]:
            return list(tokens[:count])
        guide.advance(token)
    return list(tokens)


def _request(branch: Branch, guess: list[int]) -> Request:
    tokens = branch.waiting + guess
    read = range(len(branch.waiting) - 1, len(tokens))
    return Request(Tree.chain(tokens), branch.prefix, logits=read, keep=[len(tokens) - 1])


def _guess(draft: Draft, text: str, tokenizer: Tokenizer, most: int) -> list[int]:
    """What follows in the state, if the end of the draft is found there."""
    last = _LAST_TEXT.search(draft.text[-200:])
    copied = last and (last[1] or last[2])
    if not copied or (start := text.find(copied)) < 0:
        return []
    onward = _ONWARD.match(text[start + len(copied) :][:100])
    tokens = tokenizer.encode_rest(tokenizer.escape(onward[0])) if onward and onward[0] else []
    return _allowed_start(draft.guide, tokens[: min(most, draft.budget - len(draft.tokens) - 1)])
