"""Decoding that can back up, for a constraint that finds some mistakes only well after they were made.

It writes as the plain loop does until the model's favourite token is refused. Then the other tokens there
compete with those at the earlier places that the constraint blames. The search goes on from whichever
has the least regret: the log-probability that its whole path gave up against the model's favourites.
When such repairs drag on, or there is nothing to blame, it starts afresh from the likeliest untried beginning.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from sayso.arrays import Floats, Ints, ints
from sayso.generate.constraint import DeadEndError, Revision
from sayso.generate.sampling import choose, penalise
from sayso.generate.session import Session
from sayso.generate.settings import GenerateSettings
from sayso.generate.text import Draft
from sayso.runtime.driver import Job
from sayso.runtime.logits import log_softmax
from sayso.runtime.prefix_cache import shared_length

_STEPS = 4  # times max_tokens: all attempts together
_PATIENCE = 100  # steps of repair before a fresh start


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

    def path(self) -> list[_Place]:
        places = [self]
        while parent := places[-1].parent:
            places.append(parent)
        return places[::-1]

    def regret_of(self, index: int) -> float:
        return self.regret + float(self.scores[0] - self.scores[index])

    def surprise_of(self, index: int) -> float:
        return -self.total - float(self.scores[index])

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
    """The ways on that have not been tried, cheapest first. Each is judged only when it is reached."""

    def __init__(self, cost: Callable[[_Place, int], float]) -> None:
        self._cost = cost
        self._opened: set[tuple[_Place, bytes]] = set()
        self._heap: list[tuple[float, int, _Place, int, Iterator[int]]] = []
        self._order = itertools.count()

    def open(self, place: _Place, towards: bytes = b"") -> None:
        if (place, towards) not in self._opened:
            self._opened.add((place, towards))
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
            heapq.heappush(self._heap, (self._cost(place, index), next(self._order), place, index, options))


class _Detours:
    """Where to go on from, when the way ahead is blocked."""

    def __init__(self) -> None:
        self._repairs, self._starts = _Frontier(_Place.regret_of), _Frontier(_Place.surprise_of)
        self._since: int | None = None  # the step at which this attempt's repairs began

    def repair(self, here: _Place, step: int) -> tuple[_Place, int] | None:
        path = here.path()
        for keep, towards in [Revision(len(path) - 1), *here.draft.guide.revisions(int(here.tokens[0]))]:
            self._repairs.open(path[keep], towards.lower())
        self._since = step if self._since is None else self._since
        return (step - self._since <= _PATIENCE and self._repairs.pop()) or self.restart(here)

    def restart(self, here: _Place) -> tuple[_Place, int] | None:
        self._repairs, self._since = _Frontier(_Place.regret_of), None
        for place in here.path():
            self._starts.open(place)
        return self._starts.pop()


def write_backing_up(session: Session, start: Draft, settings: GenerateSettings) -> Job[Draft]:
    """The first text that ends under its constraint. Failing that, one that was cut."""
    random = np.random.default_rng(None if settings.seed is None else int(settings.seed) % 2**64)
    detours, cut = _Detours(), None
    logits, prefix = yield from session.begin()
    before, draft, parent, regret, total = len(prefix), start, None, 0.0, 0.0
    for step in range(_STEPS * start.budget):
        penalise(logits, session.seen + draft.tokens, settings.repetition_penalty)
        drawn = choose(logits, draft.guide, settings, random) if settings.temperature else None
        tokens = _candidates(logits, draft, drawn)
        here = _Place(draft, parent, regret, total, tokens, log_softmax(logits)[tokens])
        way: tuple[_Place, int] | None
        if free := bool(draft.guide.allows(tokens[:1])[0]):
            way = here, 0 if drawn is None else tokens.tolist().index(drawn)
        else:
            way = detours.repair(here, step)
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
            cut, free, way = cut or draft, False, detours.restart(parent)
        if way is None:
            if cut is None:
                raise DeadEndError(here.draft.text)
            break
        kept = shared_length(here.draft.tokens, draft.tokens[:-1])
        base = prefix if before + kept == len(prefix) else prefix.head(before + kept)
        ((logits, prefix),) = yield from session.extend([(base, draft.tokens[kept:])])
    return cut or replace(draft, finish_reason="length")


def _candidates(logits: Floats, draft: Draft, drawn: int | None) -> Ints:
    tokens = draft.guide.shortlist(logits)
    return tokens if drawn is None or drawn in tokens else np.append(tokens, drawn)
