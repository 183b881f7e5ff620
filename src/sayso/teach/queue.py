"""Which rows come next. Each tab has a few in hand, and no two tabs get the same."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, takewhile

from sayso.learn.examples import Example
from sayso.learn.fitting import MAX_STATES
from sayso.teach.draw import Draw, Drawn
from sayso.teach.trial import chosen_among

_LEASE_SECONDS = 90  # a browser lets a hidden tab call once a minute
_IN_TURN = 64  # random rows that may be in the hands of tabs, whose leases a restart forgets


class RowQueue:
    """Random rows come in the order of the draw, so one that is left unanswered comes again."""

    def __init__(self, draw: Draw) -> None:
        self._draw = draw
        self._leases: dict[str, tuple[float, set[str]]] = {}  # by tab: when it last called, and its rows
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
        busy = {key for _, keys in self._leases.values() for key in keys if key not in done}
        chosen = sum(row.chosen for row in done.values()) + sum(not self._draw.is_random(key) for key in busy)

        def free(rows: Iterable[Drawn]) -> Iterator[Drawn]:
            return (row for row in rows if row.key not in done and row.key not in busy and usable(row))

        found: list[Drawn] = []
        while len(found) < count and (total := len(done) + len(busy)) < MAX_STATES:
            turns = (
                [picks, self._draw.random]
                if chosen + 1 <= chosen_among(total + 1)
                else [self._draw.random, picks]
            )
            if (row := next(free(picks if review else chain(*turns, self._draw.choosable)), None)) is None:
                break
            found.append(row)
            busy.add(row.key)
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
