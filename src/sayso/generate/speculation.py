"""Speculative decoding: draft tokens run behind the known ones, and count only if the model then picks them.

A draft only saves passes. Every token is still chosen from its own logits.
"""

from collections.abc import Sequence

import numpy as np

from sayso.arrays import Floats
from sayso.generate.hypothesis import Hypothesis
from sayso.generate.session import Session
from sayso.runtime.driver import Job
from sayso.runtime.prefix_cache import shared_length
from sayso.runtime.protocol import Pick, Prefix, Request
from sayso.runtime.tree import Tree

FEW = 256
"""Up to this many allowed tokens, only their rows of the output layer are computed."""
_NGRAMS = ((6, 7), (3, 3))  # the length of a matching n-gram, and how many tokens it drafts
_LONGEST_PAUSE = 16


class Verifier:
    """One output's KV cache, which may end in a draft, and the logits after each draft token."""

    def __init__(self, prefix: Prefix, output: Sequence[int] = ()) -> None:
        self.prefix = prefix
        self._cached = list(output)  # what the prefix ends in
        self._rows: dict[int, Floats] = {}  # by the number of output tokens that they follow

    def request(self, new: list[int], draft: list[int]) -> Request:
        nodes = range(len(new) - 1, len(new) + len(draft))
        return Request(Tree.chain(new + draft), self.prefix, logits=nodes, keep=nodes[-1:])

    def store(self, output: list[int], draft: list[int], rows: Floats, prefix: Prefix) -> None:
        """`rows` has the logits after `output` and after each token of `draft`. `prefix` ends in both."""
        self.prefix, self._cached, self._rows = prefix, output + draft, dict(enumerate(rows, len(output)))

    def logits(self, output: list[int]) -> Floats | None:
        """The logits after `output`, if it has kept to the draft."""
        return self._rows[len(output)] if output == self._cached[: len(output)] else None

    def roll_back(self, output: list[int]) -> list[int]:
        """Free the rejected draft tokens' place in the cache. Returns the tokens of `output` still to run."""
        accepted = shared_length(self._cached, output)
        if rejected := len(self._cached) - accepted:
            self.prefix, self._cached = self.prefix.head(len(self.prefix) - rejected), output[:accepted]
        return output[accepted:]


class Drafter:
    """Prompt lookup (Saxena, 2023): drafts what followed the last n-gram before, in the prompt or the output."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self._text = "".join(map(chr, prompt))  # a character for each token, so that `rfind` does the search
        self._prompt_length = len(prompt)
        self._pause = self._waiting = 0

    def draft(self, output: Sequence[int]) -> list[int]:
        """`output` only grows from one call to the next."""
        if self._waiting:
            self._waiting -= 1
            return []
        self._text += "".join(map(chr, output[len(self._text) - self._prompt_length :]))
        for ngram, count in _NGRAMS:
            if (start := self._text.rfind(self._text[-ngram:], 0, -1)) >= 0:
                return list(map(ord, self._text[start + ngram : start + ngram + count]))
        return []

    def record(self, accepted: bool) -> None:
        """A rejected draft costs time, so each one in a row doubles the pause before the next."""
        self._pause = self._waiting = 0 if accepted else min(2 * self._pause or 1, _LONGEST_PAUSE)


class SpeculativeDecoder:
    """The logits after each token of one hypothesis, in as few and as cheap passes as will give them."""

    def __init__(self, session: Session, prefix: Prefix, hypothesis: Hypothesis) -> None:
        self._session, self._hypothesis = session, hypothesis
        self._verifier = Verifier(prefix, hypothesis.tokens)
        self._drafter = Drafter(session.prompt) if session.info.guesses else None
        self._draft_start: int | None = None  # where in the output the last pass's draft began

    def verified_prefix(self) -> Prefix:
        self._verifier.roll_back(self._hypothesis.tokens)
        return self._verifier.prefix

    def next_logits(self) -> Job[Floats]:
        """The logits of at least the tokens that the constraint allows."""
        output, verifier, size = self._hypothesis.tokens, self._verifier, self._session.info.vocabulary
        if (logits := verifier.logits(output)) is not None:
            return logits
        new = verifier.roll_back(output)
        if self._drafter and self._draft_start is not None:
            self._drafter.record(accepted=len(output) - len(new) > self._draft_start)
        mask, draft = self._hypothesis.guide.mask(size), []
        if mask is not None and 0 < np.count_nonzero(mask) <= FEW:
            pick = Pick(len(new) - 1, np.flatnonzero(mask))
            request = Request(Tree.chain(new), verifier.prefix, picks=[pick], keep=[pick.node])
            (result,) = yield from self._session.run([request])
            rows = np.full((1, size), -np.inf, np.float32)
            rows[0, mask] = result.picks[0]
        else:
            if self._drafter:
                draft = self._drafter.draft(output)[: self._hypothesis.budget - len(output) - 1]
            (result,) = yield from self._session.run([verifier.request(new, draft)])
            rows = result.logits
        self._draft_start = len(output) if draft else None
        verifier.store(output, draft, rows, result.prefixes[0])
        first: Floats = rows[0]
        return first
