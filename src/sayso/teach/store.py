"""The table of labels. A change is on disk before it is in memory, and the file is always whole."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from sayso.decide.familiarity import text_digest
from sayso.decide.states import state_text
from sayso.learn.carrying import offered_tags
from sayso.learn.examples import Example
from sayso.learn.looks import marks_cell
from sayso.learn.sheet import ASIDE, LabelSheet
from sayso.messages import quantity, show
from sayso.schema import Schema
from sayso.storage import sync_folder, writing
from sayso.tables.cells import cell_text, is_blank
from sayso.tables.columns import StateColumns
from sayso.tables.reader import open_table
from sayso.tables.table import LOOK_COLUMN, CsvStyle, Row, Table
from sayso.teach.answers import AnswerCodes
from sayso.teach.draw import Draw, Drawn
from sayso.teach.editing import Edit

Marks = Mapping[str, Mapping[str, float]]
"""By a row's key, as in `learn/looks.py`."""


class LabelStore:
    """Whatever else the file holds is kept, such as a column of notes that was added in a spreadsheet."""

    _sheet: LabelSheet
    _positions: dict[str, int]  # by key, among the sheet's rows

    def __init__(self, path: Path, draw: Draw, schema: Schema) -> None:
        self.path, self._draw, self.codes = path, draw, AnswerCodes(schema)
        self.rows: Mapping[str, Example] = {}
        """By key, in the order of labelling. It is replaced at each change, so any thread may read it."""
        self._stamp = file_stamp(path)
        self._take(self._read(Edit(schema)) if self._stamp else self._empty())

    def refresh(self) -> None:
        """Takes up what another program has saved to the file. One that was deleted is written again."""
        if (stamp := file_stamp(self.path)) and stamp != self._stamp:
            self._take(self._read(Edit(self.codes.schema)))
            self._stamp = stamp

    def edited(self, edit: Edit) -> "LabelStore":
        """The same labels under a new schema. Nothing is saved until its `write`."""
        self.refresh()
        store = copy(self)
        store.codes = AnswerCodes(edit.schema)
        if self._stamp and self.path.exists():
            _set_aside_removed(self._sheet, sheet := store._read(edit, self._sheet), edit)
        else:
            sheet = store._empty()
        store._take(sheet)
        return store

    def put(
        self, drawn: Drawn | str, cells: dict[str, Any], chosen: bool, redrawn: Iterable[str] = ()
    ) -> None:
        """Saves the labels of a new row, or of the one with this key. The `redrawn` rows become random ones."""
        sheet, key = self._copy(), drawn if isinstance(drawn, str) else drawn.key
        positions = {key: len(sheet.rows)} | self._positions
        if isinstance(drawn, Drawn):
            sheet.add(self._own_cells(drawn), chosen)
        sheet.rows[positions[key]] = replace(sheet.rows[positions[key]], labels=cells)
        for other in (redrawn := list(redrawn)):
            sheet.rows[positions[other]] = replace(sheet.rows[positions[other]], chosen=False)
        self._write(sheet)
        self._sheet, self._positions = sheet, positions
        self.rows = {**self.rows, **{own: self._example(own) for own in (key, *redrawn)}}

    def remove(self, key: str) -> None:
        del (sheet := self._copy()).rows[self._positions[key]]
        self._write(sheet)
        self._take(sheet)

    def write(self) -> None:
        self._write(self._sheet)

    def mark(self, marks: Marks) -> None:
        """Says in the table which rows the standing looks used."""
        self.refresh()
        sheet, changed = self._copy(), False
        for key, position in self._positions.items():
            row, cell = sheet.rows[position], marks_cell(marks.get(key, {}))
            if row.cells.get(LOOK_COLUMN) != cell:
                sheet.rows[position], changed = replace(row, cells=row.cells | {LOOK_COLUMN: cell}), True
        if changed:
            self._write(sheet)
            self._sheet = sheet

    def state(self, key: str) -> object:
        cells = tuple(map(self._sheet.rows[self._positions[key]].cells.get, self._sheet.table.columns))
        return self._sheet.state.state(Row(0, cells))

    @property
    def notes(self) -> list[str]:
        """On the labels that the schema has no option for."""
        counts = {
            name: sum(
                name not in row.labels and not is_blank(row.cells.get(name + ASIDE))
                for row in self._sheet.rows
            )
            for name in self.codes.schema
        }
        return [
            f"Field {show(name)} has no option for {quantity(count, 'label')}, kept in the column {show(name + ASIDE)}."
            for name, count in counts.items()
            if count
        ]

    def _copy(self) -> LabelSheet:
        sheet = copy(self._sheet)
        sheet.rows = list(sheet.rows)
        return sheet

    def _write(self, sheet: LabelSheet) -> None:
        if sheet.rows:
            sheet.write(self.path, overwrite=True, safe=True)
        else:  # a header alone is no table
            with writing(self.path.name):
                self.path.unlink(missing_ok=True)
        self._stamp = file_stamp(self.path)
        sync_folder(self.path.parent)

    def _empty(self) -> LabelSheet:
        draw = self._draw
        columns = (*(draw.table.columns[position] for position in draw.ids), *draw.state.names)
        table = Table(self.path.name, columns, lambda: iter(()), 0, style=CsvStyle(marked=True))
        state = StateColumns(draw.state.names, tuple(range(len(draw.ids), len(columns))))
        return LabelSheet(table, state, self.codes.schema)

    def _read(self, edit: Edit, earlier: LabelSheet | None = None) -> LabelSheet:
        table = open_table(self.path)
        offered = {edit.fields.get(name, name): cells for name, cells in offered_tags(table).items()}
        offered |= (
            {name: list(map(cell_text, f.column.options)) for name, f in earlier.fields.items()}
            if earlier
            else {}
        )
        return LabelSheet.read(
            table, self._draw.state.names, edit.schema, "", edit.fields, offered, edit.options
        )

    def _take(self, sheet: LabelSheet) -> None:
        sheet.table = replace(sheet.table, path=None, files=self._draw.table.inputs)
        sheet.marked = True
        sheet.add_column(LOOK_COLUMN)
        sheet.check(self.path, overwrite=True, safe=True)
        self._sheet, self._positions = sheet, {}
        for position, row in enumerate(sheet.rows):
            if row.text:  # a spreadsheet may have made 007 into 7, and a row may be an edited copy of another
                own = row.key and row.key.hex() not in self._positions
                self._positions[(row.key if row.key and own else text_digest(row.text)).hex()] = position
        self.rows = {key: self._example(key) for key in self._positions}

    def _example(self, key: str) -> Example:
        row = self._sheet.rows[self._positions[key]]
        assert row.text is not None
        drawn, codes = self._draw.get(key), self.codes
        where = self._draw.place(drawn) if drawn else f"k{key}"
        return Example(where, row.text, codes.gold(row.labels), codes.schema, row.chosen)

    def _own_cells(self, drawn: Drawn) -> dict[str, Any]:
        """The text as the model reads it, which a CSV file then holds whatever the input's format."""
        draw, sheet = self._draw, self._sheet
        state: Any = draw.own_state(drawn)
        texts = map(cell_text, state.values()) if len(draw.state.names) > 1 else [state_text(state)]
        ids = zip((draw.table.columns[position] for position in draw.ids), drawn.row.cells, strict=False)
        columns = (sheet.table.columns[position] for position in sheet.state.positions)
        return {**dict(ids), **dict(zip(columns, texts, strict=True)), LOOK_COLUMN: marks_cell({})}


def _set_aside_removed(old: LabelSheet, new: LabelSheet, edit: Edit) -> None:
    """A removed option's label would still be read, where another has taken its name or its number."""
    for before, row in zip(old.rows, new.rows, strict=True):
        for was, cell in before.labels.items():
            name, label = edit.fields.get(was, was), cell_text(cell)
            gone = edit.options.get(name, {}).get(label) == "" and (
                was in edit.fields or was not in edit.fields.values()
            )
            if gone and name in row.labels and not new.fields[name].column.several:
                del row.labels[name]
                new.add_column(name + ASIDE)
                row.cells[name + ASIDE] = f"{label} (removed)"


def file_stamp(path: Path) -> list[int] | None:
    """It changes when the file does. None if there is none."""
    with suppress(FileNotFoundError):
        return [(status := path.stat()).st_size, status.st_mtime_ns]
    return None
