"""Results as tables: shown in a notebook, or converted to a data frame."""

import html
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

from sayso.errors import SaysoError

_SHOWN_ROWS, _SHOWN_CHARACTERS = 100, 200


class Grid(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    notes: Sequence[str] = ()  # shown below it


class Convertible(ABC):
    """A result that converts to a data frame."""

    @abstractmethod
    def _grid(self) -> Grid: ...

    def to_pandas(self) -> Any:
        pandas = _library("pandas")
        columns, rows, _ = self._grid()
        return pandas.DataFrame(list(rows), columns=list(columns))

    def to_polars(self) -> Any:
        """A column of mixed types becomes text, and a name that repeats gets a number."""
        polars = _library("polars")
        columns, rows, _ = self._grid()
        named: dict[str, Sequence[Any]] = {}
        for position, name in enumerate(columns):
            while name in named:
                name += f"_{position + 1}"
            named[name] = _one_type([row[position] for row in rows])
        return polars.DataFrame(named, strict=False)


class Tabular(Convertible):
    """A result that also shows as a table in a notebook."""

    def _repr_html_(self) -> str:
        columns, rows, notes = self._grid()
        more = [f"The first {_SHOWN_ROWS} of {len(rows):,} rows."] if len(rows) > _SHOWN_ROWS else []
        head = "".join(f"<th>{_shown(name)}</th>" for name in columns)
        body = "".join(
            f"<tr>{''.join(f'<td>{_shown(c)}</td>' for c in row)}</tr>" for row in rows[:_SHOWN_ROWS]
        )
        below = "".join(f"<p>{html.escape(note)}</p>" for note in (*more, *notes))
        # Without these classes, a notebook would typeset the text between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table><thead><tr>{head}</tr></thead>'
            f"<tbody>{body}</tbody></table>{below}</div>"
        )


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise SaysoError(f"to_{name} needs {name}.", f"Install it: pip install {name}") from None


def _one_type(cells: list[Any]) -> list[Any]:
    def kinds(values: Sequence[Any]) -> set[type]:
        return {float if type(value) is int else type(value) for value in values if value is not None}

    items = [item for cell in cells if isinstance(cell, list) for item in cell]
    if len(kinds(cells)) <= 1 and len(kinds(items)) <= 1:
        return cells
    return [None if cell is None else _text(cell) for cell in cells]


def _text(cell: Any) -> str:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, bool | list | dict) else str(cell)


def _shown(cell: Any) -> str:
    # Only a share is rounded: an amount keeps its digits.
    text = "" if cell is None else f"{cell:.3g}" if isinstance(cell, float) and abs(cell) < 1 else _text(cell)
    return html.escape(text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 1] + "…")
