"""Drafts a schema from the columns of a table that hold labels."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sayso.messages import show, show_all, with_setting
from sayso.schema import Choice, Question, Schema, YesNo
from sayso.schema.limits import MAX_OPTIONS
from sayso.tables.cells import cell_text
from sayso.tables.columns import find_column, folded, state_columns
from sayso.tables.table import OWN_COLUMNS, Table, TableError

# What passes for labels when no column is named.
_MOST_LABELS = 255
_MOST_NUMBERS = 11
_LONGEST_LABEL = 60

_BOOLEANS = ({"true", "false", "yes", "no", "y", "n"}, {"t", "f"}, {"1", "0"})  # spellings that may be mixed
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,14})(\.0+)?")
_DECIMAL_OR_DATE = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?|\d+[-/.:]\d+([-/.:]\d+([ t].*)?)?")

_Labels = dict[str, Counter[str]]  # by folded label: how often it was spelled each way


def draft_schema(
    table: Table, fields: Sequence[str] = (), text: Sequence[str] = ()
) -> tuple[Schema, list[str]]:
    """A field for each column in `fields`, or else each that looks like labels and is not in `text`; and notes."""
    own = {table.columns[position] for position in state_columns(table, text).positions} if text else set()
    named = [table.columns[find_column(table, name)] for name in fields]
    # Hidden columns stay out of a schema, which is shown to others.
    hidden = {table.columns[position] for position in table.hidden}.union(OWN_COLUMNS) - set(named)
    found = _collect(table, named, own | hidden)
    if named:
        return Schema({name: _question(name, _usable(name, found)) for name in named}), []
    likely = {name: labels for name, labels in found.items() if labels and _looks_like_labels(labels)}
    notes = []
    if not text and likely and likely.keys() >= set(table.columns) - hidden:  # one of them has to be the text
        longest = max(likely, key=lambda name: sum(map(len, likely[name])) / len(likely[name]))
        del likely[longest], found[longest]
        notes.append(f"Reading the text from the column {show(longest)}.")
    elif not text:
        with suppress(TableError):  # a draft needs no text
            notes += state_columns(
                table, exclude=[i for i, name in enumerate(table.columns) if name in likely]
            ).notes
    if not likely:
        raise TableError(
            f"No column of {table.name} looks like labels: a few short values that repeat.",
            with_setting(f"Name one of {show_all(table.columns)} with {{}}.", "fields=", "--field"),
        )
    if others := [name for name in table.columns if name in hidden or name in found.keys() - likely.keys()]:
        fix = f"Not taken for labels: {show_all(others)}. To choose the columns, use {{}}."
        notes.append(with_setting(fix, "fields=", "--field"))
    return Schema({name: _question(name, labels) for name, labels in likely.items()}), notes


def _collect(table: Table, named: Sequence[str], skipped: set[str]) -> dict[str, _Labels | None]:
    """Each column's labels, or None where it has too many."""
    most = MAX_OPTIONS if named else _MOST_LABELS
    found: dict[str, _Labels | None] = {}
    for row in table.rows():
        for name, cell in _cells(table.columns, row.cells):
            if name in skipped or (named and name not in named):
                continue
            labels = found.setdefault(name, {})
            if labels is None or (isinstance(cell, float) and math.isnan(cell)):
                continue
            if label := cell_text(cell).strip():
                label = whole[1] if (whole := _INTEGER.fullmatch(label)) else label
                labels.setdefault(folded(label), Counter())[label] += 1
                too_long = not named and len(label) > 4 * _LONGEST_LABEL
                if len(labels) > most or too_long or isinstance(cell, dict | list):
                    found[name] = None
    return found


def _cells(names: Sequence[str], cells: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(names, cells, strict=True):
        if name == "gold" and isinstance(cell, dict):  # labelled rows, as `fit` takes them
            yield from cell.items()
        else:
            yield name, cell


def _usable(name: str, found: Mapping[str, _Labels | None]) -> _Labels:
    if labels := found.get(name, {}):
        return labels
    fault = "is empty" if labels is not None else f"has nested values, or over {MAX_OPTIONS:,} different ones"
    raise TableError(f"The column {show(name)} {fault}.", "Choose one that holds labels.")


def _looks_like_labels(labels: _Labels) -> bool:
    filled = sum(spellings.total() for spellings in labels.values())
    if _is_boolean(labels) and len(labels) >= 2:
        return True
    if not 2 <= len(labels) <= filled * 0.75 or sum(map(len, labels)) > _LONGEST_LABEL * len(labels):
        return False
    if all(map(_INTEGER.fullmatch, labels)):
        return len(labels) <= _MOST_NUMBERS
    numbers = sum(bool(_DECIMAL_OR_DATE.fullmatch(label) or _INTEGER.fullmatch(label)) for label in labels)
    return numbers < len(labels) and (len(labels) <= 20 or len(labels) * 2 <= filled)


def _is_boolean(labels: _Labels) -> bool:
    return any(labels.keys() <= spellings for spellings in _BOOLEANS)


def _question(name: str, labels: _Labels) -> Question:
    words = " ".join(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name).split()).lower().rstrip("?") or name
    if _is_boolean(labels):
        return YesNo(f"Is this true of the text: {words}?")
    instructions = f"What is the {words} of this text?"
    if all(map(_INTEGER.fullmatch, labels)):
        return Choice(instructions, sorted(map(int, labels)), ordered=True)
    return Choice(instructions, [labels[label].most_common(1)[0][0] for label in sorted(labels)])
