"""The parts of accuracy.py that use no labels: the panel, the suite, many options and stability."""

import functools
import json
import statistics
from dataclasses import dataclass
from pathlib import Path

import sayso
from sayso.schema import Schema, YesNo, read_schema

SUITE = {
    "ag-news": "topic",
    "sst5": "sentiment",
    "trec": "answer_type",
    "tweet-emotion": "emotion",
    "snips": "intent",
    "sms-spam": "spam",
    "rte": "entailed",
    "airline-tweets": "problem",
    "cebab-restaurant": "service",
}
MANY_OPTIONS = {"hwu64": "intent"}
PANEL = ("nlupp-hotels", "airline-flags", "diner-flags")
LAYOUTS = {"isolated": None, "shared": False}  # the first is the default


@dataclass(frozen=True, eq=False)
class Bench:
    """A model, and the first `count` rows of each task's `split`."""

    model: sayso.Model
    data: Path
    split: str
    count: int

    def task(self, name: str, field: str | None = None) -> tuple[Schema, list[dict]]:
        """One field, or else all the yes/no ones, and the rows that label any of them."""
        questions = read_schema(self.data / name / "questions.json")
        asked = [field] if field else [n for n, question in questions.items() if isinstance(question, YesNo)]
        lines = (self.data / name / f"{self.split}.jsonl").read_text("utf-8").split("\n")[:-1]
        rows = [row for row in map(json.loads, lines) if row["gold"].keys() & asked]
        return Schema({n: questions[n] for n in asked}), rows[: self.count]

    def answers(self, schema: Schema, rows: list[dict], isolate: bool | None = None) -> list[dict]:
        decisions = self.model.decide_many([row["state"] for row in rows], schema, isolate=isolate)
        return [decision.values for decision in decisions]


def table(headings: list[str], rows: list[list]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(
            "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row) + " |"
        )
    print(flush=True)


def means(rows) -> list[float]:
    return [statistics.fmean(column) for column in zip(*rows, strict=True)]


def field_figures(name: str, rows: list[dict], answers: list[dict]) -> tuple[float, float, float]:
    """Balanced accuracy (the mean recall of the labels that occur), plain accuracy, and the commonest label's."""
    by_label: dict[object, list[bool]] = {}
    for row, found in zip(rows, answers, strict=True):
        if name in row["gold"]:
            by_label.setdefault(row["gold"][name], []).append(found[name] == row["gold"][name])
    groups = by_label.values()
    total = sum(map(len, groups))
    return (
        statistics.fmean(map(statistics.fmean, groups)),
        sum(map(sum, groups)) / total,
        max(map(len, groups)) / total,
    )


def mixed_fields(schema: Schema, rows: list[dict]) -> list[str]:
    """A field with only one kind of label in these rows has no balanced accuracy."""
    return [name for name in schema if len({row["gold"][name] for row in rows if name in row["gold"]}) > 1]


def panel_figures(schema: Schema, rows: list[dict], answers: list[dict]) -> list[float]:
    """The means over its fields."""
    return means(field_figures(name, rows, answers) for name in mixed_fields(schema, rows))


@functools.cache
def panel_answers(bench: Bench, task: str, isolate: bool | None) -> list[dict]:
    return bench.answers(*bench.task(task), isolate)


def panel(bench: Bench) -> None:
    """Each task's yes/no fields, asked together."""
    rows = []
    for layout, isolate in LAYOUTS.items():
        found = {
            task: panel_figures(*bench.task(task), panel_answers(bench, task, isolate)) for task in PANEL
        }
        rows += [
            [layout, task, *figures] for task, figures in (found | {"mean": means(found.values())}).items()
        ]
    table(["Layout", "Task", "Balanced accuracy", "Accuracy", "Commonest answer"], rows)


def _each_alone(bench: Bench, tasks: dict[str, str]) -> None:
    found = {}
    for task, field in tasks.items():
        schema, rows = bench.task(task, field)
        figures = bench.model.evaluate([row | {"gold": {field: row["gold"][field]}} for row in rows], schema)[
            field
        ]
        found[task] = [figures.accuracy, figures.commonest_accuracy, figures.calibration_error]
    found |= {"mean": means(found.values())} if len(found) > 1 else {}
    table(
        ["Task", "Accuracy", "Commonest label", "Calibration error"],
        [[task, *own] for task, own in found.items()],
    )


def unfitted(bench: Bench) -> None:
    _each_alone(bench, SUITE)


def hwu64(bench: Bench) -> None:
    _each_alone(bench, MANY_OPTIONS)


def stability(bench: Bench) -> None:
    """The share of the panel's answers that change without every second field, and under names such as q1."""
    lines = []
    for layout, isolate in LAYOUTS.items():
        for task in PANEL:
            (schema, rows), usual = bench.task(task), panel_answers(bench, task, isolate)
            names, shares = list(schema), []
            for kept in (
                {name: name for name in names[::2]},
                {name: f"q{n}" for n, name in enumerate(names, 1)},
            ):
                found = bench.answers(Schema({new: schema[old] for old, new in kept.items()}), rows, isolate)
                pairs = zip(usual, found, strict=True)
                shares.append(
                    statistics.fmean(a[old] != b[new] for a, b in pairs for old, new in kept.items())
                )
            lines.append([layout, task, *shares])
    table(["Layout", "Task", "Changed by the other fields", "Changed by renaming"], lines)


PARTS = {part.__name__: part for part in (panel, unfitted, hwu64, stability)}
