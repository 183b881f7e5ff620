"""Labels every row of a table: streamed, each distinct state once, and saved as it goes."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sayso.label.batches import cut_batches
from sayso.label.journal import Journal, open_journal
from sayso.label.step import EMPTY, Cells, Stamp, Step
from sayso.label.summary import LabelSummary, Tally
from sayso.label.work import Work
from sayso.tables.table import Row, TableError
from sayso.tables.writer import add_columns

Progress = Callable[[int, int | None], None]
"""Called with the rows that are done, and their total if it is known. The first call gives the start."""


def label_to_output(
    work: Work,
    open_step: Callable[[], Step],
    *,
    restart: bool = False,
    progress: Progress | None = None,
    say: Callable[[str], None] | None = None,
) -> LabelSummary:
    """`open_step` may load a model. It is called once this run is known to be the output's only one."""
    with open_journal(work.path, restart) as journal:
        step = open_step()
        began = time.perf_counter()
        resumed = resume(work, journal, step.stamp, say)
        tally = Tally(work.table, work.layout)
        work.write(labelled_rows(work, journal, step, tally, progress))
    return tally.summary(resumed, time.perf_counter() - began, [*work.table.notes, *work.notes])


def label_to_frame(work: Work, source: Any, step: Step, progress: Progress | None) -> Any:
    """A table like `source` with the columns added. For a file, an Arrow table."""
    if not isinstance(source, str | os.PathLike):
        cells = labelled_cells(work, step, progress)
        head = source.head(len(cells)) if hasattr(source, "head") else source.slice(0, len(cells))
        return add_columns(head, work.layout.columns, cells)
    import pyarrow.parquet as pq

    with tempfile.TemporaryDirectory(prefix="sayso-") as folder:
        path = Path(folder, "labelled.parquet")
        label_to_output(replace(work, output=path), lambda: step, progress=progress)
        with path.open("rb") as stream:
            return pq.ParquetFile(stream).read()


def labelled_cells(work: Work, step: Step, progress: Progress | None = None) -> list[Cells]:
    with open_journal(None) as journal:
        rows = labelled_rows(work, journal, step, Tally(work.table, work.layout), progress)
        return [cells for _, cells in rows]


def resume(work: Work, journal: Journal, stamp: Stamp, say: Callable[[str], None] | None) -> int:
    """The number of answers that an unfinished run of the same work has saved."""
    if work.path is None:
        return 0
    saved = journal.begin({"input": work.input_digest(), **stamp})
    if saved and say is not None:
        say(f"Resuming: {saved:,} answers were saved by an unfinished run.")
    return saved


def labelled_rows(
    work: Work, journal: Journal, step: Step | None, tally: Tally, progress: Progress | None = None
) -> Iterator[tuple[Row, Cells]]:
    """Each row with its added cells. With no `step`, the journal must have them all."""
    table, empty = work.table, work.layout.failure(EMPTY)
    for batch in cut_batches(table.rows(), work.state.state, journal.has, len(work.layout.schema), work.idle):
        if batch.states:
            if step is None:
                raise TableError(f"{table.name} changed while it was being read.", "Run again.")
            if progress is not None and not tally.decided:
                progress(tally.rows, table.count)
            journal.save(zip(batch.states, step(list(batch.states.values())), strict=True))
            tally.decided += len(batch.states)
        for row, key in batch.rows:
            cells = empty if key is None else journal.get(key)
            tally.add(row, cells)
            yield row, cells
        if progress is not None and (tally.decided or tally.rows == table.count):
            progress(tally.rows, table.count)
