"""Finds columns by name, and makes a row's state from them."""

import json
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import islice
from typing import Any

from sayso.messages import show, show_all, with_setting
from sayso.tables.cells import cell_json, cell_text, unguarded
from sayso.tables.table import OWN_COLUMNS, Row, Table, TableError
from sayso.tables.text_column import guess_text_column

_SAMPLE_ROWS = 200
_SURROGATE = re.compile("[\ud800-\udfff]")
_SEPARATORS = r"[\s_./-]+"


def folded(name: str) -> str:
    """A name without the differences that a person would not notice."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).strip("\ufeff\u200b")


def _run_together(name: str) -> str:
    """The same for `Wants refund?`, `wants_refund`, `wantsRefund` and `wants.refund`."""
    marked = re.sub(rf"(?<=\d){_SEPARATORS}(?=\d)", "\0", folded(name).rstrip("?:* "))  # 1.1 is not 11
    return re.sub(_SEPARATORS, "", marked) or name


def match_column(table: Table, name: str) -> int | None:
    """The position of the column with this name, in any case and with any separators between words, or None."""
    for spelling in (str, folded, _run_together):
        wanted = spelling(name)
        matches = [i for i, column in enumerate(table.columns) if spelling(column) == wanted]
        if len(matches) > 1:
            names = show_all([table.columns[i] for i in matches])
            raise TableError(f"{show(name)} could be any of {names} in {table.name}.", "Give one exactly.")
        if matches:
            return matches[0]
    return None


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
    notes: tuple[str, ...] = ()  # which column was guessed; show these to the user

    def state(self, row: Row) -> Any:
        """One column's text, or an object of several. None if there is nothing in them."""
        values = [_normalized(row.cells[position]) for position in self.positions]
        if row.error or not any(values):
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
    return unguarded(text.strip().strip("\0").strip()).strip()


def _integer(text: str) -> int | str:
    return int(text) if len(text) < 600 else text


def state_columns(
    table: Table, names: Sequence[str] = (), *, exclude: Sequence[int] = (), usual: Sequence[str] = ()
) -> StateColumns:
    """The named columns or, with no names, the text's, which is at no position in `exclude`.

    Those that a fit remembers are `usual`. They are the text's if the table has them.
    """
    if isinstance(names, str):
        names = [names]
    if not names and table.of_documents:
        names = ["text"]
    if not names and usual:
        lacking = [name for name in usual if match_column(table, name) in (None, *exclude)]
        if not lacking:
            note = f"Reading the text from the {'columns' if len(usual) > 1 else 'column'} {show_all(usual)}."
            return replace(state_columns(table, usual), notes=(note,) if len(table.columns) > 1 else ())
        if len(lacking) < len(usual):
            raise TableError(
                f"The examples have their text in {show_all(usual)}, and {table.name} lacks {show_all(lacking)}.",
                with_setting("Add that, or name the text's columns with {}.", "column=", "--column"),
            )
    if not names:
        own = [
            i for i, name in enumerate(table.columns) if not name.endswith(OWN_COLUMNS) and i not in exclude
        ]
        # A live stream has no rows to spare for a sample, so there only the names count.
        rows = [] if table.count is None else list(islice(table.rows(), _SAMPLE_ROWS))
        sample = {
            i: [cell_text(_normalized(row.cells[i])) for row in rows] for i in own if i not in table.hidden
        }
        name = table.columns[position := guess_text_column(table, sample)]
        notes = (f"Reading the text from the column {show(name)}.",) if len(table.columns) > 1 else ()
        return StateColumns((name,), (position,), notes)
    positions = tuple(find_column(table, name) for name in names)
    if len(set(positions)) < len(positions):
        raise TableError(f"The columns {show_all(names)} name one column twice.", "Give each once.")
    # Keys are spelled as asked for, so that the case of a file's header cannot change an answer.
    keys = (
        table.columns[position] if name.strip().isdigit() else name.strip()
        for name, position in zip(names, positions, strict=True)
    )
    return StateColumns(tuple(keys), positions)
