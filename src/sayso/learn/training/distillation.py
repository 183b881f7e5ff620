"""The probabilities that each row is trained towards: its labels, or else a teacher's."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Scores
from sayso.decide.adapter.loading import is_shipped
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.prompt import canonical_options
from sayso.learn.examples import Example, run_examples
from sayso.learn.training.folders import TrainingResume
from sayso.learn.training.settings import Update, Watcher
from sayso.messages import quantity

Distributions = dict[str, Scores]  # by field, in canonical order

_SAVE_SECONDS = 15.0


def one_hot_targets(row: Example) -> Distributions:
    return {
        name: np.array([option.value == gold for option in canonical_options(row.schema[name])], np.float64)
        for name, gold in row.gold.items()
    }


@dataclass(frozen=True)
class Teacher:
    decider: Decider
    isolate: bool | None
    identity: str  # as resume folders hold it


def choose_teacher(decider: Decider, unfinished: str | None) -> Teacher:
    """`unfinished` is the teacher of a run to resume. One from before adapters goes on as it began."""
    old = Decider(decider.engine, decider.fit, decider.reader.before_adapters)
    adapter = decider.engine.adapter
    if unfinished == old.identity and (adapter is None or is_shipped(adapter)):
        return Teacher(old, False, old.identity)
    return Teacher(decider, None, f"{decider.identity}+own layout")


def teacher_targets(
    teacher: Teacher, rows: Sequence[Example], truncate: bool, resume: TrainingResume, watch: Watcher
) -> list[Distributions]:
    """For the fields that have no label. The teacher may take longer than the training, so this resumes too."""
    asked = [row for row in rows if len(row.gold) < len(row.schema)]
    # Resume folders hold the probabilities under the key "odds".
    tensors, numbers = resume.load("teacher") or ({"odds": np.zeros(0, np.float32)}, {"rows": 0})
    found, done, saved = [tensors["odds"]], numbers["rows"], time.monotonic()
    settings, rest = DecideSettings(teacher.isolate, truncate=truncate), asked[done:]
    decider = teacher.decider
    decisions = run_examples(
        decider.engine, rest, lambda row: decider.job(row.text, row.schema, settings), None
    )
    for count, (row, decision) in enumerate(zip(rest, decisions, strict=True), done + 1):
        for name in sorted(row.schema):
            by_value, options = decision[name].probabilities, canonical_options(row.schema[name])
            found.append(np.array([by_value[option.value] for option in options], np.float32))
        if count == len(asked) or time.monotonic() - saved >= _SAVE_SECONDS:
            resume.save("teacher", {"odds": np.concatenate(found)}, {"rows": count})
            saved = time.monotonic()
        note = f"The teacher answered {quantity(count, 'row')}." if count == len(asked) else None
        watch(Update("Asking the teacher", count / len(asked), note, count))
    flat, start = np.concatenate(found).astype(np.float64), 0
    targets: list[Distributions] = [{} for _ in rows]
    for row, own in zip(rows, targets, strict=True):
        for name in sorted(row.schema) if len(row.gold) < len(row.schema) else ():
            own[name] = flat[start : (start := start + len(row.schema[name].options))]
    return targets
