"""Carries a table's labels over to a schema that may have changed. A label that no longer fits is set aside."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from sayso.decide.frames import is_missing
from sayso.label.sample import blank_column
from sayso.learn.labels import (
    UNLABELLED,
    CellText,
    LabelReader,
    UnknownLabelError,
    read_options,
    split_unlabelled,
)
from sayso.schema import Choice, Option, Question, Tags, Value, YesNo
from sayso.tables.cells import cell_text, unguarded
from sayso.tables.columns import folded


class LabelCells:
    """Reads one field's labels however they were typed, and spells them as its column does.

    `renames` maps an earlier option to the one that it is now. An option of a `Tags` that maps to "" is dropped.
    """

    def __init__(self, name: str, question: Question | str, renames: Mapping[str, str] | None = None) -> None:
        self.question, self.column = question, blank_column(name, question)
        self.renamed: set[str] = set()
        """Those of `renames` that a label has used."""
        if isinstance(question, str):
            return
        options = question.options[::-1] if isinstance(question, YesNo) else question.options
        self._cells = dict(zip(options, self.column.options, strict=False))
        self._reader = LabelReader(question)
        self._renames: dict[Option, Option | None] = {}
        for old, new in (renames or {}).items():
            if (option := self._reader.find(new)) or (isinstance(question, Tags) and not new):
                self._renames[Option(old)] = option
        kept = [o for o in options if folded(cell_text(o.shown)) not in map(folded, renames or ())]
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
        text = CellText("" if is_missing(cell) else unguarded(cell_text(cell)))
        if isinstance(self.question, str) or not text.strip():
            return str(text) if text.strip() else None
        if not isinstance(self.question, Tags):
            option = self._now(old) if (old := self._old.find(text)) else self._reader.read(text)
            if option is None:
                raise UnknownLabelError("is a guess")
            return self._cells[option]
        label, unlabelled = split_unlabelled(text, self._either_reader)
        named = set(map(self._now, read_options(label, self._either.options, self._either_reader)))
        unknown = {*new, *map(self._now, unlabelled)} - named
        return self._listed([o for o in self._cells if o in named], [o for o in self._cells if o in unknown])

    def new_options(self, earlier: Collection[str]) -> list[Option]:
        """The options that are none of those with these cells, under any name."""
        old = {self._renames.get(found, found) for found in map(self._either_reader.find, earlier) if found}
        return [option for option in self._cells if option not in old]

    def _now(self, option: Option) -> Option | None:
        if option in self._renames:
            self.renamed.add(str(option.value))
        return self._renames.get(option, option)

    def _listed(self, options: list[Option], unknown: list[Option]) -> str:
        marked = [self._cells[option] + UNLABELLED for option in unknown]
        for listed in (", ".join(map(self._cells.get, options)), json.dumps([o.value for o in options])):  # type: ignore[arg-type]
            text = ", ".join([listed if options else self.column.options[-1], *marked])
            label, unlabelled = split_unlabelled(text, self._reader)
            if unlabelled == unknown and read_options(label, list(self._cells), self._reader) == options:
                return text
        raise UnknownLabelError("cannot be spelled")
