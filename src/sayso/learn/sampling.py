"""Adds rows of a table to a sheet of labels: some drawn at random, and some chosen for what they would teach."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from sayso.decide.digests import text_digest
from sayso.decide.fit import Fit
from sayso.decide.states import state_text
from sayso.extract.form import Form
from sayso.label.sample import DistinctDraw, draw
from sayso.learn.earlier_sheet import earlier_options
from sayso.learn.sheet import LabelSheet, SheetRow
from sayso.learn.summary import FitSummary
from sayso.messages import quantity, show_all, with_setting
from sayso.schema import Schema
from sayso.tables.cells import cell_text, guarded, is_blank
from sayso.tables.columns import StateColumns, find_column, folded, match_column
from sayso.tables.table import Row, Table, TableError

POOL = 1000
"""The least number of rows to choose among."""

_MOST_KNOWN = 1000  # of the texts that have labels already, which the chooser steers away from

Choose = Callable[[Sequence[str], Sequence[str], int], list[int]]
"""From some texts, those that are labelled already and a count, the positions of the texts to label."""


class Candidate(NamedTuple):
    key: bytes
    text: str
    row: Row


def candidates(source: Table, columns: StateColumns, notes: list[str]) -> Iterator[Candidate]:
    """The rows that may be drawn. What is left out is added to `notes`."""
    hidden = 0
    for row in source.rows():
        hidden += row.hidden
        if not row.hidden and (state := columns.state(row)) is not None:  # no other row gets an answer
            text = state_text(state)
            # Its origin can hold a whole batch of rows in memory.
            yield Candidate(text_digest(text), text, Row(row.number, row.cells))
    if hidden:
        notes.append(f"Left out {quantity(hidden, 'hidden row')}. To draw from all rows, unhide them.")


def id_columns(source: Table) -> set[int]:
    """The positions of the columns by which a labeller can find a row again."""
    own_id = "file" if source.of_documents else "id"
    return {i for i, name in enumerate(source.columns) if folded(name) == own_id} - source.hidden


@dataclass
class Added:
    random: int = 0
    chosen: int = 0
    redrawn: int = 0
    """Rows that had been chosen, and that the random draw has now landed on."""
    notes: list[str] = field(default_factory=list)


class Sampler:
    """Fills a sheet from a table. The sheet goes to other people, so it gets only the text, an id, and `keep`."""

    def __init__(
        self,
        source: Table,
        state: StateColumns,
        schema: Schema | Form,
        *,
        keep: Sequence[str] = (),
        prefix: str = "",
        earlier: Table | None = None,
        renames: Mapping[str, str] | None = None,
        fit: Fit | None = None,
    ) -> None:
        """`earlier` is a labelled table to extend. No text that it has, or that `fit` has seen, is added."""
        self._source, self._state, self._fit = source, state, fit
        positions = sorted(
            {*state.positions, *id_columns(source), *(find_column(source, name) for name in keep)}
        )
        self._copied = {source.columns[i]: i for i in positions}  # by the sheet's column
        if earlier is None:
            table = replace(source.select(positions), hidden=frozenset())
            own = replace(state, positions=tuple(map(positions.index, state.positions)))
            self.sheet = LabelSheet(table, own, schema, prefix)
            return
        offered = earlier_options(earlier, fit, prefix)
        self.sheet = sheet = LabelSheet.read(earlier, state.names, schema, prefix, renames, offered)
        texts = {
            sheet.table.columns[i]: at for i, at in zip(sheet.state.positions, state.positions, strict=True)
        }
        others = {self._column(name): at for name, at in self._copied.items() if at not in state.positions}
        self._copied = others | texts
        files = *sheet.table.files, *source.inputs
        sheet.table = replace(sheet.table, files=files, of_documents=source.of_documents)

    def add(
        self, size: int, seed: int, choose: Choose | None = None, chosen: int = 0, pool: int | None = None
    ) -> Added:
        """Add `size` rows, of which `choose` picks `chosen` from a `pool` of so many. The others are random.

        Those are drawn first, and from the whole table. Were they drawn from what choosing has left, they would be
        the easy rows, and would flatter a promise.
        """
        sheet, rng, added = self.sheet, random.Random(seed), Added()
        if not (sheet.rows or choose or self._fit):
            first = draw(candidates(self._source, self._state, added.notes), size, rng)
            self._append([(found, False) for found in first], added)
            return added
        have: dict[bytes, list[SheetRow]] = {}
        for row in sheet.rows:
            for key in filter(None, {row.key, text_digest(row.text) if row.text else None}):
                have.setdefault(key, []).append(row)
        unsure = {key for key, rows in have.items() if all(row.chosen for row in rows)}
        drawn = DistinctDraw[Candidate](size + len(unsure), lambda _: rng.random())
        # A pool in the order of its digests is much the same in every round, so its readings are cached.
        most = max(POOL, 10 * size) if pool is None else max(pool, size)
        options = DistinctDraw[Candidate](most + size if choose else 0, lambda c: int.from_bytes(c.key))
        elsewhere, agreeing = dict[bytes, str](), Counter[tuple[str, int]]()
        shared = self._shared_columns()
        for found in candidates(self._source, self._state, added.notes):
            if found.key in have:
                agreeing.update(pair for pair in shared if _agrees(have[found.key], found.row, *pair))
                if found.key in unsure:
                    drawn.offer(found.key, found)
            elif self._fit and self._fit.has_seen(found.text):
                elsewhere[found.key] = found.text
            else:
                drawn.offer(found.key, found)
                options.offer(found.key, found)
        keys = {row.key for row in sheet.rows if row.key}
        # A column that an earlier round copied is copied again. One that only shares its name is not.
        self._copied |= dict(pair for pair, count in agreeing.items() if 2 * count > len(keys))
        biased = (
            bool(elsewhere) and self._fit is not None and FitSummary.from_dict(self._fit.summary).chosen > 0
        )
        new: list[tuple[Candidate, bool]] = []
        for found in drawn.rows():
            if len(new) == size - chosen:
                break
            if found.key not in have:
                new.append((found, biased))
            elif not biased:
                added.redrawn += 1
                for row in have[found.key]:
                    row.chosen = False
        if biased and new:
            added.notes.append(
                "The fit has chosen rows that are in another file, and what those leave is no random sample. So no "
                "new row may test a promise. For rows that may, keep all the labels in one file, and extend that."
            )
        if choose and chosen:
            taken = {found.key for found, _ in new}
            rest = [found for found in options.rows() if found.key not in taken][:most]
            known = [row.text for row in sheet.rows if row.text] + list(elsewhere.values())
            known = [found.text for found, _ in new] + list(islice(known, _MOST_KNOWN))
            picks = choose([found.text for found in rest], known, chosen) if rest else []
            new = _interleaved(new, [(rest[pick], True) for pick in picks])
        sheet.marked |= choose is not None
        self._append(new, added)
        return added

    def _append(self, new: Sequence[tuple[Candidate, bool]], added: Added) -> None:
        source, sheet = self._source, self.sheet
        if not (new or sheet.rows):
            fix = with_setting("Check the file and {}.", "column=", "--column")
            raise TableError(
                f"{source.name} has no {'new row' if self._fit else 'row'} with text to draw.", fix
            )
        # A CSV file's own cells are written back as they are, and these are not its own.
        foreign = sheet.table.delimiter is not None and source.delimiter is None
        for found, chosen in new:
            cells = {name: found.row.cells[position] for name, position in self._copied.items()}
            sheet.add({n: guarded(cell_text(c)) for n, c in cells.items()} if foreign else cells, chosen)
        added.chosen = sum(chosen for _, chosen in new)
        added.random = len(new) - added.chosen
        if others := [name for i, name in enumerate(source.columns) if i not in self._copied.values()]:
            left = f"Left out {show_all(others)}. To give labellers one, pass {{}}."
            added.notes.insert(0, with_setting(left, "keep=", "--keep"))

    def _column(self, name: str) -> str:
        """The sheet's column of about this name, which is added if there is none."""
        if (position := match_column(self.sheet.table, name)) is None:
            self.sheet.add_column(name)
        return self.sheet.table.columns[-1 if position is None else position]

    def _shared_columns(self) -> list[tuple[str, int]]:
        found = ((name, match_column(self._source, name)) for name in self.sheet.table.columns)
        return [(name, at) for name, at in found if at is not None and name not in self._copied]


def _agrees(rows: Sequence[SheetRow], row: Row, name: str, position: int) -> bool:
    cell = row.cells[position]
    return not is_blank(cell) and any(cell_text(own.cells.get(name)) == cell_text(cell) for own in rows)


def _interleaved(*lists: list[tuple[Candidate, bool]]) -> list[tuple[Candidate, bool]]:
    """Evenly, so that whoever stops halfway has labelled half of each."""
    spread = [((number + 0.5) / len(own), item) for own in lists for number, item in enumerate(own)]
    return [item for _, item in sorted(spread, key=lambda pair: pair[0])]
