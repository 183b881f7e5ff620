"""Rows as the network sees them: tokens and target odds, shuffled and sorted into batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Scores
from sayso.decide.marker_layout import Marked, MarkerLayout, Pass

_MOST_OPTIONS = 24  # shown at a time in training: the likeliest, and a sample of the rest
_SOME_QUESTIONS = 0.25  # the share of rows that get only some of their questions, as a later caller may ask
_WINDOW = 400  # rows that are sorted by length together


@dataclass(frozen=True, eq=False)
class Target:
    marked: Marked
    odds: Scores | None  # [options]; None for a question that is read but has no label
    ordered: bool
    type: str


@dataclass(frozen=True, eq=False)
class Lesson:
    """One state, and the questions that are asked of it."""

    state: Sequence[int]
    targets: Sequence[Target]

    @property
    def length(self) -> int:
        return len(self.state) + sum(target.marked.length for target in self.targets)


@dataclass(frozen=True, eq=False)
class Batch:
    passes: list[Pass]
    places: list[list[tuple[int, int]]]  # per target and option: the pass, and the marker's position in it
    targets: list[Target]  # those that have odds


def shuffled(lesson: Lesson, random: np.random.Generator) -> Lesson:
    """In a new order, so that the model learns what an option says and not where it stands."""
    targets = [lesson.targets[i] for i in random.permutation(len(lesson.targets))]
    if random.random() < _SOME_QUESTIONS:
        first = next(i for i, target in enumerate(targets) if target.odds is not None)
        targets = targets[: random.integers(first + 1, len(targets) + 1)]
    return Lesson(lesson.state, [_shuffled(target, random) for target in targets])


def _shuffled(target: Target, random: np.random.Generator) -> Target:
    order = random.permutation(len(target.marked.options))
    if len(order) > _MOST_OPTIONS:
        if target.odds is not None:
            likeliest = np.argsort(-target.odds[order], kind="stable")[:4]
            order = np.concatenate([order[likeliest], np.delete(order, likeliest)])
        order = random.permutation(order[:_MOST_OPTIONS])
    if target.ordered:
        order.sort()
    marked = Marked(target.marked.question, tuple(target.marked.options[i] for i in order))
    odds = None if target.odds is None else target.odds[order] / target.odds[order].sum()
    return Target(marked, odds, target.ordered, target.type)


def epoch(lessons: Sequence[Lesson], tokens: int, seed: int, number: int) -> list[list[Lesson]]:
    """Every lesson once. It depends on its arguments alone, so a resumed run gets the same."""
    random = np.random.default_rng([seed, number])
    drawn = [shuffled(lessons[i], random) for i in random.permutation(len(lessons))]
    windows = (drawn[start : start + _WINDOW] for start in range(0, len(drawn), _WINDOW))
    groups = [group for window in windows for group in by_length(window, tokens)]
    return [groups[i] for i in random.permutation(len(groups))]


def by_length(lessons: Sequence[Lesson], tokens: int) -> Iterator[list[Lesson]]:
    """Groups of about `tokens` tokens, with little padding."""
    group: list[Lesson] = []
    for lesson in sorted(lessons, key=lambda lesson: lesson.length):
        if group and (len(group) + 1) * lesson.length > tokens:
            yield group
            group = []
        group.append(lesson)
    if group:
        yield group


def make_batch(layout: MarkerLayout, lessons: Sequence[Lesson]) -> Batch:
    batch = Batch([], [], [])
    for lesson in lessons:
        places: list[list[tuple[int, int]]] = [[] for _ in lesson.targets]
        for each in layout.passes(lesson.state, [target.marked for target in lesson.targets]):
            if any(lesson.targets[part.question].odds is not None for part in each.parts):
                for part in each.parts:
                    places[part.question] += [(len(batch.passes), mark) for mark in part.marks]
                batch.passes.append(each)
        for target, found in zip(lesson.targets, places, strict=True):
            if target.odds is not None:
                batch.targets.append(target)
                batch.places.append(found)
    return batch
