"""Which rows come next. Each tab has a few in hand, and no two tabs at work get the same."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, takewhile

from sayso.learn.examples import Example
from sayso.learn.fitting import MAX_STATES
from sayso.teach.draw import Draw, Drawn
from sayso.teach.trial import chosen_among

_LEASE_SECONDS = 90  # a browser lets a hidden tab call once a minute
_IDLE_SECONDS = 30  # since a tab last asked for rows. Its own then go to a tab that has run out
_IN_TURN = 64  # random rows that may be in the hands of tabs, whose leases a restart forgets


class RowQueue:
    """Random rows come in the order of the draw, so one that is left unanswered comes again."""

    def __init__(self, draw: Draw) -> None:
        self._draw = draw
        self._leases: dict[str, tuple[float, set[str]]] = {}  # by tab: when it last called, and its rows
        self._asked: dict[str, float] = {}  # by tab: when it last asked for rows
        self._reviewed: set[str] = set()  # last offered in a review, and so not by the draw

    def renew(self, tab: str) -> None:
        if tab in self._leases:
            self._leases[tab] = time.monotonic(), self._leases[tab][1]

    def take(
        self,
        tab: str,
        have: Collection[str],
        count: int,
        done: Mapping[str, Example],
        picks: Sequence[Drawn],
        usable: Callable[[Drawn], bool],
        *,
        review: bool = False,
    ) -> list[Drawn]:
        """`picks` are the model's, best first. In a `review`, they are all that is offered."""
        now = time.monotonic()
        self._leases = {own: lease for own, lease in self._leases.items() if now - lease[0] < _LEASE_SECONDS}
        self._leases[tab] = now, (held := set(have))
        self._asked = {own: at for own, at in self._asked.items() if now - at < _IDLE_SECONDS} | {tab: now}
        in_use = {key for own, (_, keys) in self._leases.items() if own in self._asked for key in keys}
        busy = {key for _, keys in self._leases.values() for key in keys if key not in done}
        chosen = sum(row.chosen for row in done.values()) + sum(not self._draw.is_random(key) for key in busy)

        def first(rows: Iterable[Drawn], taken: Collection[str]) -> Drawn | None:
            return next((r for r in rows if r.key not in done and r.key not in taken and usable(r)), None)

        found: list[Drawn] = []
        while len(found) < count and (total := len(done) + len(busy)) < MAX_STATES:
            turns = (
                [picks, self._draw.random]
                if chosen + 1 <= chosen_among(total + 1)
                else [self._draw.random, picks]
            )
            sources = [picks] if review else [*turns, self._draw.choosable]
            if (row := first(chain(*sources), busy) or first(chain(*sources), in_use)) is None:
                break
            found.append(row)
            busy.add(row.key)
            in_use.add(row.key)
            held.add(row.key)
            chosen += not self._draw.is_random(row.key)
            (self._reviewed.add if review else self._reviewed.discard)(row.key)
        return found

    def waiting(self, done: Mapping[str, Example], usable: Callable[[Drawn], bool]) -> Iterator[Drawn]:
        """The random rows that are still to be labelled, in order."""
        return (row for row in self._draw.random if row.key not in done and usable(row))

    def is_in_turn(self, key: str, done: Mapping[str, Example], usable: Callable[[Drawn], bool]) -> bool:
        soon = (row.key for row in islice(self.waiting(done, usable), _IN_TURN))
        return self._draw.is_random(key) and key not in self._reviewed and key in soon

    def passed(self, done: Collection[str], usable: Callable[[Drawn], bool], rank: float) -> Iterator[str]:
        """The rows that the draw has come to, in turn or not. It is at `rank`, whatever other tabs still hold."""
        rows = takewhile(lambda row: row.rank < rank or row.key in done or not usable(row), self._draw.random)
        return (row.key for row in rows if row.key in done)
