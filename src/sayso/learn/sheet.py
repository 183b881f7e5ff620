"""The table in which people label rows. `fit` reads it as it is, and it grows from one round to the next."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sayso.decide.digests import DIGEST_BYTES, text_digest
from sayso.decide.states import state_text
from sayso.extract.form import Form, read_form
from sayso.extract.logic import TRUE
from sayso.label.sample import blanks_of
from sayso.learn.example_reader import is_chosen
from sayso.learn.examples import at_row
from sayso.learn.label_cells import LabelCells
from sayso.learn.labels import SHOWN, UNLABELLED, UnknownLabelError
from sayso.messages import quantity, show, show_all
from sayso.schema import Schema, Tags
from sayso.tables.cells import cell_text, is_blank
from sayso.tables.columns import StateColumns, match_column, state_columns
from sayso.tables.table import (
    CHOSEN,
    DRAWN_COLUMN,
    KEY_COLUMN,
    RANDOM,
    TAGS_COLUMN,
    Column,
    Row,
    Table,
    TableError,
)
from sayso.tables.writer import Destination, check_output, write_table

ASIDE = "_was"  # ends the name of a column of labels that no longer fit
_KEY = re.compile(f"k((?:[0-9a-f]{{2}}){{{DIGEST_BYTES}}})")  # the letter stops a spreadsheet seeing a number


@dataclass
class SheetRow:
    text: str | None
    cells: dict[str, Any]  # by column, but for the labels
    labels: dict[str, Any]  # the cells that are filled in, by field
    chosen: bool = False  # and not drawn at random, so that it may test no promise
    hidden: bool = False
    key: bytes | None = None  # the digest of its text as it was drawn


class LabelSheet:
    """Rows with a column of labels for each field. `table` gives the other columns, and the style of the file."""

    def __init__(self, table: Table, state: StateColumns, schema: Schema | Form, prefix: str = "") -> None:
        self.table, self.state = replace(table, rows=lambda: iter(()), count=0, arrow_schema=None), state
        self.fields = {name: LabelCells(prefix + name, asked) for name, asked in blanks_of(schema).items()}
        self.rows: list[SheetRow] = []
        self.marked = False
        """Whether it says how each row was drawn, even if none was chosen."""
        self.notes: list[str] = []

    @classmethod
    def read(
        cls,
        table: Table,
        text_columns: Sequence[str],
        schema: Schema | Form,
        prefix: str = "",
        renames: Mapping[str, str] | None = None,
        earlier_options: Mapping[str, Sequence[str]] | None = None,
        option_renames: Mapping[str, Mapping[str, str]] | None = None,
    ) -> "LabelSheet":
        """A table that was labelled, perhaps for another schema. Every cell is kept.

        `renames` gives the new name of a field or an option. `earlier_options` has the cells that each column
        offered, as far as is known. With `option_renames`, which are by field, `renames` is for fields alone.
        """
        table, renames, blanks = _without_gold(table, schema), renames or {}, blanks_of(schema)
        moved = {old: new for old, new in renames.items() if new in blanks}
        sources = {name: _label_column(table, name, prefix, moved) for name in blanks}
        drawn, keys, tags = (match_column(table, name) for name in (DRAWN_COLUMN, KEY_COLUMN, TAGS_COLUMN))
        taken = [position for position in (*sources.values(), drawn, keys, tags) if position is not None]
        own = table.select([i for i in range(len(table.columns)) if i not in taken])
        named = len(text_columns) > 1 or match_column(own, text_columns[0]) is not None
        sheet = cls(own, state_columns(own, text_columns if named else ()), schema, prefix)
        options = dict.fromkeys(blanks, renames) if option_renames is None else option_renames
        sheet.fields = {name: LabelCells(prefix + name, q, options.get(name)) for name, q in blanks.items()}
        sheet.marked, sheet.notes = drawn is not None, list(sheet.state.notes)
        whole = list(table.rows())
        for row, rest in zip(whole, own.rows(), strict=True):
            with at_row(f"{table.unit} {row.number} of {table.name}"):
                chosen = drawn is not None and is_chosen(row.cells[drawn])
            added = sheet.add(dict(zip(own.columns, rest.cells, strict=True)), chosen)
            added.hidden = row.hidden
            if keys is not None and (key := _KEY.fullmatch(cell_text(row.cells[keys]).strip())):
                added.key = bytes.fromhex(key[1])
        used = {old for old, new in renames.items() if sources.get(new) is not None}
        for name, position in sources.items():
            if position is not None:
                offered = (earlier_options or {}).get(table.columns[position])
                labels = [row.cells[position] for row in whole]
                aside = [row.cells.get(prefix + name + ASIDE) for row in sheet.rows]
                used |= sheet.fields[name].renamed([*labels, *aside, *(offered or ())])
                sheet._carry(name, labels, offered)
        if unused := [f"{old}={new}" for old, new in renames.items() if old not in used]:
            raise TableError(
                f"The renaming {show(unused[0])} fits nothing in {table.name}.",
                "Give OLD=NEW, where OLD is a column or a label there, and NEW a field or an option of the schema.",
            )
        if new := [name for name, position in sources.items() if position is None]:
            sheet.notes.append(f"{table.name} has no labels for {show_all(new)}. Fill those in from the top.")
        return sheet

    def add(self, cells: Mapping[str, Any], chosen: bool = False) -> SheetRow:
        """Append a row that has no labels yet."""
        state = self.state.state(Row(0, tuple(map(cells.get, self.table.columns))))
        text = None if state is None else state_text(state)
        self.rows.append(SheetRow(text, dict(cells), {}, chosen, key=text_digest(text) if text else None))
        return self.rows[-1]

    def add_column(self, name: str) -> None:
        table = self.table
        if name not in table.columns:
            headings = (*(table.headings or table.columns), name)
            self.table = replace(table, columns=(*table.columns, name), headings=headings)

    def check(self, output: Destination, *, overwrite: bool = False, safe: bool = False) -> None:
        """Raise now what `write` would."""
        check_output(output, self.own_table(), self._added(), overwrite=overwrite, safe=safe)

    def write(self, output: Destination, *, overwrite: bool = False, safe: bool = False) -> None:
        table, added = self.own_table(), self._added()
        tags, marks = json.dumps(self._tags(), ensure_ascii=False), added[len(self.fields) :]

        def cells(row: SheetRow) -> list[Any]:
            drawn, key = CHOSEN if row.chosen else RANDOM, row.key and f"k{row.key.hex()}"
            own = {DRAWN_COLUMN: drawn, KEY_COLUMN: key, TAGS_COLUMN: tags}
            return [*map(row.labels.get, self.fields), *(own[column.name] for column in marks)]

        rows = zip(table.rows(), map(cells, self.rows), strict=True)
        write_table(output, table, added, rows, overwrite=overwrite, safe=safe)

    def own_table(self) -> Table:
        rows = [
            Row(number, tuple(map(row.cells.get, self.table.columns)), hidden=row.hidden)
            for number, row in enumerate(self.rows, 2)
        ]
        return replace(self.table, rows=partial(iter, rows), count=len(rows))

    def _added(self) -> list[Column]:
        marked = self.marked or any(row.chosen for row in self.rows)
        wanted = {DRAWN_COLUMN: marked, KEY_COLUMN: True, TAGS_COLUMN: bool(self._tags())}
        marks = [Column(name) for name in wanted if wanted[name]]
        return [*(cells.column for cells in self.fields.values()), *marks]

    def _tags(self) -> dict[str, Sequence[str]]:
        """By column, the options of each `Tags`. The last of a column's stands for none."""
        columns = (cells.column for cells in self.fields.values())
        return {column.name: column.options[:-1] for column in columns if column.several}

    def _carry(self, name: str, labels: Sequence[Any], offered: Sequence[str] | None) -> None:
        field, unfit = self.fields[name], dict[str, int]()
        new = field.new_options(offered) if offered and not isinstance(field.question, str) else []
        if unsure := not offered and isinstance(field.question, Tags):
            new = field.unmentioned(labels)
        aside = field.column.name + ASIDE
        for row, label in zip(self.rows, labels, strict=True):
            earlier = row.cells.get(aside)  # a renaming may since have made it fit
            try:
                cell = field.carried(earlier if is_blank(label) else label, new)
            except UnknownLabelError:
                if not is_blank(label):
                    self.add_column(aside)
                    kept = field.set_aside(label, new)
                    row.cells[aside] = (
                        kept if is_blank(earlier) else f"{cell_text(earlier)}; {cell_text(kept)}"
                    )
                    unfit[cell_text(label)] = unfit.get(cell_text(label), 0) + 1
            else:
                if cell is not None:
                    row.labels[name] = cell
                    row.cells[aside] = None if is_blank(label) else earlier
        if unfit:
            self.notes.append(
                f"Field {show(name)}: moved {quantity(sum(unfit.values()), 'label')} that the schema lacks "
                f"({show_all(list(unfit), SHOWN)}) to the column {show(aside)}. Label those rows again, or run "
                "this with -n 0 --rename OLD=NEW."
            )
        if new and any(name in row.labels for row in self.rows):
            check = "Check whether earlier rows should have it."
            if isinstance(field.question, Tags):
                check = f"Earlier rows have it with a {UNLABELLED}, as not labelled: delete the mark, or the option."
            gained = "may have gained" if unsure else "has gained"
            self.notes.append(
                f"Field {show(name)} {gained} {show_all([o.shown for o in new], SHOWN)}. {check}"
            )


