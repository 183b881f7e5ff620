"""What the model may point at, as bytes that its tokens can be matched with."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

from sayso.arrays import Ints, ints
from sayso.extract.results import Span
from sayso.generate.token_bytes import TokenBytes

_LONGEST_TOKEN = 24  # bytes; a longer one can be spelled with shorter ones
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\ud7ff"  # here a word may begin anywhere
_LETTER = f"[^\\W\\d_{_UNSPACED}]"
_MARKS = "\u0300-\u036f\u0900-\u0dff"  # combining, which Python does not count as letters
_WORD = re.compile(f"(?:{_LETTER}|[\\d{_MARKS}])+|\\S")
_WORD_PART = re.compile(f"(?:{_LETTER}|[{_MARKS}])+|\\d+|\\S")


class TokenIndex:
    """A vocabulary by its tokens' bytes, in lower case, since a model often tidies the case of what it copies."""

    def __init__(self, vocabulary: TokenBytes) -> None:
        self.pieces = vocabulary.pieces
        lowered = sorted((self.pieces[t].lower(), t) for t in vocabulary.ordinary.nonzero()[0].tolist())
        self._sorted, self._tokens = [piece for piece, _ in lowered], ints([token for _, token in lowered])
        self._spelling: dict[bytes, list[int]] = {}
        for piece, token in lowered:
            if b"\\" in piece:  # JSON's escapes
                piece = b" " if piece == b"\\n" else re.sub(rb'\\([\\"])', rb"\1", piece)
            self._spelling.setdefault(piece, []).append(token)

    def starts_of(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Each token that spells a start of `data`, with that start's length."""
        for length in range(1, len(data) + 1):
            for token in self._spelling.get(data[:length], ()):
                yield token, length

    def beginning_with(self, data: bytes) -> Ints:
        return self._tokens[bisect_left(self._sorted, data) : bisect_left(self._sorted, data + b"\xff")]


_INDEXES: WeakKeyDictionary[TokenBytes, TokenIndex] = WeakKeyDictionary()


def token_index(vocabulary: TokenBytes) -> TokenIndex:
    if vocabulary not in _INDEXES:
        _INDEXES[vocabulary] = TokenIndex(vocabulary)
    return _INDEXES[vocabulary]


class Text:
    """A text in lower case and with single spaces, as bytes, and the way back to its characters."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.offsets: list[int] = []  # of each byte's character, and then of the end
        self.breaks: set[int] = set()  # the spaces that stand for a line break
        parts = []
        for match in re.finditer(r"(\s+)|[!-~]+|.", text):
            if match[1] and "\n" in match[1]:
                self.breaks.add(len(self.offsets))
            parts.append(b" " if match[1] else match[0].encode().lower())
            plain = len(parts[-1]) == len(match[0])
            self.offsets += range(*match.span()) if plain else [match.start()] * len(parts[-1])
        self.offsets.append(len(text))
        self.data = b"".join(parts)

    def at(self, offset: int) -> int:
        """The place among the bytes of the character at `offset`."""
        return bisect_left(self.offsets, offset)

    @cached_property
    def words(self) -> list[Span]:
        """A mark of punctuation is a word."""
        return [Span(*match.span()) for match in _WORD.finditer(self.text)]

    @cached_property
    def word_parts(self) -> list[Span]:
        """As `words`, but letters and digits are apart."""
        return [Span(*match.span()) for match in _WORD_PART.finditer(self.text)]


@dataclass(frozen=True, eq=False)
class Target:
    """The model writes `lead`, then `source` from `start` to one of its ends, and then one of `closers`.

    Places count the bytes that have been written, with the lead's.
    """

    source: Text
    start: int  # among the source's bytes
    stop: int  # its last end
    lead: bytes
    closers: tuple[bytes, ...]
    key: Hashable = None  # what choosing it means; if None, that is the span that was copied
    weight: float = 1.0  # its prior
    end_weight: Callable[[Span], float] | None = None  # if it may end before its stop; 0 where it may not

    @classmethod
    def of(
        cls,
        key: Hashable,
        spelling: str,
        lead: bytes,
        closers: tuple[bytes, ...] = (b'"',),
        weight: float = 1.0,
    ) -> Target:
        source = Text(spelling)
        return cls(source, 0, len(source.data), lead, closers, key, weight)

    def ahead(self, place: int) -> bytes:
        """As much as one token could write from `place`."""
        inner = self.start + max(place - len(self.lead), 0)
        return self.lead[place:] + self.source.data[inner : min(inner + _LONGEST_TOKEN, self.stop)]

    def span(self, place: int) -> Span:
        offsets = self.source.offsets
        return Span(offsets[self.start], offsets[self.start + max(place - len(self.lead), 0)])

    def ending(self, place: int) -> float:
        """The prior of ending at `place`."""
        inner = self.start + place - len(self.lead)
        if self.end_weight is None:
            return self.weight * (inner == self.stop)
        if inner <= self.start or self.source.offsets[inner] == self.source.offsets[inner - 1]:
            return 0.0
        return self.weight * self.end_weight(self.span(place))

    def breaks_line(self, place: int) -> bool:
        inner = self.start + place - len(self.lead)
        return self.start < inner < self.stop and inner in self.source.breaks

    def rest(self, place: int, most: int) -> str:
        """What follows `place`, in its own case, up to `most` characters."""
        at = self.span(place).end
        return (
            self.lead[place:].decode() + self.source.text[at : min(at + most, self.source.offsets[self.stop])]
        )
