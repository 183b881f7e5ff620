"""The table of labels. A change is on disk before it is in memory, and the file is always whole."""

import filecmp
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from sayso.decide.digests import text_digest
from sayso.learn.examples import Example
from sayso.learn.label_cells import offered_tags
from sayso.learn.looks import marks_cell
from sayso.learn.sheet import ASIDE, LabelSheet, SheetRow
from sayso.messages import quantity, show
from sayso.schema import Schema, Score
from sayso.storage import WriteError, atomic_file, sync_folder, writing
from sayso.tables.cells import cell_text, is_blank
from sayso.tables.columns import StateColumns, match_column
from sayso.tables.reader import open_table
from sayso.tables.table import LOOK_COLUMN, VERSION_COLUMN, CsvStyle, Row, Table
from sayso.teach.answers import AnswerCodes
from sayso.teach.changes import ChangeLog, read_changes, row_change, sheet_version, spelling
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
        self._backup, self._log_file = (
            path.with_name(".labels-copy.csv"),
            path.with_name(".labels-changes.json"),
        )
        self._log, self._stamp, self._mended = read_changes(self._log_file), file_stamp(path), False
        sheet = self._read(path, Edit(schema)) if self._stamp else self._empty()
        if self._stamp and self._backup.exists() and not filecmp.cmp(path, self._backup, shallow=False):
            self._take(self._read(self._backup, Edit(schema)))
            if self._merge_into(sheet, may_delete=True):
                self._stamp = None  # so that `refresh` mends the file
        self._take(sheet)

    def refresh(self) -> None:
        """Takes up what another program has saved to the file, and puts back what that lost."""
        if (stamp := file_stamp(self.path)) and stamp != self._stamp:
            sheet = self._read(self.path, Edit(self.codes.schema))
            lost = self._merge_into(sheet, may_delete=False)  # the file may be only half written
            self._take(sheet)
            if lost:
                self._mended = True
                self.write()
            else:
                self._stamp = stamp

    def edited(self, edit: Edit) -> "LabelStore":
        """The same labels under a new schema. Nothing is saved until its `write`."""
        self.refresh()
        if self._sheet.rows and not self.path.exists():
            self.write()
        store = copy(self)
        store.codes = AnswerCodes(edit.schema)
        if self._sheet.rows:
            _set_aside_removed(self._sheet, sheet := store._read(self.path, edit, self._sheet), edit)
        else:
            sheet = store._empty()
        store._take(sheet)
        changes = (row_change(key, self._labels(key), store._labels(key)) for key in self._positions)
        store._log = self._log.extended((key, replaced) for key, replaced in changes if replaced)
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
        self._write(sheet, self._log.extended([row_change(key, self._labels(key), cells)]))
        self._sheet, self._positions = sheet, positions
        self.rows = {**self.rows, **{own: self._example(own) for own in (key, *redrawn)}}

    def remove(self, key: str) -> None:
        del (sheet := self._copy()).rows[self._positions[key]]
        self._write(sheet, self._log.extended([row_change(key, self._labels(key), {})]))
        self._take(sheet)

    def write(self) -> None:
        self._write(self._sheet, self._log)

    def export(self, path: Path) -> None:
        """A copy with no version, so that its labels win if it is put in the table's place."""
        if self._sheet.rows:
            _versioned(self._sheet, None).write(path, overwrite=True, safe=True)

    def mark(self, marks: Marks) -> None:
        """Says in the table which rows the standing looks used."""
        self.refresh()
        sheet, changed = self._copy(), False
        for key, position in self._positions.items():
            row, cell = sheet.rows[position], marks_cell(marks.get(key, {}))
            if row.cells.get(LOOK_COLUMN) != cell:
                sheet.rows[position], changed = replace(row, cells=row.cells | {LOOK_COLUMN: cell}), True
        if changed:
            self._write(sheet, self._log)
            self._sheet = sheet

    def state(self, key: str) -> object:
        cells = tuple(map(self._sheet.rows[self._positions[key]].cells.get, self._sheet.table.columns))
        return self._sheet.state.state(Row(0, cells))

    @property
    def notes(self) -> list[str]:
        """On the labels that the schema has no option for, and those that were put back."""
        counts = {
            name: sum(
                name not in row.labels and not is_blank(row.cells.get(name + ASIDE))
                for row in self._sheet.rows
            )
            for name in self.codes.schema
        }
        notes = [
            f"Field {show(name)} has no option for {quantity(count, 'label')}, kept in the column {show(name + ASIDE)}."
            for name, count in counts.items()
            if count
        ]
        mended = (
            f"Another program saved {self.path.name} without some of your labels, so they were put back. "
            "Open it again before you edit it. To delete labels there, stop sayso teach first."
        )
        return [mended, *notes] if self._mended else notes

    def _labels(self, key: str) -> dict[str, Any]:
        return self._sheet.rows[self._positions[key]].labels if key in self._positions else {}

    def _merge_into(self, sheet: LabelSheet, *, may_delete: bool) -> bool:
        """Gives a copy that another program saved the changes that are newer than it. Returns whether it lacked any.

        With `may_delete`, a label that the copy once had, and now lacks, stays deleted.
        """
        version, positions = sheet_version(sheet), _row_positions(sheet)
        if version is not None and version > len(self._log.changes):  # of a log that has been deleted
            version = None
        replaced, before = self._log.since(version), [(row.labels, row.chosen) for row in sheet.rows]
        kept = replaced.keys() if may_delete and version is not None else self._positions.keys()
        undone = set()
        for key, position in positions.items():
            row, stale = sheet.rows[position], replaced.get(key, set())
            edits = {name: cell for name, cell in row.labels.items() if (name, spelling(cell)) not in stale}
            if key in self.rows:
                row.labels = self._labels(key) | edits if key in kept else edits
                row.chosen = self.rows[key].chosen
            elif key in replaced and not edits:
                undone.add(position)
        changed = before != [(row.labels, row.chosen) for row in sheet.rows]
        lost = [self._moved(key, sheet) for key in self._positions if key in kept and key not in positions]
        sheet.rows = [row for position, row in enumerate(sheet.rows) if position not in undone] + lost
        return changed or bool(lost or undone)

    def _moved(self, key: str, to: LabelSheet) -> SheetRow:
        """A row for another sheet, which gains any column that it needs. Those of the text may have been renamed."""
        row = self._sheet.rows[self._positions[key]]
        names = dict(zip(self._sheet.state.names, to.state.names, strict=True))
        cells = {names.get(name, name): cell for name, cell in row.cells.items() if not is_blank(cell)}
        for name in cells:
            to.add_column(name)
        return replace(row, cells=cells)

    def _copy(self) -> LabelSheet:
        sheet = copy(self._sheet)
        sheet.rows = list(sheet.rows)
        return sheet

    def _write(self, sheet: LabelSheet, log: ChangeLog) -> None:
        """The log goes first, so that no table has a version that the log lacks."""
        inputs = self._draw.table.inputs
        with atomic_file(self._log_file, inputs=inputs) as draft:
            draft.write_text(log.to_json(), "utf-8")
        if sheet.rows:
            _versioned(sheet, log.version_cell).write(self.path, overwrite=True, safe=True)
        else:  # a header alone is no table
            with writing(self.path.name):
                self.path.unlink(missing_ok=True)
                self._backup.unlink(missing_ok=True)
        self._log, self._stamp = log, file_stamp(self.path)
        if sheet.rows:  # the change is saved by now, so it must not be refused. The next one tries again
            with suppress(WriteError), atomic_file(self._backup, inputs=[self.path]) as draft:
                draft.write_bytes(self.path.read_bytes())
        sync_folder(self.path.parent)

    def _empty(self) -> LabelSheet:
        draw = self._draw
        columns = (*(draw.table.columns[position] for position in draw.ids), *draw.state.names)
        table = Table(self.path.name, columns, lambda: iter(()), 0, style=CsvStyle(marked=True))
        state = StateColumns(draw.state.names, tuple(range(len(draw.ids), len(columns))))
        return LabelSheet(table, state, self.codes.schema)

    def _read(self, path: Path, edit: Edit, earlier: LabelSheet | None = None) -> LabelSheet:
        table = open_table(path)
        offered = {edit.fields.get(name, name): cells for name, cells in offered_tags(table).items()}
        if earlier:
            offered |= {name: list(map(cell_text, f.column.options)) for name, f in earlier.fields.items()}
        sheet = LabelSheet.read(
            table, self._draw.state.names, edit.schema, "", edit.fields, offered, edit.options
        )
        for name, question in edit.schema.items():
            if isinstance(question, Score) and name not in edit.fields.values():
                _set_aside_indexes(table, sheet, name, edit.options.get(name, {}))
        return sheet

    def _take(self, sheet: LabelSheet) -> None:
        sheet.table = replace(sheet.table, path=None, files=self._draw.table.inputs)
        sheet.marked = True
        sheet.add_column(LOOK_COLUMN)
        sheet.add_column(VERSION_COLUMN)
        sheet.check(self.path, overwrite=True, safe=True)
        self._sheet, self._positions = sheet, _row_positions(sheet)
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
        texts = draw.texts(draw.own_state(drawn))
        ids = zip((draw.table.columns[position] for position in draw.ids), drawn.row.cells, strict=False)
        columns = (sheet.table.columns[position] for position in sheet.state.positions)
        return {**dict(ids), **dict(zip(columns, texts, strict=True)), LOOK_COLUMN: marks_cell({})}