def _label_column(table: Table, name: str, prefix: str, renames: Mapping[str, str]) -> int | None:
    olds = (match_column(table, old) for old, new in renames.items() if new == name)
    found = next((position for position in olds if position is not None), None)
    return match_column(table, prefix + name) if found is None and name not in renames else found


def _without_gold(table: Table, schema: Schema | Form) -> Table:
    """Rows of {"state": ..., "gold": {field: label}} get a column for each field."""
    if "gold" not in table.columns:
        return table
    position = table.columns.index("gold")
    golds = [row.cells[position] for row in table.rows()]
    if not all(isinstance(gold, dict | None) for gold in golds) or not any(golds):
        return table
    own = table.select([i for i in range(len(table.columns)) if i != position])
    names = tuple(dict.fromkeys(name for gold in golds for name in gold or ()))
    # A blank cell is no label, so a null that is one has to be spelled.
    named = read_form(schema).named.items()
    nullable = {name for name, fields in named if any(f.presence or f.reached is not TRUE for f in fields)}
    for name, asked in blanks_of(schema).items():
        if not isinstance(asked, str | Tags) and any(option.value is None for option in asked.options):
            nullable.add(name)
    golds = [
        {
            name: "null" if label is None and name in nullable else label
            for name, label in (gold or {}).items()
        }
        for gold in golds
    ]
    rows = [
        Row(row.number, (*row.cells, *map(gold.get, names)))
        for row, gold in zip(own.rows(), golds, strict=True)
    ]
    return replace(own, columns=own.columns + names, headings=own.headings + names, rows=partial(iter, rows))
