"""Rows as the network sees them: tokens and target probabilities, shuffled and sorted into batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Scores
from sayso.decide.marker_layout import Marked, MarkerLayout, Pass

_MAX_OPTIONS = 24  # shown at a time in training: the likeliest, and a sample of the rest
_SOME_QUESTIONS = 0.25  # the share of rows that get only some of their questions, as a later caller may ask
_WINDOW = 400  # rows that are sorted by length together


@dataclass(frozen=True, eq=False)
class Target:
    marked: Marked
    probabilities: Scores | None  # [options]; None for a question that is read but has no label
    ordered: bool
    type: str


@dataclass(frozen=True, eq=False)
class EncodedRow:
    """One state, and the questions that are asked of it."""

    state: Sequence[int]
    targets: Sequence[Target]

    @property
    def length(self) -> int:
        return len(self.state) + sum(target.marked.length for target in self.targets)


@dataclass(frozen=True, eq=False)
class TrainingBatch:
    passes: list[Pass]
    places: list[list[tuple[int, int]]]  # per target and option: the pass, and the marker's position in it
    targets: list[Target]  # those that have probabilities


def shuffled(row: EncodedRow, random: np.random.Generator) -> EncodedRow:
    """In a new order, so that the model learns what an option says and not where it stands."""
    targets = [row.targets[i] for i in random.permutation(len(row.targets))]
    if random.random() < _SOME_QUESTIONS:
        first = next(i for i, target in enumerate(targets) if target.probabilities is not None)
        targets = targets[: random.integers(first + 1, len(targets) + 1)]
    return EncodedRow(row.state, [_shuffled(target, random) for target in targets])


def _shuffled(target: Target, random: np.random.Generator) -> Target:
    order = random.permutation(len(target.marked.options))
    if len(order) > _MAX_OPTIONS:
        if target.probabilities is not None:
            likeliest = np.argsort(-target.probabilities[order], kind="stable")[:4]
            order = np.concatenate([order[likeliest], np.delete(order, likeliest)])
        order = random.permutation(order[:_MAX_OPTIONS])
    if target.ordered:
        order.sort()
    marked = Marked(target.marked.question, tuple(target.marked.options[i] for i in order))
    kept = None if target.probabilities is None else target.probabilities[order]
    return Target(marked, None if kept is None else kept / kept.sum(), target.ordered, target.type)


def epoch(rows: Sequence[EncodedRow], tokens: int, seed: int, number: int) -> list[list[EncodedRow]]:
    """Every row once. It depends on its arguments alone, so a resumed run gets the same."""
    random = np.random.default_rng([seed, number])
    drawn = [shuffled(rows[i], random) for i in random.permutation(len(rows))]
    windows = (drawn[start : start + _WINDOW] for start in range(0, len(drawn), _WINDOW))
    groups = [group for window in windows for group in by_length(window, tokens)]
    return [groups[i] for i in random.permutation(len(groups))]


def by_length(rows: Sequence[EncodedRow], tokens: int) -> Iterator[list[EncodedRow]]:
    """Groups of about `tokens` tokens, with little padding."""
    group: list[EncodedRow] = []
    for row in sorted(rows, key=lambda row: row.length):
        if group and (len(group) + 1) * row.length > tokens:
            yield group
            group = []
        group.append(row)
    if group:
        yield group


def make_batch(layout: MarkerLayout, rows: Sequence[EncodedRow]) -> TrainingBatch:
    batch = TrainingBatch([], [], [])
    for row in rows:
        places: list[list[tuple[int, int]]] = [[] for _ in row.targets]
        for each in layout.passes(row.state, [target.marked for target in row.targets]):
            if any(row.targets[part.question].probabilities is not None for part in each.parts):
                for part in each.parts:
                    places[part.question] += [(len(batch.passes), mark) for mark in part.marks]
                batch.passes.append(each)
        for target, found in zip(row.targets, places, strict=True):
            if target.probabilities is not None:
                batch.targets.append(target)
                batch.places.append(found)
    return batch
