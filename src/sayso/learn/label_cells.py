"""A field's labels as a table's cells, carried over if the schema has changed. One that no longer fits is set aside."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from sayso.label.sample import blank_column
from sayso.learn.label_lists import parsed
from sayso.learn.labels import (
    UNLABELLED,
    CellText,
    LabelReader,
    UnknownLabelError,
    read_options,
    split_unlabelled,
)
from sayso.schema import Choice, Option, Question, Tags, Value, YesNo
from sayso.tables.cells import cell_text
from sayso.tables.columns import folded, match_column
from sayso.tables.table import TAGS_COLUMN, Table


class LabelCells:
    """Reads one field's labels however they were typed, and spells them as its column does.

    `renames` maps an earlier option to the one that it is now. An option of a `Tags` that maps to "" is dropped.
    """

    def __init__(self, name: str, question: Question | str, renames: Mapping[str, str] | None = None) -> None:
        self.question, self.column = question, blank_column(name, question)
        self._renames: dict[Option, Option | None] = {}
        if isinstance(question, str):
            return
        options = question.options[::-1] if isinstance(question, YesNo) else question.options
        self._cells = dict(zip(options, self.column.options, strict=False))
        self._reader = LabelReader(question)
        for old, new in (renames or {}).items():
            if (option := _find(self._reader, new)) or (isinstance(question, Tags) and not new):
                self._renames[Option(old)] = option
        gone = {folded(str(option.value)) for option in self._renames}
        kept = [option for option in options if folded(cell_text(option.shown)) not in gone]
        self._old = LabelReader(Choice("", list(self._renames)))
        self._either = Choice("", [*kept, *self._renames] if self._renames else options)
        self._either_reader = LabelReader(self._either)

    def cell(self, value: Value | list[Value]) -> Any:
        """The cell of an answer's value."""
        if isinstance(self.question, str):
            return cell_text(value)
        values = value if isinstance(value, list) else [value]
        options = [option for option in self._cells if option.value in values]
        return self._listed(options, []) if isinstance(self.question, Tags) else self._cells[options[0]]

    def carried(self, cell: Any, new: Collection[Option] = ()) -> Any:
        """The cell in today's spelling, or None if it is blank. Raises `UnknownLabelError` if it does not fit.

        It says nothing about the `new` options of a `Tags`, so they are marked as not labelled.
        """
        text = CellText.of(cell)
        if isinstance(self.question, str) or not text.strip():
            return str(text) if text.strip() else None
        if not isinstance(self.question, Tags):
            option = self._now(old) if (old := self._old.find(text)) else self._reader.read(text)
            if option is None:
                raise UnknownLabelError("is a guess")
            return self._cells[option]
        named, unlabelled = self._tags(text)
        unknown = {*new, *unlabelled} - named
        return self._listed([o for o in self._cells if o in named], [o for o in self._cells if o in unknown])

    def renamed(self, cells: Iterable[Any]) -> set[str]:
        """The earlier options that are renamed to one of this field's, and that these cells mention."""
        text = folded("\n".join(map(cell_text, cells)))
        return {str(option.value) for option in self._renames if folded(str(option.value)) in text}

    def set_aside(self, cell: Any, new: Collection[Option]) -> Any:
        """A label that does not fit. Should it fit later, it still says nothing about the `new` options."""
        marked = [self._cells[option] + UNLABELLED for option in new if isinstance(self.question, Tags)]
        return ", ".join([cell_text(cell), *marked]) if marked else cell

    def new_options(self, earlier: Collection[str]) -> list[Option]:
        """The options that are none of those with these cells, under any name."""
        old = {
            self._renames.get(found, found) for cell in earlier if (found := _find(self._either_reader, cell))
        }
        return [option for option in self._cells if option not in old]

    def unmentioned(self, cells: Iterable[Any]) -> list[Option]:
        """The options of a `Tags` that none of these cells names, with or without a mark."""
        found: set[Option | None] = set()
        for text in set(map(CellText.of, cells)):
            with suppress(UnknownLabelError):
                found.update(*self._tags(text))
        return [option for option in self._cells if option not in found]

    def _tags(self, text: str) -> tuple[set[Option | None], set[Option | None]]:
        """Those that apply, and those that are not labelled."""
        label, unlabelled = split_unlabelled(text, self._either_reader)
        named = read_options(label, self._either.options, self._either_reader)
        return set(map(self._now, named)), set(map(self._now, unlabelled))

    def _now(self, option: Option) -> Option | None:
        return self._renames.get(option, option)

    def _listed(self, options: list[Option], unknown: list[Option]) -> str:
        marked = [self._cells[option] + UNLABELLED for option in unknown]
        for listed in (", ".join(self._cells[o] for o in options), json.dumps([o.value for o in options])):
            text = ", ".join([listed if options else self.column.options[-1], *marked])
            label, unlabelled = split_unlabelled(text, self._reader)
            if unlabelled == unknown and read_options(label, list(self._cells), self._reader) == options:
                return text
        raise UnknownLabelError("cannot be spelled")


def offered_tags(table: Table) -> dict[str, list[str]]:
    """By column, the options of a `Tags` that `sample` offered for every row, as far as the table says."""
    offered: dict[str, list[str]] = {}
    position = match_column(table, TAGS_COLUMN)
    texts = () if position is None else dict.fromkeys(cell_text(row.cells[position]) for row in table.rows())
    for record in map(parsed, texts):
        for column, options in record.items() if isinstance(record, dict) else ():
            if isinstance(options, list):
                offered[column] = [str(cell) for cell in offered.get(column, options) if cell in options]
    return offered


def _find(reader: LabelReader, text: str) -> Option | None:
    """None too if it could be several."""
    try:
        return reader.find(text)
    except UnknownLabelError:
        return None
