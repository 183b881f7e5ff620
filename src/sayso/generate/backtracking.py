"""Decoding with backtracking, for a constraint that finds some mistakes only well after they were made.

It writes as the plain loop does until the model's favourite token is refused. Then the other tokens there
compete with those at the earlier places that the constraint names. The search goes on from whichever
has the least regret: the log-probability that its whole path gave up against the model's favourites.
When such repairs drag on, or there is no such place, it starts afresh from the likeliest untried beginning.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from sayso.arrays import Floats, Ints
from sayso.generate.constraint import DeadEndError, Revision
from sayso.generate.hypothesis import Hypothesis
from sayso.generate.sampling import apply_penalties, choose
from sayso.generate.session import Session
from sayso.generate.settings import GenerateSettings
from sayso.runtime.driver import Job
from sayso.runtime.logits import log_softmax
from sayso.runtime.prefix_cache import shared_length

_STEPS = 4  # times max_tokens: all attempts together
_PATIENCE = 100  # steps of repair before a fresh start


@dataclass(eq=False)
class _SearchNode:
    """A text that the model has read, and the tokens that could follow it."""

    hypothesis: Hypothesis
    parent: _SearchNode | None
    regret: float
    log_probability: float
    tokens: Ints  # likeliest first
    scores: Floats  # their log-probabilities
    taken: set[int] = field(default_factory=set)

    def path(self) -> list[_SearchNode]:
        nodes = [self]
        while parent := nodes[-1].parent:
            nodes.append(parent)
        return nodes[::-1]

    def regret_of(self, index: int) -> float:
        return self.regret + float(self.scores[0] - self.scores[index])

    def surprisal_of(self, index: int) -> float:
        return -self.log_probability - float(self.scores[index])

    def options(self, towards: bytes) -> Iterator[int]:
        """The allowed among the likeliest few that agree with `towards`, and more only if there is none."""
        guide, found, judged = self.hypothesis.guide, False, 0
        for index, token in enumerate(self.tokens.tolist()):
            if found and judged >= (guide.batch or 8):
                return
            piece = guide.vocabulary.bytes_of([token]).lower()
            if towards and not (piece.strip() and (towards.startswith(piece) or piece.startswith(towards))):
                continue
            judged += 1
            if index not in self.taken and guide.allows_token(token):
                found = True
                yield index


class _Frontier:
    """The edges that have not been tried, cheapest first. Each is judged only when it is reached."""

    def __init__(self, cost: Callable[[_SearchNode, int], float]) -> None:
        self._cost = cost
        self._opened: set[tuple[_SearchNode, bytes]] = set()
        self._heap: list[tuple[float, int, _SearchNode, int, Iterator[int]]] = []
        self._order = itertools.count()

    def open(self, node: _SearchNode, towards: bytes = b"") -> None:
        if (node, towards) not in self._opened:
            self._opened.add((node, towards))
            self._push(node, node.options(towards))

    def pop(self) -> tuple[_SearchNode, int] | None:
        while self._heap:
            _, _, node, index, options = heapq.heappop(self._heap)
            self._push(node, options)
            if index not in node.taken:
                return node, index
        return None

    def _push(self, node: _SearchNode, options: Iterator[int]) -> None:
        if (index := next(options, None)) is not None:
            heapq.heappush(self._heap, (self._cost(node, index), next(self._order), node, index, options))


class _Backtracker:
    """Where to go on from, when the way ahead is blocked."""

    def __init__(self) -> None:
        self._repairs, self._starts = _Frontier(_SearchNode.regret_of), _Frontier(_SearchNode.surprisal_of)
        self._since: int | None = None  # the step at which this attempt's repairs began

    def repair(self, here: _SearchNode, step: int) -> tuple[_SearchNode, int] | None:
        path = here.path()
        for keep, towards in [Revision(len(path) - 1), *here.hypothesis.guide.revisions(int(here.tokens[0]))]:
            self._repairs.open(path[keep], towards.lower())
        self._since = step if self._since is None else self._since
        return (step - self._since <= _PATIENCE and self._repairs.pop()) or self.restart(here)

    def restart(self, here: _SearchNode) -> tuple[_SearchNode, int] | None:
        self._repairs, self._since = _Frontier(_SearchNode.regret_of), None
        for node in here.path():
            self._starts.open(node)
        return self._starts.pop()


def backtrack(session: Session, start: Hypothesis, settings: GenerateSettings) -> Job[Hypothesis]:
    """The first text that ends under its constraint. Failing that, one that was cut."""
    random = settings.random()
    backtracker, cut = _Backtracker(), None
    logits, prefix = yield from session.prefill()
    before, hypothesis, parent, regret, log_probability = len(prefix), start, None, 0.0, 0.0
    for step in range(_STEPS * start.budget):
        apply_penalties(logits, session.penalised, hypothesis.tokens, settings)
        drawn = choose(logits, hypothesis.guide, settings, random) if settings.temperature else None
        tokens = _candidates(logits, hypothesis, drawn)
        here = _SearchNode(hypothesis, parent, regret, log_probability, tokens, log_softmax(logits)[tokens])
        edge: tuple[_SearchNode, int] | None
        if unblocked := bool(hypothesis.guide.allows(tokens[:1])[0]):
            edge = here, 0 if drawn is None else tokens.tolist().index(drawn)
        else:
            edge = backtracker.repair(here, step)
        while edge is not None:
            parent, index = edge
            parent.taken.add(index)
            regret = parent.regret if unblocked else parent.regret_of(index)
            log_probability = parent.log_probability + float(parent.scores[index])
            hypothesis = parent.hypothesis.fork()
            hypothesis.append(int(parent.tokens[index]))
            if hypothesis.finish_reason is None:
                break
            if settings.beams > 1:
                hypothesis.score = log_probability / len(hypothesis.tokens) ** settings.length_penalty
            if hypothesis.finish_reason == "stop":
                return hypothesis
            cut, unblocked, edge = cut or hypothesis, False, backtracker.restart(parent)
        if edge is None:
            if cut is None:
                raise DeadEndError(here.hypothesis.text)
            break
        kept = shared_length(here.hypothesis.tokens, hypothesis.tokens[:-1])
        base = prefix if before + kept == len(prefix) else prefix.head(before + kept)
        ((logits, prefix),) = yield from session.extend([(base, hypothesis.tokens[kept:])])
    return cut or replace(hypothesis, finish_reason="length")


def _candidates(logits: Floats, hypothesis: Hypothesis, drawn: int | None) -> Ints:
    tokens = hypothesis.guide.shortlist(logits)
    return tokens if drawn is None or drawn in tokens else np.append(tokens, drawn)
