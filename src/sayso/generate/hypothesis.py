"""An output as it grows: its tokens, its constraint, and the text that is safe to show."""

from __future__ import annotations

import codecs
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import Literal

from sayso.generate.constraint import DeadEndError
from sayso.generate.guide import Guide

FinishReason = Literal["stop", "length"]


@dataclass
class Hypothesis:
    guide: Guide
    stop_strings: tuple[str, ...]
    budget: int
    tokens: list[int] = field(default_factory=list)
    text: str = ""
    finish_reason: FinishReason | None = None
    stop_string: str | None = None
    score: float | None = None
    partial: bytes = b""  # the first bytes of a character that is not yet whole
    starts: list[int] = field(default_factory=list)  # where in the text each token begins
    _begun: bool = False

    def fork(self) -> Hypothesis:
        return replace(self, guide=self.guide.fork(), tokens=self.tokens.copy(), starts=self.starts.copy())

    def append(self, token: int) -> None:
        self.tokens.append(token)
        if token in self.guide.vocabulary.end_tokens:
            self.finish_reason = "stop"
            self.text += self.partial.decode(errors="replace")
            return
        self.guide.advance(token)
        self._write(token)
        if self.stop_string is not None or self.guide.must_end():
            self.finish_reason = "stop"
        elif len(self.tokens) >= self.budget:
            self.finish_reason = "length"

    def accept(self, token: int | None) -> None:
        """Append the chosen token, and those that the constraint then forces. None: no token was allowed."""
        if token is not None:
            self.append(token)
            self.append_forced()
        elif self.guide.can_end():  # the model has no end token
            self.finish_reason = "stop"
        else:
            raise DeadEndError(self.text)

    def append_forced(self) -> None:
        while self.finish_reason is None and (forced := self.guide.forced()):
            for token in forced:
                if self.finish_reason is None:
                    self.append(token)

    @property
    def settled(self) -> int:
        """How much of the text can no longer turn out to be the start of a stop string."""
        if self.finish_reason is not None:
            return len(self.text)
        stops = sorted(self.stop_strings)
        longest = max(map(len, stops), default=0)
        for start in range(max(len(self.text) - longest + 1, 0), len(self.text)):
            tail = self.text[start:]
            place = bisect_left(stops, tail)  # whatever begins with it sorts right after it
            if place < len(stops) and stops[place].startswith(tail):
                return start
        return len(self.text)

    def _write(self, token: int) -> None:
        vocabulary = self.guide.vocabulary
        data = self.partial + vocabulary.bytes_of([token])
        if data and not self._begun:
            self._begun = True
            data = data.removeprefix(b" ") if vocabulary.drops_first_space else data
        new, used = codecs.utf_8_decode(data, "replace", False)
        self.starts.append(old := len(self.text))
        self.text, self.partial = self.text + new, data[used:]
        found = [(self.text.find(stop, max(old - len(stop) + 1, 0)), stop) for stop in self.stop_strings]
        if hits := [hit for hit in found if hit[0] >= 0]:
            start, self.stop_string = min(hits)
            self.text = self.text[:start]
