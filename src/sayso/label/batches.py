"""Cuts rows into batches of new states, at places that a resumed run finds again."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sayso.tables.table import Row

# A batch is about one forward pass: seconds of work on a small CPU, which is all that a kill can lose.
_TOKENS = 600
_STATES = 64
_ROWS = 1024  # that may wait in memory for a batch to fill


@dataclass(slots=True)
class RowBatch:
    """Consecutive rows, each with its state's key (None if empty), and the states among them that are new."""

    rows: list[tuple[Row, bytes | None]] = field(default_factory=list)
    states: dict[bytes, Any] = field(default_factory=dict)


def state_key(state: Any) -> bytes:
    return hashlib.sha256(json.dumps(state).encode()).digest()[:16]


def cut_batches(
    rows: Iterable[Row],
    state_of: Callable[[Row], Any],
    known: Callable[[bytes], bool],
    fields: int,
    idle: Callable[[], bool] = lambda: False,
) -> Iterator[RowBatch]:
    """A batch's states must be `known` before the next batch is drawn. `idle` sends one off unfilled.

    Packing moves the last digits of a probability, so a batch must be the same in every run. It begins at a
    new state and its end depends only on the rows from there on, so it does not matter which others were saved.
    """
    batch, tokens = RowBatch(), 0
    for row in rows:
        state = state_of(row)
        key = None if state is None else state_key(state)
        batch.rows.append((row, key))
        if key is not None and key not in batch.states and not known(key):
            batch.states[key] = state
            tokens += _rough_tokens(state, fields)
        full = tokens >= _TOKENS or len(batch.states) >= _STATES or len(batch.rows) >= _ROWS
        if full or not batch.states or idle():
            yield batch
            batch, tokens = RowBatch(), 0
    if batch.rows:
        yield batch


def _rough_tokens(state: Any, fields: int) -> int:
    """An estimate from bytes, because the process that feeds a cluster has no tokenizer."""
    text = state if isinstance(state, str) else json.dumps(state, ensure_ascii=False)
    return len(text.encode(errors="replace")) // 4 + 4 + 6 * fields
