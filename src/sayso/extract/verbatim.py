"""Keeps the verbatim texts of a JSON value to spans of the state."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sayso.arrays import Ints
from sayso.errors import SaysoError
from sayso.extract.results import Span
from sayso.generate.constraint import Mask

if TYPE_CHECKING:
    from sayso.generate.grammars import GrammarConstraint

Place = tuple[str | None, ...]  # the keys that lead to a text; None is any index of an array

_MOST_STEPS = 1_000_000  # characters tried, in looking for spans that fit one schema
_UNIT = re.compile(rb"\\u....|\\.|[^\x80-\xbf][\x80-\xbf]*", re.DOTALL)  # one character, as JSON spells it
_QUOTE, _BACKSLASH = b'"\\'


class EscapedText:
    """A state as JSON spells it."""

    def __init__(self, text: str) -> None:
        self.data = json.dumps(text, ensure_ascii=False)[1:-1].encode()
        self.ends = {unit.start(): unit.end() for unit in _UNIT.finditer(self.data)}  # of each character


class Spans:
    """The spans of one text that fit one string's schema, as the bytes between their quotes.

    A beginning is allowed only if some span that it begins fits, so writing never reaches a dead end.
    """

    def __init__(self, name: str, source: EscapedText, constraint: GrammarConstraint) -> None:
        self._name, self._opened = name, constraint.fork()
        self._opened.take(b'"')
        self._text, self._ends = source.data, source.ends
        self._known: dict[bytes, bool] = {}
        self._steps = 0

    def begins(self, data: bytes) -> bool:
        if data not in self._known:
            self._known[data] = any(self._fits(start, start + len(data)) for start in self._places(data))
        return self._known[data]

    def holds(self, data: bytes) -> bool:
        return bool(data) and any(True for _ in self._places(data))

    def _places(self, data: bytes) -> Iterator[int]:
        start = -1
        while (start := self._text.find(data, start + 1)) >= 0:
            if start in self._ends:
                yield start

    def _fits(self, start: int, least: int) -> bool:
        """Whether a span from `start` that reaches `least` fits."""
        if not self._opened.would_take(self._text[start : self._ends[start]]):
            return False
        constraint = self._opened.fork()
        while start in self._ends and constraint.take(self._text[start : (start := self._ends[start])]):
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise SaysoError(
                    f"Field {self._name!r}: there are too many spans to try.",
                    "Begin its pattern with ^, or give it a maxLength.",
                )
            if start >= least and constraint.would_take(b'"'):
                return True
        return False


class _Position(NamedTuple):
    """Where a JSON text stands."""

    place: Place = ()
    keyed: bool = False  # a key comes next
    text: bytes | None = None  # of the string that is open
    escaped: bool = False

    def after(self, byte: int) -> _Position:
        place, keyed, text, escaped = self
        if text is not None:
            if escaped or byte != _QUOTE:
                return _Position(place, keyed, text + bytes([byte]), not escaped and byte == _BACKSLASH)
            return _Position((*place[:-1], json.loads(b'"%s"' % text)) if keyed else place)
        if byte == _QUOTE:
            return _Position(place, keyed, b"")
        if byte in b"{[":
            return _Position((*place, "" if byte in b"{" else None), byte in b"{")
        if byte in b"}]":
            return _Position(place[:-1])
        return _Position(place, bool(place) and place[-1] is not None) if byte in b"," else self


@dataclass
class VerbatimConstraint:
    """A value's own constraint, narrowed so that the text at each of some places is a span."""

    inner: GrammarConstraint
    pieces: Sequence[bytes]
    spans: Mapping[Place, Spans]
    position: _Position | None = _Position()  # noqa: RUF009 - immutable; None once the value has ended
    max_tokens_to_check: int = 32

    def allowed(self, tokens: Ints) -> Mask:
        mask = self.inner.allowed(tokens).copy()
        for index in np.flatnonzero(mask):
            mask[index] = self._after(self.pieces[tokens[index]])[0]
        return mask

    def advance(self, token: int) -> None:
        self.inner.advance(token)
        self.position = self._after(self.pieces[token])[1]

    def fork(self) -> VerbatimConstraint:
        return replace(self, inner=self.inner.fork())

    def can_end(self) -> bool:
        return self.inner.can_end()

    def forced(self) -> list[int]:
        return [token for token in self.inner.forced()[:1] if self._after(self.pieces[token])[0]]

    def forced_bytes(self) -> bytes:
        forced = self.inner.forced_bytes()
        return forced if self._after(forced)[0] else b""

    def _after(self, data: bytes) -> tuple[bool, _Position | None]:
        """Whether `data` may follow, and where it leads."""
        at = self.position
        for byte in data:
            if at is None:
                break
            before, at = at, at.after(byte)
            closed = before.text is not None and at.text is None
            spans = None if before.keyed else self.spans.get(before.place)
            if closed and spans is not None and not spans.holds(before.text or b""):
                return False, None
            if not at.place and (closed or byte in b",}]") and at.text is None:
                at = None
        if at is None or at.text is None or at.keyed or at.place not in self.spans:
            return True, at
        return self.spans[at.place].begins(at.text), at


def find_spans(value: Any, places: Mapping[Place, Any], text: str) -> tuple[Span, ...]:
    """Each verbatim text's first place in `text` that no equal one has taken, and as whole words if it can."""
    spans: list[Span] = []
    for found in _texts(value, (), places):
        exact = re.escape(found)
        matches = (m for p in (rf"(?<!\w){exact}(?!\w)", exact) for m in re.finditer(p, text))
        first = next(matches)
        free = (
            first if first.span() not in spans else next((m for m in matches if m.span() not in spans), first)
        )
        spans.append(Span(*free.span()))
    return tuple(spans)


def _texts(value: Any, place: Place, places: Mapping[Place, Any]) -> Iterator[str]:
    if isinstance(value, str) and place in places:
        yield value
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else ((None, item) for item in value):
            yield from _texts(inner, (*place, key), places)
