"""Teaching under one schema: each step of the work in the background, and what it saves."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from sayso.decide.decider import Decider
from sayso.decide.fit_folder import fit_digest, is_fit_folder, read_fit, save_fit
from sayso.decide.readers.reader import Reader
from sayso.learn.looks import TAUGHT
from sayso.storage import atomic_file
from sayso.teach.finish import FileLabelling, Finish, final_fit, output_file
from sayso.teach.learner import Learner
from sayso.teach.question import Rows
from sayso.teach.queue import RowQueue
from sayso.teach.record import History, Record
from sayso.teach.store import LabelStore, Marks, file_stamp
from sayso.teach.trial import WARM_UP, Trial
from sayso.teach.workspace import Workspace, schema_digest


class Course:
    """The `lock` is held to change the workspace, and never while the model runs or a head is solved."""

    def __init__(
        self,
        workspace: Workspace,
        store: LabelStore,
        record: Record,
        reader: Reader[Any],
        queue: RowQueue,
        lock: threading.RLock,
    ) -> None:
        self._workspace, self.store, self._queue, self._lock = workspace, store, queue, lock
        self.learner = Learner(reader, store.codes, workspace.promises(store.codes.schema, record))
        self.revision = schema_digest(store.codes.schema)
        self.working = ""
        self.abstained: Mapping[str, list[str]] = {}
        self._learnt_from: Rows | None = None
        self._rows: Rows = {}

    @property
    def trials(self) -> dict[str, Trial]:
        questions = self._workspace.record.questions
        return {name: questions[name].trial for name in self.learner.questions}

    def begin(self, record: Record) -> Record:
        """The record with a trial for each question. One that is not the same as before is tested on new rows."""
        rows, learner, draw = self.store.rows, self.learner, self._workspace.draw
        questions = {name: replace(history, current=None) for name, history in record.questions.items()}
        usable = {key for key, row in rows.items() if learner.usable(row)}
        # An edit of the table can pass off as random a row that the draw never gave.
        strays = frozenset(key for key, row in rows.items() if not (row.chosen or draw.is_random(key)))
        for name in learner.questions:
            history = record.questions.get(name, History())
            digest = f"{learner.digest(name, record.columns)}-{self._workspace.input_number}"
            lost = not history.trials.get(digest, Trial()).used <= usable
            if history.current != digest or lost:
                have = sum(not row.chosen and name in row.gold for row in rows.values())
                lacking = max(min(WARM_UP, len(draw.random) // 6) - have, 0)
                warm_up = (row.key for row in islice(self._queue.waiting(rows, learner.usable), lacking))
                history = history.begin(digest, frozenset([*rows, *warm_up]), afresh=lost)
            questions[name] = history.begin(digest, strays)
        return replace(record, questions=questions)

    def tests(self, key: str) -> bool:
        """Whether a row tests a promise, or may come to. The model's view of it is then never shown."""
        drawn = self._workspace.draw.is_random(key) or (
            key in self.store.rows and not self.store.rows[key].chosen
        )
        return drawn and any(key not in trial.seen for trial in self.trials.values())

    def is_needed(self, key: str) -> bool:
        """Whether a look has used the row, or will."""
        return any(key in trial.used for trial in self.trials.values())

    def step(self, check: Callable[[], None]) -> bool:
        """Catches up with the labels, and reads a little ahead. Returns whether there was anything to do."""
        learner, worked = self.learner, self.catch_up(check)
        self.working, trials = "reading", self.trials.values()
        pool = learner.pool(self._workspace.draw.choosable, self.store.rows)
        worked |= learner.read(pool)
        taught = [row for key, row in self._rows.items() if row.chosen or all(key in t.seen for t in trials)]
        worked |= learner.choose(pool, [row.text for row in taught if row.gold])
        if not worked:
            _ = learner.states.other_means  # the first look would wait for these
            self.working = ""
        return worked

    def catch_up(self, check: Callable[[], None]) -> bool:
        workspace, learner = self._workspace, self.learner
        with self._lock:
            check()
            self.store.refresh()
            if (saved := self.store.rows) is self._learnt_from:
                return False
            workspace.save_record(self.begin(workspace.record))  # rows may have been deleted by hand
            trials = self.trials
        self.working, rows = "reading", {key: row for key, row in saved.items() if learner.usable(row)}
        while learner.read(rows.values()):
            check()
        self.working = "fitting"
        exhausted = next(self._queue.waiting(saved, learner.usable), None) is None
        trials = learner.test(rows, trials, exhausted)
        with self._lock:  # the risk is spent before anyone sees what it bought
            check()
            if not all(trial.used <= self.store.rows.keys() for trial in trials.values()):
                return True  # one was taken back meanwhile. No one has seen this look, so it never was
            questions = workspace.record.questions
            tested = {name: questions[name].with_trial(trial) for name, trial in trials.items()}
            workspace.save_record(replace(workspace.record, questions={**questions, **tested}))
            self.store.mark(_marks(trials))
        left = 0 if exhausted else sum(row.key not in saved for row in workspace.draw.random)
        learner.learn(rows, trials, left, check)
        self._learnt_from, self._rows = saved, rows
        return True

    def finish(
        self,
        state: Finish,
        report: Callable[[Finish], None],
        check: Callable[[], None],
        *,
        promise: bool,
        refit: bool,
    ) -> None:
        workspace, output = self._workspace, self._workspace.settings.output
        while self.catch_up(check):  # labels may change, or be taken back, while it does
            pass
        self.working = ""
        workspace.check_output()
        page = workspace.folder / "report.html"
        if refit or not is_fit_folder(output) or read_fit(output).schema != self.store.codes.schema:
            found, warnings = final_fit(workspace, self.learner, self._rows, self.trials, promise=promise)
            with self._lock:
                check()
                fits = *workspace.record.fits[-3:], fit_digest(found.fit)
                workspace.save_record(replace(workspace.record, fits=fits))
            save_fit(found.fit, output)
            with atomic_file(page, inputs=workspace.draw.table.inputs) as draft:
                draft.write_text(found.evaluation.to_html(), encoding="utf-8", errors="backslashreplace")
            state = replace(state, warnings=warnings)
        state = replace(state, stage="labelling", report=str(page) if page.exists() else None)
        report(state)
        decider = Decider(self.learner.states.reader.engine, read_fit(output))
        run = FileLabelling(workspace, decider, self.store.rows, path := output_file(workspace))

        def progress(done: int, total: int | None, seconds: float | None) -> None:
            check()
            report(replace(state, done=done, total=total, seconds_left=seconds))

        run.run(progress)
        with self._lock:
            outputs = {**workspace.record.outputs, path.name: file_stamp(path)}
            workspace.save_record(replace(workspace.record, outputs=outputs))
        drawn = filter(None, map(workspace.draw.get, run.abstained))
        self.abstained = {row.key: run.abstained[row.key] for row in drawn if self.learner.usable(row)}
        report(run.finished(replace(state, done=run.summary.rows, total=run.summary.rows)))


def _marks(trials: Mapping[str, Trial]) -> Marks:
    marks: dict[str, dict[str, float]] = {}
    for name, trial in trials.items():
        if standing := trial.standing:
            tested = dict.fromkeys(list(trial.counted)[: standing.size], standing.risk)
            for key, mark in (dict.fromkeys(standing.taught, TAUGHT) | tested).items():
                marks.setdefault(key, {})[name] = mark
    return marks
