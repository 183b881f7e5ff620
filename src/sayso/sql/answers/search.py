"""Beam search for several different queries.

A plain search spends its beams on one query's spacing, capitals and aliases. Here texts that differ only in
those share a beam, and their probabilities add up.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats
from sayso.generate.hypothesis import Hypothesis
from sayso.generate.session import Session, Step
from sayso.runtime.driver import Job
from sayso.runtime.logits import log_softmax
from sayso.runtime.protocol import Prefix
from sayso.sql.dialect import Dialect

# In log-probability. A beam that leads may yet be doomed, so others may trail it further than a finished query.
_BEHIND_RUNNING, _BEHIND_FINISHED = 5.0, 3.5
_NEGLIGIBLE = 14.0  # logits below the highest
_TAKEOVER = 1.5  # a wording that is this much likelier than the one before it goes on by itself
_OVERTIME = 30  # steps after the likeliest query has ended

Wording = tuple[str, ...]


@dataclass(eq=False)
class _Beam:
    hypothesis: Hypothesis
    parent: _Beam | None
    step: float  # the log-probability of its last token, and of the texts that were merged into it
    prefix: Prefix | None = None  # all but its last token

    def path(self) -> Iterator[_Beam]:
        beam: _Beam | None = self
        while beam is not None:
            yield beam
            beam = beam.parent

    @property
    def total(self) -> float:
        return sum(beam.step for beam in self.path())

    def absorb(self, total: float) -> None:
        self.step += math.log1p(math.exp(total - self.total))


def search(
    session: Session, start: Hypothesis, first: Step, width: int, dialect: Dialect
) -> Job[list[tuple[str, float]]]:
    """Finished queries with their log-probabilities, likeliest first. `first` is the prompt's step."""
    beams, steps = [_Beam(start, None, 0.0)], [first]
    seen: dict[Wording, _Beam] = {}
    finished: list[_Beam] = []
    while True:
        best = max(finished, key=lambda beam: beam.total, default=None)
        floor = best.total - _BEHIND_FINISHED if best else -math.inf
        running: list[_Beam] = []
        siblings: dict[tuple[int, Wording], _Beam] = {}
        for index, token, total in _continuations(beams, [logits for logits, _ in steps]):
            if total < floor:
                break
            parent = beams[index]
            if not parent.hypothesis.guide.allows_token(token):
                continue
            hypothesis = parent.hypothesis.fork()
            hypothesis.append(token)
            if hypothesis.finish_reason == "length":
                continue
            floor = max(floor, total - _BEHIND_RUNNING)
            ended = hypothesis.finish_reason == "stop"
            key = (
                (*wording(query_of(hypothesis), dialect), ";") if ended else wording(hypothesis.text, dialect)
            )
            same = siblings.get((index, key)) or seen.get(key)
            if same and same not in parent.path() and (ended or total < same.total + _TAKEOVER):
                same.absorb(total)
            elif ended or len(running) < width:
                beam = _Beam(hypothesis, parent, total - parent.total, steps[index][1])
                seen[key] = siblings[index, key] = beam
                (finished if ended else running).append(beam)
        for beam in beams:
            beam.prefix = None
        if best := max(finished, key=lambda beam: beam.total, default=None):
            last = len(best.hypothesis.tokens) + _OVERTIME
            running = [
                beam
                for beam in running
                if beam.total > best.total - (_BEHIND_FINISHED if len(beam.hypothesis.tokens) < last else 0)
            ]
        if not running:
            return sorted(((query_of(b.hypothesis), b.total) for b in finished), key=lambda found: -found[1])
        beams = sorted(running, key=lambda beam: -beam.total)
        steps = yield from session.extend([(beam.prefix, beam.hypothesis.tokens[-1:]) for beam in beams])


def _continuations(beams: Sequence[_Beam], logits: Sequence[Floats]) -> list[tuple[int, int, float]]:
    """Each beam's few likeliest tokens, as (beam, token, total), likeliest first."""
    found = []
    for index, (beam, row) in enumerate(zip(beams, logits, strict=True)):
        guide, total = beam.hypothesis.guide, beam.total
        tokens, scores = likeliest(row, 2 * (guide.batch or 4))
        if index == 0 and not guide.allows_token(tokens[0]):
            guide.revisions(tokens[0])  # the constraint reports what it refused
        found += [(index, token, total + score) for token, score in zip(tokens, scores, strict=True)]
    return sorted(found, key=lambda each: (-each[2], each[1]))


def likeliest(logits: Floats, count: int) -> tuple[list[int], list[float]]:
    """Up to `count` tokens and their log-probabilities, best first."""
    tokens = np.flatnonzero(logits > logits.max() - _NEGLIGIBLE)
    scores = log_softmax(logits[tokens])
    order = np.argsort(-scores, kind="stable")[:count]
    return tokens[order].tolist(), scores[order].tolist()


def query_of(hypothesis: Hypothesis) -> str:
    return hypothesis.guide.trim(hypothesis.text).strip().removesuffix(";").rstrip()


def wording(text: str, dialect: Dialect) -> Wording:
    """What is left of a text without its spacing, its capitals and the names of its aliases."""
    tokens = dialect.tokenize(text)
    parts = [text[t.start : t.end] if t.kind in ("string", "cut") else t.name for t in tokens]
    kinds = [token.kind for token in tokens]
    tables: dict[str, str] = {}
    results: dict[str, str] = {}
    defining: set[int] = set()
    for at in range(2, len(tokens)):
        table = at - 1 - (kinds[at - 1] == "AS")
        if kinds[at] != "word":
            continue
        if kinds[table] == "word" and kinds[table - 1] in ("FROM", "JOIN"):
            if tokens[at].end < len(text):  # else it may be the start of a keyword
                tables[parts[at]] = parts[table] + "'" * sum(
                    t.rstrip("'") == parts[table] for t in tables.values()
                )
                defining.update(range(table + 1, at + 1))
        elif kinds[at - 1] == "AS" and kinds[at + 1 : at + 2] != [")"]:  # which ends a CAST
            parts[at] = results.setdefault(parts[at], f"#{len(results)}")
    kept = [
        tables.get(part, part) if kinds[at + 1 : at + 2] == ["."] else part
        for at, part in enumerate(parts)
        if at not in defining and kinds[at] != "INNER"
    ]
    if kinds[-1:] == ["INNER"] or (tokens and tokens[-1].end < len(text)) or not tokens:
        kept.append(text[-1:].strip() or " ")
    return tuple(kept)
