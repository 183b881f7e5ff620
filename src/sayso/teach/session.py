"""What the page can ask for. Each call returns plain JSON data, and only trying a schema waits for the model."""

import hashlib
import json
import threading
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import islice
from typing import Any

from sayso.decide.readers.reader import Reader
from sayso.errors import SaysoError
from sayso.learn.promise import RISK, field_promises
from sayso.messages import quantity, show
from sayso.teach.answers import AnswerCodes, Answers
from sayso.teach.course import Course
from sayso.teach.draw import Drawn
from sayso.teach.editing import Described, describe, read_edit, starters
from sayso.teach.learner import Learner
from sayso.teach.question import Doubt
from sayso.teach.queue import RowQueue
from sayso.teach.record import Record
from sayso.teach.worker import Worker
from sayso.teach.workspace import Workspace

Json = dict[str, Any]

_DOUBTS = 30


class StaleError(SaysoError):
    """The page has not seen the latest schema, or a row's latest labels."""

    def __init__(self, cause: str, fix: str, code: str) -> None:
        super().__init__(cause, fix)
        self.code = code


class Session:
    """Any thread may call it. Its `worker` does the slow work, once started."""

    def __init__(self, workspace: Workspace, reader: Reader[Any]) -> None:
        self.workspace, self._reader, self._lock = workspace, reader, threading.RLock()
        self._queue, self.worker = RowQueue(workspace.draw), Worker(workspace.settings.output)
        if store := workspace.store:
            course = Course(workspace, store, workspace.record, reader, self._queue, self._lock)
            workspace.save_record(course.begin(workspace.record))
            self.worker.take(course)

    def close(self) -> None:
        """A spreadsheet may only just have saved an old copy of the labels."""
        self.worker.close()
        with self._lock:
            if course := self.worker.course:
                course.store.refresh()

    @property
    def notes(self) -> list[str]:
        draw, course = self.workspace.draw, self.worker.course
        notes = [*draw.table.notes, *draw.state.notes, *draw.notes, *(course.store.notes if course else ())]
        if count := course and course.learner.passed_over:
            notes.append(
                f"Passed over {quantity(count, 'text')} too long to learn from, or trained on already."
            )
        return notes

    def status(self, tab: str = "") -> Json:
        workspace, course, finish = self.workspace, self.worker.course, self.worker.finish
        with self._lock:
            self._queue.renew(tab)
            doubts, notes = len(self._doubts(course)) if course else 0, self.notes
        rows, fields = (course.store.rows, course.learner.learnt.progress) if course else ({}, ())
        lacking = [own for own in fields if own["asked"] and not own["promised"]]
        forecasts = [own["forecast"]["more_labels"] for own in lacking if own["forecast"]]
        labelled = sum(bool(row.gold) for row in rows.values())
        left = {"abstained": len(self._to_review(course)) if course else 0}
        return {
            "input": workspace.draw.table.name,
            "rows": workspace.draw.table.count,
            "model": self._reader.engine.checkpoint.name,
            "folder": str(workspace.settings.output),
            "labels_file": str(workspace.labels_file),
            "revision": course and course.revision,
            "max_error": workspace.record.max_error,
            "confidence": 1 - RISK,
            "labelled": labelled,
            "skipped": len(rows) - labelled,
            "left": len(workspace.draw) - sum(key in workspace.draw for key in rows),
            "working": (course and course.working) or None,
            "problem": self.worker.problem,
            "notes": notes,
            "may_stop": any(own["promised"] for own in fields) and not lacking,
            "more_labels": max(forecasts, default=0) if fields and len(forecasts) == len(lacking) else None,
            "doubts": doubts,
            "fields": list(fields),
            "finish": finish and asdict(finish) | left | {"command": finish.command},
        }

    def queue(self, tab: str, have: Collection[str], count: int, *, review: bool = False) -> Json:
        with self._lock:
            course = self._course()
            learner, rows = course.learner, course.store.rows
            picks = self._to_review(course) if review else learner.learnt.picks
            taken = self._queue.take(tab, have, count, rows, picks, learner.usable, review=review)
            shown = [self._row(course, row.key) for row in taken]
        for row in shown if review else ():
            row |= {"kind": "chosen", "abstained": course.abstained[row["key"]]}
        return {"revision": course.revision, "rows": shown}

    def label(
        self, revision: str, key: str, version: str, answers: Answers | None, checked: Collection[str] = ()
    ) -> Json:
        """It returns once the labels are on disk. No `answers` takes the row back.

        A tag that is newer than the row's labels stays unlabelled, unless it is ticked or its field was `checked`.
        """
        with self._lock:
            course = self._course(revision)
            (store := course.store).refresh()
            saved = store.rows.get(key)
            now, earlier = self._row(course, key), saved.gold if saved else {}
            cells = None if answers is None else store.codes.cells(answers, earlier, checked)
            if cells is None and course.is_needed(key):  # it stays, as skipped
                cells = {}
            if (saved and saved.gold) == (None if cells is None else store.codes.gold(cells)):
                return now
            if version != now["version"]:
                raise StaleError(
                    "This row has been labelled elsewhere meanwhile.", "Check it.", "row_changed"
                )
            if cells is None:
                store.remove(key)
            else:
                self._put(course, key, cells)
            self.worker.wake()
            return self._row(course, key)

    def row(self, key: str) -> Json:
        with self._lock:
            return self._row(self._course(), key)

    def history(self, before: int | None, count: int, *, skipped: bool = False) -> Json:
        with self._lock:
            course = self._course()
            rows, questions = list(enumerate(course.store.rows.items()))[:before], course.learner.questions
            found = [
                (at, key) for at, (key, row) in rows[::-1] if not skipped or len(row.gold) < len(questions)
            ]
            shown = [self._row(course, key) for _, key in found[:count]]
        return {"rows": shown, "before": found[count - 1][0] if len(found) > count else None}

    def doubts(self) -> Json:
        with self._lock:
            course, shown = self._course(), []
            for doubt in self._doubts(course):
                codes = course.store.codes
                (name, option), ids = codes.owners[doubt.question], codes.ids[doubt.question]
                labels = {"label": ids[doubt.label], "suggested": ids[doubt.suggested]}
                about = {"field": name, "option": option, "probability": doubt.probability}
                shown.append({"row": self._row(course, doubt.key), **about, **labels})
        return {"doubts": shown}

    def confirm(self, key: str, field: str) -> None:
        with self._lock:
            course, record = self._course(), self.workspace.record
            owners, doubts = course.store.codes.owners, course.learner.learnt.doubts
            right = {
                _confirmation(course, d) for d in doubts if d.key == key and owners[d.question][0] == field
            }
            self.workspace.save_record(replace(record, confirmed=record.confirmed | right))

    def schema(self) -> Json:
        course = self.worker.course
        fields = describe(course.store.codes.schema) if course else []
        return {"revision": course and course.revision, "fields": fields, "starters": self._starters}

    def try_schema(self, fields: Sequence[Described], start: int, count: int) -> Json:
        """On rows that can never test a promise."""
        course, draw = self.worker.course, self.workspace.draw
        if not fields:
            return {
                "fields": [],
                "rows": [self._unlabelled(row) for row in draw.choosable[start : start + count]],
            }
        schema = read_edit(fields, course.store.codes.schema if course else None).schema
        learner = Learner(self._reader, AnswerCodes(schema), field_promises(schema, None))
        rows = list(islice(filter(learner.usable, draw.choosable), start, start + count))
        suggestions = map(learner.suggestion, learner.states.read([row.text for row in rows]))
        shown = [
            self._unlabelled(row) | {"suggestion": own} for row, own in zip(rows, suggestions, strict=True)
        ]
        return {"fields": describe(schema), "rows": shown}

    def edit_schema(
        self, revision: str | None, fields: Sequence[Described], *, dry_run: bool = False
    ) -> Json:
        with self._lock:
            workspace, old = self.workspace, self._course(revision) if self.worker.course else None
            store, record = workspace.edited(read_edit(fields, old.store.codes.schema if old else None))
            course = Course(workspace, store, record, self._reader, self._queue, self._lock)
            begun = course.begin(record)
            notes = store.notes + _retests(course, record, begun)
            if not dry_run and course.revision != revision:
                workspace.save_schema(store, begun)
                self.worker.take(course)
        return {"revision": revision if dry_run else course.revision, "notes": notes}

    def finish(self, *, promise: bool = True, refit: bool = True) -> Json:
        if not any(row.gold for row in self._course().store.rows.values()):
            raise SaysoError("There are no labels yet.", "Label some rows first.")
        self.worker.ask_to_finish(promise=promise, refit=refit)
        state: Json = self.status()["finish"]
        return state

    @cached_property
    def _starters(self) -> list[Described]:
        return starters(self.workspace.draw.table, self.workspace.draw.state.names)

    def _course(self, revision: str | None = "") -> Course:
        course = self.worker.course
        if course is None or revision not in ("", course.revision):
            raise StaleError("The schema has changed, or there is none yet.", "Reload it.", "schema_changed")
        return course

    def _put(self, course: Course, key: str, cells: Json) -> None:
        rows, usable = course.store.rows, course.learner.usable
        new = None if key in rows else self.workspace.draw.get(key)
        chosen = not self._queue.is_in_turn(key, rows, usable)
        # A row that was reviewed out of turn tests once the draw comes to it. Else the draw would lack hard ones.
        passed = self._queue.passed({*rows, key}, usable, new.rank if new and not chosen else 0)
        early = (own for own in passed if own not in rows or rows[own].chosen)
        course.store.put(new or key, cells, chosen, filter(course.tests, early))

    def _row(self, course: Course, key: str) -> Json:
        draw, saved = self.workspace.draw, course.store.rows.get(key)
        drawn = draw.get(key) if saved else draw.find(key)
        if saved:
            answers = course.store.codes.answers(saved.gold)
            shown = self._view(key, course.store.state(key), drawn, saved.chosen) | {
                "answers": answers,
                "version": hashlib.sha256(json.dumps(answers).encode()).hexdigest()[:12],
                "counted": any(trial.counted.get(key) is not None for trial in course.trials.values()),
            }
        elif drawn:
            shown = self._unlabelled(drawn)
        else:
            raise StaleError("The input has no such row.", "Reload the page.", "no_row")
        if shown["kind"] == "chosen" and not course.tests(key):
            text = saved.text if saved else drawn and drawn.text
            shown["suggestion"] = course.learner.suggestion(course.learner.readings.get(text or ""))
        return shown

    def _unlabelled(self, drawn: Drawn) -> Json:
        draw = self.workspace.draw
        return self._view(drawn.key, draw.own_state(drawn), drawn, not draw.is_random(drawn.key))

    def _view(self, key: str, state: object, drawn: Drawn | None, chosen: bool) -> Json:
        draw = self.workspace.draw
        parts = zip(draw.state.names, draw.texts(state), strict=True)
        return {
            "key": key,
            "parts": [{"name": name, "text": text} for name, text in parts],
            "where": drawn and draw.place(drawn),
            "kind": "chosen" if chosen else "random",
            "answers": None,
            "version": "",
            "suggestion": None,
            "counted": False,
        }

    def _doubts(self, course: Course) -> list[Doubt]:
        rows, learner, confirmed = course.store.rows, course.learner, self.workspace.record.confirmed
        standing = (
            doubt
            for doubt in learner.learnt.doubts
            if doubt.key in rows and learner.questions[doubt.question].label(rows[doubt.key]) == doubt.label
            if _confirmation(course, doubt) not in confirmed and not course.tests(doubt.key)
        )
        return list(islice(standing, _DOUBTS))

    def _to_review(self, course: Course) -> list[Drawn]:
        rows = course.store.rows
        return [row for key in course.abstained if key not in rows and (row := self.workspace.draw.get(key))]


def _confirmation(course: Course, doubt: Doubt) -> str:
    return f"{doubt.key} {doubt.question} {course.store.codes.ids[doubt.question][doubt.label]}"


def _retests(course: Course, before: Record, after: Record) -> list[str]:
    """What an edit does to each field's test."""
    notes = []
    for question, (name, _) in course.store.codes.owners.items():
        old, new = before.questions.get(question), after.questions[question]
        if old is None and course.store.rows:
            notes.append(f"Field {show(name)} asks something new, which earlier rows have no label for.")
        elif old and old.current and old.current != new.current and old.trial.counted:
            lost = "loses its promise for now" if old.trial.standing else "starts its test again"
            notes.append(
                f"Field {show(name)} {lost}. The rows so far will teach it, and new random rows will test it."
            )
    return list(dict.fromkeys(notes))
