"""Decoding that can back up, for a constraint that finds some mistakes only well after they were made.

It writes as the plain loop does until the model's favourite token is refused. Then the other tokens there
compete with those at the earlier places that the constraint blames. The search goes on from whichever
has the least regret: the log-probability that its whole path gave up against the model's favourites.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from sayso.generate.constraint import DeadEndError, Revision
from sayso.generate.sampling import choose, penalise
from sayso.generate.session import Session
from sayso.generate.settings import Settings
from sayso.generate.text import Draft
from sayso.runtime.driver import Job
from sayso.runtime.prefixes import shared_length
from sayso.runtime.readout import log_softmax
from sayso.runtime.tree import Floats, Ints, ints

_STEPS = 3  # times max_tokens: all attempts together


@dataclass(eq=False)
class _Place:
    """A text that the model has read, and the tokens that could follow it."""

    draft: Draft
    parent: _Place | None
    regret: float
    total: float  # log-probability
    tokens: Ints  # likeliest first
    scores: Floats  # their log-probabilities
    taken: set[int] = field(default_factory=set)
    opened: set[bytes] = field(default_factory=set)

    def path(self) -> list[_Place]:
        places = [self]
        while parent := places[-1].parent:
            places.append(parent)
        return places[::-1]

    def regret_of(self, index: int) -> float:
        return self.regret + float(self.scores[0] - self.scores[index])

    def options(self, towards: bytes) -> Iterator[int]:
        """The allowed among the likeliest few that agree with `towards`, and more only if there is none."""
        guide, found, judged = self.draft.guide, False, 0
        for index, token in enumerate(self.tokens.tolist()):
            if found and judged >= (guide.batch or 8):
                return
            piece = guide.vocabulary._bytes([token]).lower()
            if towards and not (piece.strip() and (towards.startswith(piece) or piece.startswith(towards))):
                continue
            judged += 1
            if index not in self.taken and guide.allows(ints([token]))[0]:
                found = True
                yield index


class _Frontier:
    """The ways on that have not been tried, least regret first. Each is judged only when it is reached."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, _Place, int, Iterator[int]]] = []
        self._order = itertools.count()

    def open(self, place: _Place, towards: bytes = b"") -> None:
        if towards not in place.opened:
            place.opened.add(towards)
            self._push(place, place.options(towards))

    def pop(self) -> tuple[_Place, int] | None:
        while self._heap:
            _, _, place, index, options = heapq.heappop(self._heap)
            self._push(place, options)
            if index not in place.taken:
                return place, index
        return None

    def _push(self, place: _Place, options: Iterator[int]) -> None:
        if (index := next(options, None)) is not None:
            heapq.heappush(self._heap, (place.regret_of(index), next(self._order), place, index, options))


def write_backing_up(session: Session, start: Draft, settings: Settings) -> Job[Draft]:
    """The first text that ends under its constraint. Failing that, one that was cut."""
    random = np.random.default_rng(None if settings.seed is None else settings.seed % 2**64)
    frontier, cut = _Frontier(), None
    logits, prefix = yield from session.begin()
    before, draft, parent, regret, total = len(prefix), start, None, 0.0, 0.0
    for _ in range(_STEPS * start.budget):
        penalise(logits, session.seen + draft.tokens, settings.repetition_penalty)
        drawn = choose(logits, draft.guide, settings, random) if settings.temperature else None
        tokens = _candidates(logits, draft, drawn)
        here = _Place(draft, parent, regret, total, tokens, log_softmax(logits)[tokens])
        way: tuple[_Place, int] | None
        if free := bool(draft.guide.allows(tokens[:1])[0]):
            way = here, 0 if drawn is None else tokens.tolist().index(drawn)
        else:
            path = here.path()
            for keep, towards in [Revision(len(path) - 1), *draft.guide.revisions(int(tokens[0]))]:
                frontier.open(path[keep], towards.lower())
            way = frontier.pop() or _anywhere(frontier, here)
        while way is not None:
            parent, index = way
            parent.taken.add(index)
            regret = parent.regret if free else parent.regret_of(index)
            total = parent.total + float(parent.scores[index])
            draft = parent.draft.fork()
            draft.append(int(parent.tokens[index]))
            if draft.finish_reason is None:
                break
            if settings.beams > 1:
                draft.score = total / len(draft.tokens) ** settings.length_penalty
            if draft.finish_reason == "stop":
                return draft
            cut, free, way = cut or draft, False, _anywhere(frontier, parent)
        if way is None:
            if cut is None:
                raise DeadEndError(here.draft.text)
            break
        kept = shared_length(here.draft.tokens, draft.tokens[:-1])
        base = prefix if before + kept == len(prefix) else prefix.head(before + kept)
        ((logits, prefix),) = yield from session.extend([(base, draft.tokens[kept:])])
    return cut or replace(draft, finish_reason="length")


def _anywhere(frontier: _Frontier, end: _Place) -> tuple[_Place, int] | None:
    """With nothing to blame, any token on the way to `end` may be the one at fault."""
    for place in end.path():
        frontier.open(place)
    return frontier.pop()


def _candidates(logits: Floats, draft: Draft, drawn: int | None) -> Ints:
    tokens = draft.guide.shortlist(logits)
    return tokens if drawn is None or drawn in tokens else np.append(tokens, drawn)
