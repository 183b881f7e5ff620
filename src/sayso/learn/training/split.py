"""Splits rows into a training set, a validation set and a test set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sayso.decide.digests import text_digest
from sayso.errors import SaysoError
from sayso.learn.examples import Example
from sayso.learn.promise import MAX_ERROR
from sayso.messages import joined

_MIN_STATES = 10
_USUAL_VALIDATION, _MAX_VALIDATION = 30, 400  # states


@dataclass(frozen=True)
class Split:
    """Indexes of rows. Copies of a state are never separated."""

    train: list[int]
    validation: list[int]  # choose when to stop, and set the temperatures
    test: list[int]  # do nothing but test an error promise


def split_rows(rows: Sequence[Example], max_error: float | None) -> Split:
    """Rows that people labelled are the ones held out, unless a teacher labels nearly all."""
    keys = [text_digest(row.text) for row in rows]
    if (states := len(set(keys))) < _MIN_STATES:
        raise SaysoError(
            f"There are {states} distinct states, and training takes at least {_MIN_STATES}; it does well from "
            "about a thousand.",
            "Add rows, or use sayso fit, which learns from a few.",
        )
    pool = sorted({key for key, row in zip(keys, rows, strict=True) if row.gold})
    if len(pool) < min(states, _USUAL_VALIDATION):
        if max_error is not None:
            raise SaysoError(
                "An error promise is tested on true labels, not on a teacher's, and these rows have "
                f"{len(pool)}.",
                joined("Add a few hundred labelled rows, or leave out ", MAX_ERROR, "."),
            )
        pool = sorted(set(keys))
    tests = 0 if max_error is None else min(math.ceil(15 / max_error), len(pool) // 3)
    checks = min(max(states // 10, min(states // 5, _USUAL_VALIDATION)), _MAX_VALIDATION, len(pool) // 3)
    drawn = {key for key, row in zip(keys, rows, strict=True) if not row.chosen}
    tested = set([key for key in pool if key in drawn][:tests])
    checked = set([key for key in pool if key not in tested][:checks])
    split = Split([], [], [])
    for index, key in enumerate(keys):
        (split.test if key in tested else split.validation if key in checked else split.train).append(index)
    return split