def _versioned(sheet: LabelSheet, cell: str | None) -> LabelSheet:
    for row in sheet.rows:
        row.cells[VERSION_COLUMN] = cell
    return sheet


def _row_positions(sheet: LabelSheet) -> dict[str, int]:
    positions: dict[str, int] = {}
    for position, row in enumerate(sheet.rows):
        if row.text:  # a spreadsheet may have made 007 into 7, and a row may be an edited copy of another
            own = row.key and row.key.hex() not in positions
            positions[(row.key if row.key and own else text_digest(row.text)).hex()] = position
    return positions


def _set_aside_indexes(table: Table, sheet: LabelSheet, name: str, renames: Mapping[str, str]) -> None:
    """Levels are written by name here. So a number that names none was an earlier schema's, and is no index."""
    columns = [match_column(table, own) for own in (name, name + ASIDE)]
    for saved, row in zip(table.rows(), sheet.rows, strict=True):
        label, aside = ("" if at is None else spelling(saved.cells[at]).strip() for at in columns)
        read = label or aside
        if read.isdigit() and not renames.get(read) and spelling(row.labels.get(name, read)) != read:
            del row.labels[name]
            sheet.add_column(name + ASIDE)
            row.cells[name + ASIDE] = "; ".join(filter(None, (aside, label)))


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
