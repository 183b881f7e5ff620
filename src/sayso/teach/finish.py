"""Saves the fit, and labels the whole file with it."""

import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from sayso.decide.answers import Answer, field_answers
from sayso.decide.decider import Decider
from sayso.decide.digests import text_digest
from sayso.decide.states import state_text
from sayso.errors import SaysoError
from sayso.label.columns import ABSTAINED
from sayso.label.decide import BatchDecider
from sayso.label.journal import Journal, open_journal
from sayso.label.plan import Cells, LabelPlan
from sayso.label.run import Decide, LabelRun
from sayso.label.summary import USUALLY_UNFAMILIAR
from sayso.learn.examples import Example, Examples
from sayso.learn.fitting import MAX_STATES, Fitting, fit_readings
from sayso.learn.sampling import Candidate
from sayso.messages import show
from sayso.schema import Schema
from sayso.tables.table import FORMATS, Row, TableError
from sayso.tables.writer import check_names
from sayso.teach.learner import Learner
from sayso.teach.question import Rows
from sayso.teach.store import file_stamp
from sayso.teach.trial import Trial
from sayso.teach.workspace import Workspace


@dataclass(frozen=True)
class Finish:
    """How far it has come."""

    folder: str
    stage: str = "fitting"
    done: int = 0
    total: int | None = None
    seconds_left: float | None = None
    error: str | None = None
    output: str | None = None
    report: str | None = None
    fields: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def running(self) -> bool:
        return self.stage in ("fitting", "labelling")

    @property
    def command(self) -> str:
        return f"sayso label NEW_FILE --model {shlex.quote(self.folder)} -o labelled.csv"


def final_fit(
    workspace: Workspace, learner: Learner, rows: Rows, trials: Mapping[str, Trial], *, promise: bool
) -> tuple[Fitting, list[str]]:
    """Also warnings. It takes no new look: a promise is that of the standing one, with the head that it tested."""
    labelled, draw = [row for row in rows.values() if row.gold], workspace.draw
    if not labelled:
        raise SaysoError("There are no labels yet.", "Label some rows first.")
    bare = [name for name in learner.questions if not any(name in row.gold for row in labelled)]
    if bare and not learner.states.reader.traits.reads_questions:
        raise SaysoError(
            f"Field {show(bare[0])} has no labels, and this encoder cannot answer without any.",
            "Label some, or remove the field.",
        )
    kept = {
        name: own.kept(rows, trials[name])
        for name, own in learner.questions.items()
        if promise and own.promise
    }
    examples = Examples(labelled, [], draw.table.inputs, draw.state.names)
    looks = {name: own.look for name, own in kept.items() if own}
    promises = learner.promises if promise else {}
    found = fit_readings(learner.states, examples, learner.readings, promises, test_texts=(), looks=looks)
    warnings = [
        f"Field {show(name)} has no labels, so its answers are the model's own."
        if name in bare
        else f"Field {show(name)} has no promise yet, so it abstains on everything."
        for name in learner.questions
        if name in bare or (name in kept and name not in looks)
    ]
    return found, warnings


def output_file(workspace: Workspace) -> Path:
    """In the input's format. An earlier one is replaced, unless it has been edited since."""
    source = workspace.draw.table.path
    suffix = ".csv" if source else ".jsonl"
    if source and source.is_file() and source.suffix.lower() in FORMATS:
        suffix = source.suffix.lower()
    names = chain(["labelled"], (f"labelled-{number}" for number in count(2)))
    paths = (workspace.folder / f"{name}{suffix}" for name in names)
    return next(path for path in paths if file_stamp(path) in (None, workspace.record.outputs.get(path.name)))


class FileLabelling(LabelRun):
    """`sayso label`, where a person's labels take the place of the model's, with a probability of 1."""

    def __init__(self, workspace: Workspace, decider: Decider, rows: Rows, output: Path) -> None:
        assert decider.fit is not None
        draw, settings = workspace.draw, workspace.settings
        self._draw, self._decider, self._own, self._schema = draw, decider, rows, decider.fit.schema
        self.notes: list[str] = []
        self.abstained: dict[str, list[str]] = {}
        """By key, the fields that are left for a person."""
        # A file is opened again, in case it has changed. A pipe cannot be.
        source, columns = settings.source if draw.table.path else draw.table, draw.state.names
        plan = _plan(decider, draw.table.columns)
        super().__init__(
            plan,
            source,
            column=columns,
            output=output,
            options=settings.options,
            overwrite=True,
            warn=self.notes.append,
        )

    def run(self, report: Callable[[int, int | None, float | None], None]) -> None:
        """Its answers are kept, so that it resumes, and so that more labels can be written in at no cost."""
        began: tuple[float, int] | None = None  # the time and the rows done, at the first report

        def progress(done: int, total: int | None) -> None:
            nonlocal began
            now = time.monotonic()
            start, first = began = began or (now, done)
            seconds_left = (total - done) * (now - start) / (done - first) if total and done > first else None
            report(done, total, seconds_left)

        self.progress = progress
        with open_journal(self.path, True, self.table.inputs) as journal:
            decide = BatchDecider(self._decider, self.plan)
            self.begin(journal, decide.stamp)
            self.write(journal, decide)

    def labelled_rows(
        self, journal: Journal, decide: Decide, whole: bool = True
    ) -> Iterator[tuple[Row, Cells]]:
        flags = {
            name: self.plan.names.index(name + ABSTAINED) for name in self._schema if name in self.plan.fitted
        }
        for row, cells in super().labelled_rows(journal, decide, whole):
            if (state := self._state.state(row)) is not None:
                key = text_digest(text := state_text(state))
                if (own := self._own.get(key.hex())) is not None:
                    given = self.plan.rows(self.plan.cells(_answers(self._schema, own), 0))[0]
                    cells = [cell if mine is None else mine for cell, mine in zip(cells, given, strict=True)]
                unsure = [name for name, position in flags.items() if cells[position]]
                if unsure and not row.hidden and len(self.abstained) < MAX_STATES:
                    self.abstained[key.hex()] = unsure
                    self._draw.keep(self._draw.drawn(Candidate(key, text, row)))
            yield row, cells

    def finished(self, state: Finish) -> Finish:
        summary, total = self.summary, self.summary.answered
        shares = [
            {"name": name, "answered": 1 - summary.abstained.get(name, 0) / total} for name in self._schema
        ]
        if (summary.unfamiliar or 0) <= USUALLY_UNFAMILIAR * total:
            summary = replace(summary, unfamiliar=None)
        warnings = list(dict.fromkeys([*state.warnings, *self.notes, *summary.remarks]))
        return replace(
            state, stage="done", seconds_left=None, output=str(self.path), fields=shares, warnings=warnings
        )


def _plan(decider: Decider, columns: tuple[str, ...]) -> LabelPlan:
    """With a prefix, if the input has a column of a field's name."""
    for number in range(100):
        plan = LabelPlan(None, decider.fit, prefix="sayso_" * number, audience="command")
        try:
            check_names(columns, plan.columns, "The input")
            break
        except TableError:
            continue
    return plan


def _answers(schema: Schema, row: Example) -> dict[str, Answer]:
    """For the fields that it has a whole label for."""
    whole = {name: q for name, q in schema.items() if Schema({name: q}).questions.keys() <= row.gold.keys()}
    answers = {
        name: Answer(value, {False: 0.0, True: 0.0} | {value: 1.0}) for name, value in row.gold.items()
    }
    return field_answers(Schema(whole), answers) if whole else {}
