"""Writing open fields side by side: one pass takes a step in every branch.

Most values are copied from the state. So each step also runs a draft of how the copy goes on, and keeps as much
of it as the model would have written itself. That changes no value, and saves most of the passes.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from sayso.arrays import Floats
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.errors import ContextError, SaysoError
from sayso.generate.constraint import DeadEndError
from sayso.generate.guide import Guide
from sayso.generate.hypothesis import Hypothesis
from sayso.generate.sampling import choose
from sayso.generate.settings import GenerateSettings
from sayso.generate.speculation import Verifier
from sayso.messages import show, with_setting
from sayso.runtime.driver import Job
from sayso.runtime.logits import check_finite
from sayso.runtime.protocol import Prefix, Request

if TYPE_CHECKING:
    from sayso.extract.verbatim import VerbatimConstraint
    from sayso.generate.grammars import GrammarConstraint

DRAFT_TOKENS = 10
_DRAFT_TOKENS_A_PASS = 256  # in all branches together: each costs a row of logits

_GREEDY, _UNUSED_RANDOM = GenerateSettings(), np.random.default_rng(0)
_LAST_TEXT = re.compile(r'(?:"([^"\\]+)|(?<![^ ])(-?[\d.]+))\Z')  # the string or number that is being written
# The rest of a word, then any groups of digits and one more word, without the punctuation that ends a sentence.
_ONWARD = re.compile(r"(?:[\w@+/()-]|[.,:\'](?=\w))*(?: [\d(][\d()-]*)*(?: [^\W\d]{4,})?")


@dataclass(eq=False)
class OpenBranch:
    """One open field's value as it grows."""

    name: str
    hypothesis: Hypothesis
    max_tokens: int  # the hypothesis's budget is less where the context ends first
    suppressed: Sequence[int] = ()  # tokens that begin its text only if no other can
    verifier: Verifier | None = None  # None until its first pass is planned, and once it is finished
    waiting: list[int] = field(default_factory=list)  # tokens that are known, and have not been run
    values: list[Any] = field(default_factory=list)  # its value, once it is whole

    def request(self, draft: list[int]) -> Request:
        assert self.verifier is not None
        return self.verifier.request(self.waiting, draft)

    def accept(self, rows: Floats, draft: list[int], prefix: Prefix) -> None:
        """Take a pass's result (see `Verifier.store`), and write as far as the draft holds."""
        check_finite(rows.max(axis=1))
        hypothesis, verifier = self.hypothesis, Verifier(prefix)
        verifier.store(hypothesis.tokens, draft, rows, prefix)
        while not self.values and (logits := verifier.logits(hypothesis.tokens)) is not None:
            if hypothesis.text.strip() == '"':
                logits[list(self.suppressed)] = logits.min()
            try:
                hypothesis.accept(choose(logits, hypothesis.guide, _GREEDY, _UNUSED_RANDOM))
            except DeadEndError as error:
                raise error.within(f"Field {show(self.name)}") from None
            self._settle()
        self.verifier = None if self.values else verifier
        self.waiting = [] if self.values else verifier.roll_back(hypothesis.tokens)

    def _settle(self) -> None:
        hypothesis = self.hypothesis
        rest = cast("GrammarConstraint | VerbatimConstraint", hypothesis.guide.constraint).forced_bytes()
        if not hypothesis.partial and (rest or hypothesis.guide.can_end()):
            with suppress(ValueError):
                text = (hypothesis.text + rest.decode()).lstrip()
                value, end = json.JSONDecoder().raw_decode(text)
                # Only what follows a number shows that it has no more digits.
                ended = hypothesis.finish_reason == "stop" or text[end : end + 1] in (",", "}", "\n")
                if ended or type(value) not in (int, float):
                    self.values.append(value)
        if not self.values and hypothesis.finish_reason is not None:
            if hypothesis.budget < self.max_tokens:
                raise ContextError(
                    f"Field {show(self.name)} was not finished when the model's context ran out.",
                    "Shorten the state, or bound the field with maxLength or maxItems.",
                )
            fix = "Raise {}, or bound the field with maxLength or maxItems."
            raise SaysoError(
                f"Field {show(self.name)} was not finished within its budget of {self.max_tokens:,} tokens.",
                with_setting(fix, "max_tokens", "--max-tokens", fix.format("max_tokens")),
            )


def write_together(branches: Sequence[OpenBranch], text: str, tokenizer: Tokenizer) -> Job[None]:
    """Finish every branch. `text` is the state."""
    while active := [branch for branch in branches if not branch.values]:
        most = min(DRAFT_TOKENS, _DRAFT_TOKENS_A_PASS // len(active))
        drafts = [_draft(branch.hypothesis, text, tokenizer, most) for branch in active]
        reply = yield [branch.request(draft) for branch, draft in zip(active, drafts, strict=True)]
        for branch, draft, result in zip(active, drafts, reply.results, strict=True):
            branch.accept(result.logits, draft, result.prefixes[0])


def _allowed_start(guide: Guide, tokens: Sequence[int]) -> list[int]:
    """As many of `tokens` as the constraint allows."""
    guide = guide.fork()
    for count, token in enumerate(tokens):
        if not guide.allows_token(token):
            return list(tokens[:count])
        guide.advance(token)
    return list(tokens)


def _draft(hypothesis: Hypothesis, text: str, tokenizer: Tokenizer, most: int) -> list[int]:
    """What follows in the state, if the end of the hypothesis is found there."""
    last = _LAST_TEXT.search(hypothesis.text[-200:])
    copied = last and (last[1] or last[2])
    if not copied or (start := text.find(copied)) < 0:
        return []
    onward = _ONWARD.match(text[start + len(copied) :][:100])
    tokens = tokenizer.encode_rest(tokenizer.escape(onward[0])) if onward and onward[0] else []
    return _allowed_start(
        hypothesis.guide, tokens[: min(most, hypothesis.budget - len(hypothesis.tokens) - 1)]
    )
