"""Where a long text is cut into windows, and what a model is shown of it."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sayso.checkpoint.tokenizer import CHARACTERS_PER_TOKEN, Tokenizer
from sayso.decide.states import TRUNCATE_FIX, ObjectText, encode_within
from sayso.errors import ContextError

WHOLE_TOKENS = 3_000
"""A language model reads up to this many at once. Past that, attention is slow and a small model loses the thread."""
MAX_TOKENS = 200_000
GAP = "\n\n"
"""Between passages that are shown together."""

# From the best place to cut to the worst: a paragraph, a line, a sentence, a word.
_BREAKS = [re.compile(each) for each in (r"\n[ \t\r]*\n\s*", r"\n\s*", r"[.!?;][\"')]?\s+|[。！？]", r"\s+")]
_OVERLAP = 1 / 6  # of a window, at least. It may be twice that, to begin at a better place


class Passage(NamedTuple):
    """`text[start:end]`"""

    start: int
    end: int


def is_long(tokenizer: Tokenizer, text: str) -> bool:
    head = text[: WHOLE_TOKENS * CHARACTERS_PER_TOKEN]
    return len(head.encode(errors="replace")) > WHOLE_TOKENS and len(tokenizer.encode(head)) > WHOLE_TOKENS


@dataclass(frozen=True)
class LongText:
    text: str
    starts: list[int]  # where each token begins, in characters
    always: tuple[Passage, ...] = ()  # an object's short entries, such as a claim about the long one

    @classmethod
    def of(cls, tokenizer: Tokenizer, text: str, *, most: int | None, always: int) -> "LongText":
        """It keeps the first `most` tokens. Up to `always` of an object's are shown beside every window."""
        entries = [Passage(*each) for each in text.entries] if isinstance(text, ObjectText) else []
        if most is None:
            encode_within(tokenizer.encode, text, MAX_TOKENS, _too_long)
            starts = tokenizer.starts(text)
        else:
            starts = tokenizer.starts(text := text[: most * CHARACTERS_PER_TOKEN])
            text, starts = text[: starts[most]] if len(starts) > most else text, starts[:most]
        whole, kept = cls(text, starts), []
        for entry in sorted((entry for entry in entries if entry.end <= len(text)), key=whole.tokens):
            if (always := always - whole.tokens(entry)) >= 0:
                kept.append(entry)
        return cls(text, starts, tuple(kept))

    @property
    def whole(self) -> Passage:
        return Passage(0, len(self.text))

    def tokens(self, passage: Passage) -> int:
        return bisect_left(self.starts, passage.end) - bisect_left(self.starts, passage.start)

    def windows(self, passage: Passage, size: int) -> list[Passage]:
        """They cover it, overlap, and have at most `size` tokens each. Those of white space alone are left out."""
        overlap, windows, start = max(int(size * _OVERLAP), 1), [], passage.start
        while self.tokens(Passage(start, passage.end)) > size:
            end = self._cut(self._moved(start, size * 2 // 3), self._moved(start, size))
            windows.append(Passage(start, end := max(end, start + 1)))
            start = max(self._cut(self._moved(end, -2 * overlap), self._moved(end, -overlap)), start + 1)
        return [each for each in (*windows, Passage(start, passage.end)) if self.text[slice(*each)].strip()]

    def window_from(self, first: Passage, size: int) -> Passage:
        """It begins with `first`, or a few tokens before at the start of its line."""
        start = self.text.rfind("\n", self._moved(first.start, -size // 8), first.start) + 1 or first.start
        if self.tokens(Passage(start, len(self.text))) <= size:
            return Passage(start, len(self.text))
        return Passage(start, self._cut(self._moved(start, size * 2 // 3), self._moved(start, size)))

    def window_to(self, last: Passage, size: int) -> Passage:
        """It ends with `last`, or a few tokens after at the end of its line."""
        end = self.text.find("\n", last.end, self._moved(last.end, size // 8)) + 1 or last.end
        return Passage(self._cut(self._moved(end, -size), self._moved(end, -size * 2 // 3)), end)

    def pieces(self, passage: Passage, size: int) -> list[Passage]:
        """Its paragraphs, end to end. One of over `size` tokens is cut at lines, and so on down to sentences."""
        return list(self._pieces(passage, size, 0))

    def merged(self, passages: Iterable[Passage]) -> list[Passage]:
        """With those that are always shown, in order, and with neighbours made one."""
        merged: list[Passage] = []
        for start, end in sorted({*passages, *self.always}):
            if merged and not self.text[merged[-1].end : start].strip():
                merged[-1] = Passage(merged[-1].start, max(end, merged[-1].end))
            else:
                merged.append(Passage(start, end))
        return merged

    def shown(self, passages: Iterable[Passage]) -> str:
        return GAP.join(self.text[start:end] for start, end in self.merged(passages))

    def _pieces(self, passage: Passage, size: int, level: int) -> Iterator[Passage]:
        start = passage.start
        ends = [found.end() for found in _BREAKS[level].finditer(self.text, *passage)]
        for last, end in zip([start, *ends], [*ends, passage.end], strict=True):
            # Lines and sentences are packed together, and paragraphs only where they are a few words.
            full = self.tokens(Passage(start, end)) > size
            if start < last and (full or (not level and self.tokens(Passage(start, last)) > size // 4)):
                yield Passage(start, start := last)
            if self.tokens(Passage(start, end)) > size and level < 2:
                yield from self._pieces(Passage(start, start := end), size, level + 1)
        if start < passage.end:
            yield Passage(start, passage.end)

    def _moved(self, place: int, tokens: int) -> int:
        return self.starts[min(max(bisect_left(self.starts, place) + tokens, 0), len(self.starts) - 1)]

    def _cut(self, first: int, last: int) -> int:
        """The last of the best places between these."""
        found = ([match.end() for match in each.finditer(self.text, first, last)] for each in _BREAKS)
        return next(filter(None, found), [last])[-1]


def _too_long(length: str) -> ContextError:
    return ContextError(f"The state has {length} tokens, and the limit is {MAX_TOKENS:,}.", TRUNCATE_FIX)
