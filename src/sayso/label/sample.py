"""Draws rows at random, and makes the columns in which a person labels them."""

import random
from collections.abc import Callable, Hashable, Iterable
from heapq import nsmallest
from typing import Generic, TypeVar

from sayso.extract.fields import Closed, Labels, Record, Union
from sayso.extract.form import Form, read_form
from sayso.label.columns import option_cells
from sayso.schema import Question, Schema, Tags, YesNo
from sayso.tables.cells import cell_text
from sayso.tables.table import Column

NO_OPTIONS = "none"  # the label of a `Tags` where no option applies, since a blank is no label

T = TypeVar("T")


def draw(rows: Iterable[T], size: int, rng: random.Random) -> list[T]:
    """Uniform and in random order, so whoever stops labelling halfway still has a uniform sample."""
    kept: list[T] = []
    for seen, row in enumerate(rows):
        if seen < size:
            kept.append(row)
        elif (slot := rng.randrange(seen + 1)) < size:
            kept[slot] = row
    rng.shuffle(kept)
    return kept


class DistinctDraw(Generic[T]):
    """The first `size` distinct keys of a stream, were it sorted by `rank`. Its memory is bounded.

    With random ranks, this is drawing rows one by one and passing over the repeats.
    """

    def __init__(self, size: int, rank: Callable[[T], float]) -> None:
        self._size, self._rank = size, rank
        self._kept: dict[Hashable, tuple[float, T]] = {}

    def offer(self, key: Hashable, row: T) -> None:
        rank = self._rank(row)
        if key not in self._kept or rank < self._kept[key][0]:
            self._kept[key] = rank, row
        if len(self._kept) > 2 * self._size:
            self._kept = self._first()

    def rows(self) -> list[T]:
        return [row for _, row in self._first().values()]

    def _first(self) -> dict[Hashable, tuple[float, T]]:
        return dict(nsmallest(self._size, self._kept.items(), key=lambda item: item[1][0]))


def blanks_of(schema: Schema | Form) -> dict[str, Question | str]:
    """The fields that take a label. Each has its question if its options are all it can hold, else its words."""
    blanks: dict[str, Question | str] = {}
    for name, (first, *others) in read_form(schema).named.items():
        if isinstance(first, Closed | Labels) and not (others or first.presence):
            blanks[name] = first.question if isinstance(first, Labels) else first.variable.question
        elif not all(isinstance(field, Record | Union) for field in (first, *others)):
            absent = " (Write null if the text does not give it.)" if first.presence else ""
            blanks[name] = first.instructions + absent
    return blanks


def blank_column(name: str, question: Question | str) -> Column:
    """Its options begin with the cell of each of the question's."""
    if isinstance(question, str):
        return Column(name, question=question)
    if isinstance(question, YesNo):  # a spreadsheet would translate TRUE and FALSE
        return Column(name, "text", ("yes", "no"), question.instructions, (question.yes, question.no))
    kind, cells = option_cells(question)
    meanings = [
        ": ".join(text for text in (option.label, option.description) if text and text != cell) or None
        for option, cell in zip(question.options, cells, strict=True)
    ]
    if not isinstance(question, Tags):
        return Column(name, kind, cells, question.instructions, meanings)
    texts = list(map(cell_text, cells))
    none = "[]" if NO_OPTIONS in map(str.casefold, texts) else NO_OPTIONS
    return Column(name, "text", [*texts, none], question.instructions, [*meanings, "No option applies"], True)
