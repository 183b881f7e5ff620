"""A labelling run: rows are streamed, each distinct state is decided once, and answers are saved as they come."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sayso.decide.decider import Decider
from sayso.label.batches import RowBatch, cut_batches, state_key
from sayso.label.decide import BatchDecider
from sayso.label.journal import Journal, Stamp, open_journal
from sayso.label.plan import Cells, LabelPlan
from sayso.label.read import column_names, find_state, is_waiting, open_input
from sayso.label.summary import LabelSummary
from sayso.messages import show
from sayso.storage import scratch_folder
from sayso.tables.folders import check_folder, check_outside, write_folder
from sayso.tables.table import FORMATS, ReadOptions, Row, TableError
from sayso.tables.writer import Destination, add_columns, check_names, check_output, write_table

Decide = Callable[[Iterable[Any]], list[Cells]]


class LabelRun:
    """One pass over one input. Making it checks the input and the output, before any model is loaded.

    The keywords are those of `Model.label`, and `live` is `open_input`'s. `warn` is told what was skipped or
    assumed in reading, and `say` what the run is doing. The first call of `progress` gives the start.
    """

    def __init__(
        self,
        plan: LabelPlan,
        source: Any,
        *,
        column: str | Sequence[str] = (),
        output: Destination | None = None,
        limit: int | None = None,
        options: ReadOptions | None = None,
        overwrite: bool = False,
        restart: bool = False,
        safe: bool = False,
        live: bool = False,
        progress: Callable[[int, int | None], None] | None = None,
        warn: Callable[[str], None] = lambda _: None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        if not isinstance(output, str | os.PathLike | None):
            raise TableError(f"The output is {show(output)}.", "Give a path.")
        self.plan, self.restart, self.progress, self.say = plan, restart, progress or (lambda *_: None), say
        self._source, self._overwrite, self._safe = source, overwrite, safe
        self.path = None if output is None or output == "-" else Path(output)  # only a path can be resumed

        names = column_names(column)
        table, parts = open_input(source, options, limit, live=live)
        for text in (*plan.form.notices, *table.notes):
            warn(text)
        if parts and table.path and self.path:
            check_outside(self.path, table.path)
        self._parts = parts if self.path and self.path.suffix.lower() not in FORMATS else {}
        if output is None:
            check_names(table.columns, plan.columns, table.name)
        elif self._parts:
            check_folder(Path(output), parts, plan.columns, overwrite, safe)
        else:
            check_output(output, table, plan.columns, overwrite=overwrite, safe=safe)
        self.table, self._state = find_state(table, names)
        notes = list(table.notes)
        if not names and len(table.columns) > 1:
            notes.append(f"Reading the text from the column {show(self._state.names[0])}.")
            say(notes[-1])
        abstained = {name: 0 for name in plan.closed if name in plan.fitted}
        self.summary = LabelSummary({name: {} for name in plan.closed}, abstained, notes)

    def to_output(self, load: Callable[[Journal], Decider]) -> LabelSummary:
        """`load` gives the model. It is called once this run is known to be the output's only one."""
        with open_journal(self.path, self.restart) as journal:
            decide = BatchDecider(load(journal), self.plan)
            self.begin(journal, decide.stamp)
            return self.write(journal, decide)

    def to_frame(self, decide: Decide) -> Any:
        """A table like the source with the columns added. For a file, it is an Arrow table."""
        with open_journal(None) as journal:
            rows, source = self.labelled_rows(journal, decide), self._source
            if not isinstance(source, str | os.PathLike):
                cells = [cells for _, cells in rows]
                head = source.head(len(cells)) if hasattr(source, "head") else source.slice(0, len(cells))
                return add_columns(head, self.plan.columns, cells)
            import pyarrow.parquet as pq

            with scratch_folder() as folder:
                write_table(path := folder / "labelled.parquet", self.table, self.plan.columns, rows)
                with path.open("rb") as stream:
                    return pq.ParquetFile(stream).read()

    def labelled_rows(self, journal: Journal, decide: Decide) -> Iterator[tuple[Row, Cells]]:
        """Read a batch, decide the states that the journal lacks, save them, and pass each row on with its cells."""
        summary, total, empty = self.summary, self.table.count, self.plan.failure("The text is empty.")
        for batch in self.batches(journal.has):
            if batch.states:
                if not summary.decided:
                    self.progress(summary.rows, total)
                journal.save(zip(batch.states, decide(batch.states.values()), strict=True))
                summary.decided += len(batch.states)
            for row, key in batch.rows:
                cells = None if key is None else journal.get(key)
                summary.add(self.table.where(row), self.plan, cells)
                yield row, cells or empty
            if summary.decided or summary.rows == total:
                self.progress(summary.rows, total)

    def batches(self, known: Callable[[bytes], bool]) -> Iterator[RowBatch]:
        table = self.table
        return cut_batches(
            table.rows(), self._state.state, known, len(self.plan.form), lambda: is_waiting(table)
        )

    def begin(self, journal: Journal, stamp: Stamp) -> None:
        """Start the clock, and take up the answers that an unfinished run of the same input has saved."""
        self._began = time.perf_counter()
        if self.path is None:
            return
        states = hashlib.sha256()  # the other cells are copied afresh by every run
        for row in self.table.rows():
            states.update(state_key(self._state.state(row)))
        self.summary.resumed = saved = journal.begin({"input": states.hexdigest()[:32], **stamp})
        if saved:
            self.say(f"Resuming at {stamp['precision']}: {saved:,} answers were saved by an unfinished run.")

    def write(self, journal: Journal, decide: Decide) -> LabelSummary:
        added, rows = self.plan.columns, self.labelled_rows(journal, decide)
        if self._parts and self.path:
            write_folder(self.path, self._parts, added, rows, self._overwrite, self._safe)
        else:
            write_table(self.path or "-", self.table, added, rows, overwrite=self._overwrite, safe=self._safe)
        self.summary.finish(time.perf_counter() - self._began)
        return self.summary
