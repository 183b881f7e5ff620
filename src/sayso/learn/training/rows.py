"""The rows to train on: those that a teacher will label, and those that are held out."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sayso.decide.states import state_text
from sayso.errors import SaysoError
from sayso.learn.examples import Example, Examples, located, read_examples
from sayso.learn.fitting import shuffle_key
from sayso.messages import show
from sayso.schema import Schema, read_schema

_LEAST_STATES = 10
_USUAL_CHECKED, _MOST_CHECKED = 30, 400  # states


@dataclass(frozen=True)
class Split:
    """Indexes of rows. Copies of a state are never parted."""

    trained: list[int]
    checked: list[int]  # choose when to stop, and set the temperatures
    tested: list[int]  # do nothing but test an error promise


def read_unlabelled(rows: Iterable[tuple[str, Any]], schema: Schema | None) -> Examples:
    """As `read_examples`, but a row needs no label."""
    found: dict[str, Example] = {}
    labelled, empty = [], []
    for where, row in rows:
        try:
            if not isinstance(row, Mapping) or "state" not in row:
                raise SaysoError(f'{show(row)} has no "state". A row is {{"state": ...}}.')
            own = schema if row.get("questions") is None else read_schema(row["questions"], files=False)
            if own is None:
                raise SaysoError(
                    "there is no schema.", 'Give one (--schema), or give each row its own "questions".'
                )
            text = state_text(row["state"])
        except SaysoError as error:
            raise located(error, where) from None
        if row["state"] is None or not text.strip():
            empty.append(where)
            continue
        found[where] = Example(where, text, own, {})
        gold = row.get("gold")
        labels = gold.values() if isinstance(gold, Mapping) else [gold]
        if any(label is not None and str(label).strip() for label in labels):
            labelled.append((where, row))
    notes = [f"Rows skipped for having no text: {len(empty):,}, the first at {empty[0]}."] if empty else []
    if labelled:
        examples = read_examples(labelled, schema)
        found |= {example.where: example for example in examples.rows}
        notes += [note for note in examples.notes if not note.startswith("Skipped for having no label")]
    return Examples(list(found.values()), notes)


def split_rows(rows: Sequence[Example], max_error: float | None) -> Split:
    """Rows that people labelled are the ones held out, unless a teacher labels nearly all."""
    keys = [shuffle_key(row.text) for row in rows]
    if (states := len(set(keys))) < _LEAST_STATES:
        raise SaysoError(
            f"There are {states} distinct states, and training takes at least {_LEAST_STATES}; it does well from "
            "about a thousand.",
            "Add rows, or use sayso fit, which learns from a few.",
        )
    pool = sorted({key for key, row in zip(keys, rows, strict=True) if row.gold})
    if len(pool) < min(states, _USUAL_CHECKED):
        if max_error is not None:
            raise SaysoError(
                "An error promise is tested on true labels, not on a teacher's, and these rows have "
                f"{len(pool)}.",
                "Add a few hundred labelled rows, or leave out max_error.",
            )
        pool = sorted(set(keys))
    tests = 0 if max_error is None else min(math.ceil(15 / max_error), len(pool) // 3)
    checks = min(max(states // 10, min(states // 5, _USUAL_CHECKED)), _MOST_CHECKED, len(pool) // 3)
    tested, checked = set(pool[:tests]), set(pool[tests : tests + checks])
    split = Split([], [], [])
    for index, key in enumerate(keys):
        (split.tested if key in tested else split.checked if key in checked else split.trained).append(index)
    return split
