"""Finds columns by name, and makes a row's state from them."""

import json
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from typing import Any

from sayso.messages import show, show_all, with_setting
from sayso.tables.cells import cell_json, cell_text
from sayso.tables.table import ERROR_COLUMN, Row, Table, TableError

_SURROGATE = re.compile("[\ud800-\udfff]")
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_WORD = re.compile(r"[^\W\d_]{2}")


def folded(name: str) -> str:
    """A name without the differences that a person would not notice."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).strip("\ufeff\u200b")


def match_column(table: Table, name: str) -> int | None:
    """The position of the column with this name, in any case and spacing, or None."""
    if name in table.columns:
        return table.columns.index(name)
    matches = [i for i, column in enumerate(table.columns) if folded(column) == folded(name)]
    if len(matches) > 1:
        names = show_all([table.columns[i] for i in matches])
        raise TableError(f"{show(name)} could be any of {names} in {table.name}.", "Give one exactly.")
    return matches[0] if matches else None


def find_column(table: Table, name: str) -> int:
    """The position of the column with this name, or with this number counted from 1."""
    if (position := match_column(table, name)) is not None:
        return position
    if name.strip() in (numbers := [str(i + 1) for i in range(len(table.columns))]):
        return numbers.index(name.strip())
    by_fold = {folded(column): column for column in table.columns}
    near = [by_fold[key] for key in get_close_matches(folded(name), by_fold, n=1)]
    suggestion = f"Did you mean {show(near[0])}? " if near else ""
    raise TableError(
        f"{table.name} has no column {show(name)}.", f"{suggestion}Choose from {show_all(table.columns)}."
    )


@dataclass(frozen=True)
class StateColumns:
    """The columns that make up a row's state."""

    names: tuple[str, ...]
    positions: tuple[int, ...]

    def state(self, row: Row) -> Any:
        """One column's text, or an object of several. None if there is nothing in them."""
        values = [_normalized(row.cells[position]) for position in self.positions]
        if not any(values):
            return None
        return values[0] if len(values) == 1 else dict(zip(self.names, values, strict=True))


def _normalized(cell: Any) -> Any:
    """The same content gives the same state, whichever program saved it and in whichever format."""
    if isinstance(cell, dict | list | tuple):
        return json.loads(_SURROGATE.sub("\ufffd", cell_json(cell)), parse_int=_integer)
    if isinstance(cell, float) and math.isnan(cell):
        return ""
    text = cell_text(cell).replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii():
        text = unicodedata.normalize("NFC", _SURROGATE.sub("\ufffd", text)).replace("\xa0", " ")
    return text.strip().strip("\0").strip()


def _integer(text: str) -> int | str:
    return int(text) if len(text) < 600 else text


def state_columns(table: Table, names: Sequence[str] = (), *, exclude: Sequence[int] = ()) -> StateColumns:
    """The named columns or, with no names, the only plausible one that is not at a position in `exclude`."""
    if isinstance(names, str):
        names = [names]
    if not names:
        own = [i for i, name in enumerate(table.columns) if not name.endswith(ERROR_COLUMN)]
        position = _infer_text_column(table, [i for i in own if i not in exclude])
        return StateColumns((table.columns[position],), (position,))
    positions = tuple(find_column(table, name) for name in names)
    if len(set(positions)) < len(positions):
        raise TableError(f"The columns {show_all(names)} name one column twice.", "Give each once.")
    # Keys are spelled as asked for, so that the case of a file's header cannot change an answer.
    keys = (
        table.columns[position] if name.strip().isdigit() else name.strip()
        for name, position in zip(names, positions, strict=True)
    )
    return StateColumns(tuple(keys), positions)


def _infer_text_column(table: Table, positions: list[int]) -> int:
    if not positions:
        raise TableError(f"{table.name} has no column left for the state.", "Add one with the text.")
    if len(positions) == 1:
        return positions[0]
    # A live stream has no rows to spare for a sample, so every column stays a candidate.
    sample = [] if table.count is None else list(islice(table.rows(), 200))
    values = {i: [value for row in sample if (value := _normalized(row.cells[i]))] for i in positions}
    words = {i: sum(map(_word_count, found)) / len(found) for i, found in values.items() if found}
    worded = [i for i in words if words[i] >= 0.5]
    # Sentences stand out from names and categories, which are short or repeat.
    candidates = [i for i in worded if words[i] >= 3] or [i for i in worded if words[i] > 1] or worded
    if len(candidates) == 1:
        return candidates[0]
    names = show_all([table.columns[i] for i in candidates or positions])
    raise TableError(
        f"The text in {table.name} could be in any of {names}.",
        with_setting("Pass {} to choose.", "column=", "--column"),
    )


def _word_count(value: Any) -> float:
    text = cell_text(value)[:1000]
    return sum(bool(_WORD.search(word)) for word in text.split()) + len(_UNSPACED_SCRIPT.findall(text)) / 2
