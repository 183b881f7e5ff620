"""A labelling run: rows are streamed, each distinct state is decided once, and answers are saved as they come."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sayso.decide.decider import Decider
from sayso.label.batches import RowBatch, cut_batches, state_key
from sayso.label.decide import BatchDecider
from sayso.label.format_1 import upgrade_row
from sayso.label.journal import Journal, Stamp, open_journal
from sayso.label.outputs import check_spares, left_out_of_workbook, unhidden
from sayso.label.plan import UNFAMILIAR, Cells, LabelPlan
from sayso.label.read import column_names, find_state, is_waiting, open_input
from sayso.label.summary import LabelSummary
from sayso.messages import quantity, show, show_all, with_setting, worded_for
from sayso.storage import scratch_folder
from sayso.tables.folders import check_folder, write_folder
from sayso.tables.table import FORMATS, ReadOptions, Row, Table, TableError
from sayso.tables.writer import Destination, add_columns, check_names, check_output, write_table

Decide = Callable[[Iterable[Any]], list[Cells]]


class _ProgressError(Exception):
    """Carries a callback's `OSError` past the writers, which would take it for their own."""


@contextmanager
def _callbacks_errors() -> Iterator[None]:
    try:
        yield
    except _ProgressError as carried:
        raise carried.args[0] from None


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
        if not isinstance(source, str | os.PathLike | Table):
            from sayso.tables.read_arrow import as_frame

            source = as_frame(source)
        self.plan, self._restart, self.progress, self.say = plan, restart, progress or (lambda *_: None), say
        self._source, self._overwrite, self._safe, self._limit = source, overwrite, safe, limit
        self.path = None if output is None or output == "-" else Path(output)  # only a path can be resumed

        names = column_names(column)
        table, parts = open_input(source, options, limit, live=live)
        self._parts = parts if self.path and self.path.suffix.lower() not in FORMATS else {}
        if self.path:
            check_spares([self.path / part for part in self._parts] or [self.path], plan.source, table.path)
        notes = list(table.notes)
        if self.path and self.path.suffix.lower() == ".xlsx":
            notes += left_out_of_workbook(table)
        elif not self._parts:
            notes += unhidden(table)
        for text in (*plan.form.notices, *notes):
            warn(text)
        if output is None:
            check_names(table.columns, plan.columns, table.name)
        elif self._parts:
            check_folder(Path(output), parts, plan.columns, overwrite, safe)
        else:
            check_output(output, table, plan.columns, overwrite=overwrite, safe=safe)
        self.table, self._state = find_state(table, names, plan.text_columns)
        for text in self._state.notes:
            notes.append(text)
            say(text)
        counted = [name for name in plan.form if name in plan.closed or name in plan.tags]
        abstained = {name: 0 for name in counted if name in plan.fitted}
        self.summary = LabelSummary({name: {} for name in counted}, abstained, notes, tags=plan.tags)
        self.summary.unfamiliar = 0 if UNFAMILIAR in plan.names else None

    @contextmanager
    def journal(self) -> Iterator[Journal]:
        """It is cleared when the block succeeds, unless a limit cut the run short of answers that it holds."""
        with open_journal(self.path, self._restart, self.table.inputs) as journal:
            yield journal
            if self.table.count != self._limit or len(journal) == self.summary.resumed + self.summary.decided:
                journal.clear()

    def to_output(self, load: Callable[[Journal], Decider]) -> LabelSummary:
        """`load` gives the model. It is called once this run is known to be the output's only one."""
        with self.journal() as journal:
            decide = BatchDecider(load(journal), self.plan, journal.before_adapters)
            self.begin(journal, decide.stamp)
            return self.write(journal, decide)

    @_callbacks_errors()
    def to_frame(self, decide: Decide, *, whole: bool = True) -> Any:
        """A table like the source with the columns added. For a file, it is an Arrow table.

        If it is not `whole`, the source is one batch of a pipeline, where no row need have an answer.
        """
        with open_journal(None) as journal:
            rows, source = self.labelled_rows(journal, decide, whole), self._source
            if not isinstance(source, str | os.PathLike):
                from sayso.tables.write_arrow import frame_rows

                labelled = [(row.number - 1, cells) for row, cells in rows]
                own = frame_rows(source, [position for position, _ in labelled])
                return add_columns(own, self.plan.columns, [cells for _, cells in labelled])
            import pyarrow.parquet as pq

            with scratch_folder() as folder:
                write_table(path := folder / "labelled.parquet", self.table, self.plan.columns, rows)
                with path.open("rb") as stream:
                    return pq.ParquetFile(stream).read()

    def labelled_rows(
        self, journal: Journal, decide: Decide, whole: bool = True
    ) -> Iterator[tuple[Row, Cells]]:
        """Read a batch, decide the states that the journal lacks, save them, and pass each row on with its cells."""
        summary, total, empty = self.summary, self.table.count, self.plan.failure("The text is empty.")
        for batch in self.batches(journal.has):
            if batch.states:
                if not summary.decided:
                    self._report(summary.rows, total)
                journal.save(zip(batch.states, decide(batch.states.values()), strict=True))
                summary.decided += len(batch.states)
            for row, key in batch.rows:
                cells = None if key is None else journal.get(key)
                if row.error:
                    cells = self.plan.failure(worded_for(row.error, self.plan.audience))
                summary.add(self.table.where(row), self.plan, cells)
                yield from ((row, each) for each in self.plan.rows(cells or empty))
            if summary.decided or summary.rows == total:
                self._report(summary.rows, total)
        # The run must fail before its output replaces anything.
        if whole and 0 < summary.rows == summary.empty + summary.failed:
            raise self._nothing_answered()

    def _report(self, done: int, total: int | None) -> None:
        try:
            self.progress(done, total)
        except OSError as error:
            raise _ProgressError(error) from None

    def _nothing_answered(self) -> TableError:
        if self.summary.first_failure:
            return TableError("No row could be answered.", f"The first is {self.summary.first_failure}")
        fix = with_setting("Check the input and {}.", "column=", "--column")
        return TableError(f"No row of {self.table.name} has text in {show_all(self._state.names)}.", fix)

    def batches(self, known: Callable[[bytes], bool]) -> Iterator[RowBatch]:
        table = self.table
        return cut_batches(
            table.rows(), self._state.state, known, len(self.plan.form), lambda: is_waiting(table)
        )

    def begin(self, journal: Journal, stamp: Stamp) -> None:
        """Start the clock, and take up the answers that an unfinished run has saved."""
        self._began = time.perf_counter()
        journal.begin(stamp, partial(upgrade_row, self.plan), reworded=not self.plan.form.plain)
        if journal.damaged:
            self.say("The resume file was damaged. The answers that it lost are decided again.")
        if len(journal):
            keys = (state_key(self._state.state(row)) for row in self.table.rows())
            self.summary.resumed = journal.count_saved(keys)
            saved = quantity(self.summary.resumed, "answer")
            self.say(f"Resuming at {stamp['precision']}, with {saved} from an unfinished run.")

    @_callbacks_errors()
    def write(self, journal: Journal, decide: Decide) -> LabelSummary:
        added, rows = self.plan.columns, self.labelled_rows(journal, decide)
        if self._parts and self.path:
            write_folder(self.path, self._parts, added, rows, self._overwrite, self._safe)
        else:
            write_table(self.path or "-", self.table, added, rows, overwrite=self._overwrite, safe=self._safe)
        self.summary.finish(time.perf_counter() - self._began)
        return self.summary
