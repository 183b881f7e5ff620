"""Trained encoders and the head on a sentence encoder, beside the default model.

    python benchmarks/encoder.py DATA [trained] [distilled] [sentence] [unseen] [order] [speed] [bundles]

DATA holds a folder per task, with questions.json, train.jsonl and test.jsonl. Each model is made when a part
first needs it, and is kept in --work with its answers, so a second run takes seconds and a killed one resumes.
Training needs the torch extra. Accuracy is on each task's first 300 test rows.
"""

import argparse
import functools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from accuracy import ENCODER, SUITE, TEST_ROWS, table
from peers import describe_machine

import sayso
from sayso.decide.prompt import Prompt, write_encoder_prompt
from sayso.decide.readers import open_reader
from sayso.decide.readers.reader import FieldGroup
from sayso.decide.states import state_text
from sayso.learn import train_encoder
from sayso.runtime.packing import run_packed
from sayso.schema import Schema, read_schema

CEBAB, MIX = "cebab-restaurant", "mix-natural-instructions"
EPOCHS = {CEBAB: 3, "airline-tweets": 1, "snips": 1}
FIELDS = SUITE | {"banking77": "intent"}
TEACHER_LABELS, UNLABELLED = 300, 900
MIX_ROWS, MIX_CHARACTERS = 5000, 400  # about 15,000 rows are that short

# An encoder reads its questions again for every row, so these are short. A language model caches its own, and
# gets the task's full wording.
_ASPECTS = ("food", "service", "ambiance", "noise")
SHORT = {name: sayso.Choice(f"{name}?", ["positive", "negative", "not mentioned"]) for name in _ASPECTS}
SHORT["stars"] = sayso.Score("stars?", ["terrible", "poor", "average", "good", "excellent"])


@dataclass(frozen=True)
class Bench:
    data: Path
    work: Path
    threads: int
    tasks: tuple[str, ...]
    mix_rows: int = MIX_ROWS
    encoder: str = ENCODER

    def rows(self, task: str, split: str, count: int | None = None) -> list[dict]:
        rows = map(json.loads, (self.data / task / f"{split}.jsonl").read_text("utf-8").split("\n")[:-1])
        return [row for row in rows if task == MIX or FIELDS[task] in row["gold"]][:count]

    def schema(self, task: str) -> Schema:
        """The one field that benchmarks/accuracy.py asks."""
        return Schema({FIELDS[task]: read_schema(self.data / task / "questions.json")[FIELDS[task]]})

    def load(self, name: str | None = None) -> sayso.Model:
        return _load(name and str(self.work / name), self.threads)

    def kept(self, name: str, measure: Callable[[], dict]) -> dict:
        path = self.work / f"{name}.json"
        if not path.exists():
            began = time.process_time()
            path.write_text(json.dumps(measure() | {"cpu_seconds": time.process_time() - began}))
        return json.loads(path.read_text())

    def fitted(self, task: str, labels: int = 300, base: str | None = None) -> str:
        name = f"{task}-{'head' if base else 'fitted'}-{labels}"
        schema = read_schema(self.data / task / "questions.json") if task == CEBAB else self.schema(task)

        def fit() -> dict:
            _load(base, self.threads).fit(self.rows(task, "train", labels), schema).save(self.work / name)
            return {}

        self.kept(name, fit)
        return name

    def train(self, name: str, rows: list[dict], schema, **settings) -> str:
        def watch(update) -> None:
            if update.note:
                print(f"{name}: {update.note}", file=sys.stderr, flush=True)

        def run() -> dict:
            done = train_encoder(
                rows,
                self.work / name,
                schema,
                model=self.encoder,
                threads=self.threads,
                overwrite=True,
                watch=watch,
                **settings,
            )
            return {"rows": done.rows + done.held_out, "epochs": done.epochs, "tokens": done.tokens}

        self.kept(name, run)
        return name

    def trained(self, task: str) -> str:
        schema = SHORT if task == CEBAB else self.schema(task)
        return self.train(task, self.rows(task, "train"), schema, epochs=EPOCHS[task])

    def mixed(self) -> str:
        """The mix holds no task of the suite, nor a relative of one. Only its short rows are used, for speed."""
        short = [
            row
            for row in self.rows(MIX, "train")
            if len(state_text(row["state"]) + json.dumps(row["questions"])) <= MIX_CHARACTERS
        ]
        drawn = random.Random(0).sample(short, min(self.mix_rows, len(short)))
        return self.train(f"mix-{self.mix_rows}", drawn, None, epochs=1)

    def cost(self, name: str) -> dict:
        return json.loads((self.work / f"{name}.json").read_text())

    def figures(self, name: str | None, task: str, schema=None, count: int = TEST_ROWS) -> dict:
        """By field. With no `name`, the default model answers."""

        def evaluate() -> dict:
            found = self.load(name).evaluate(self.rows(task, "test", count), schema)
            fields = {
                f: [found[f].accuracy, found[f].calibration_error] for f in schema or self.load(name).schema
            }
            return {"fields": fields}

        return self.kept(f"{name or 'default'}-on-{task}-{count}", evaluate)["fields"]


_load = functools.cache(lambda name, threads: sayso.load(name, threads=threads))


def trained(bench: Bench) -> None:
    rows, costs = [], []
    for task in bench.tasks:
        ours = bench.figures(bench.trained(task), task)
        theirs = bench.figures(bench.fitted(task), task)
        if len(ours) > 1:
            ours, theirs = ({**f, "mean": np.mean(list(f.values()), axis=0).tolist()} for f in (ours, theirs))
        rows += [[task, f, ours[f][0], theirs[f][0], ours[f][1], theirs[f][1]] for f in ours]
        cost = bench.cost(task)
        costs.append([task, f"{cost['rows']:,}", f"{cost['epochs']:g}", f"{cost['cpu_seconds'] / 60:.1f}"])
    table(["Task", "Field", "Encoder", "Default, 300 labels", "Calibration error, encoder", "Default"], rows)
    table(["Task", "Labelled rows", "Epochs", "CPU minutes"], costs)


def distilled(bench: Bench) -> None:
    """The student gets the teacher's labelled rows, and more rows without their labels."""
    task, teacher = "snips", bench.fitted("snips", TEACHER_LABELS)
    rows = bench.rows(task, "train", TEACHER_LABELS + UNLABELLED)
    rows[TEACHER_LABELS:] = [{"state": row["state"]} for row in rows[TEACHER_LABELS:]]
    names = {
        "The teacher: the default model, fitted": teacher,
        "An encoder trained on those labels alone": bench.train(
            "snips-alone", rows[:TEACHER_LABELS], bench.schema(task), epochs=4
        ),
        f"An encoder that was also distilled on {UNLABELLED:,} unlabelled rows": bench.train(
            "snips-distilled", rows, None, teacher=bench.work / teacher, epochs=2
        ),
    }
    table(
        [f"snips, {TEACHER_LABELS} labels", "Accuracy", "Calibration error", "CPU minutes"],
        [
            [title, *bench.figures(name, task)["intent"], f"{bench.cost(name)['cpu_seconds'] / 60:.1f}"]
            for title, name in names.items()
        ],
    )


def sentence(bench: Bench) -> None:
    rows = []
    for labels in (300, 1000):
        name = bench.fitted("banking77", labels, bench.encoder)
        first, whole = (
            bench.figures(name, "banking77", count=count)["intent"] for count in (TEST_ROWS, 1000)
        )
        rows.append([f"{labels:,}", *first, whole[0], round(bench.cost(name)["cpu_seconds"])])
    table(
        ["banking77 labels", "Accuracy", "Calibration error", "On all 1,000 test rows", "CPU seconds"], rows
    )


def unseen(bench: Bench) -> None:
    """Both models get each task's own wording, and its first 100 test rows."""
    name, rows = bench.mixed(), []
    for task, field in SUITE.items():
        labels = [row["gold"][field] for row in bench.rows(task, "test", 100)]
        found = [bench.figures(model, task, bench.schema(task), 100)[field][0] for model in (name, None)]
        rows.append([task, labels.count(statistics.mode(labels)) / len(labels), *found])
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0).tolist()])
    table(["Task", "Commonest label", "Encoder", "Default model"], rows)
    print(f"It took {bench.cost(name)['cpu_seconds'] / 60:.1f} CPU minutes to train.\n")


def reordered(model: sayso.Model, schema: Schema, states: list) -> list[float]:
    """Each state is read in two different random orders, past the canonical one that `decide` would impose.

    Returns the share of answers that changed, the share that fell on the first slot, and an unbiased model's.
    """
    engine, rng = model.jobs.engine, random.Random(0)
    reader, (branch,) = open_reader(engine), write_encoder_prompt(schema).branches
    count = len(branch.options)

    def job(state):
        orders = [rng.sample(range(count), count)]
        while (other := rng.sample(range(count), count)) == orders[0]:
            pass
        orders.append(other)
        branches = [replace(branch, options=tuple(branch.options[i] for i in order)) for order in orders]
        groups = [FieldGroup(Prompt("", (each,)), frozenset(schema)) for each in branches]
        read = yield from reader.read(groups, state_text(state))
        slots = [int(group[branch.name].scores.argmax()) for group in read.groups]
        return orders[0][slots[0]] != orders[1][slots[1]], slots.count(0) / 2

    found = [task.result() for task in run_packed(engine.driver(), map(job, states))]
    return [*np.mean(found, axis=0).tolist(), 1 / count]


def order(bench: Bench) -> None:
    """A scale's levels are never reordered, so sst5 is left out."""

    def row(name: str, task: str, schema: Schema) -> list[float]:
        states = [row["state"] for row in bench.rows(task, "test", TEST_ROWS)]
        return bench.kept(
            f"{name}-order-{task}", lambda: {"row": reordered(bench.load(name), schema, states)}
        )["row"]

    rows = [
        ["The mix", task, *row(bench.mixed(), task, bench.schema(task))] for task in SUITE if task != "sst5"
    ]
    rows.append(["The mix", "mean", *np.mean([each[2:] for each in rows], axis=0).tolist()])
    for task in bench.tasks:
        schema = Schema({"service": SHORT["service"]}) if task == CEBAB else bench.schema(task)
        rows.append(["That task", task, *row(bench.trained(task), task, schema)])
    table(["Trained on", "Task", "Answers changed", "First slot chosen", "With no bias"], rows)


def speed(bench: Bench) -> None:
    """`decide_many` on the same 24 fresh rows in turn, over three rounds after one to warm up."""
    pairs = [(task, bench.trained(task), bench.fitted(task)) for task in bench.tasks]
    pairs.append(("banking77", bench.fitted("banking77", base=bench.encoder), bench.fitted("banking77")))
    rows = []
    for task, *names in pairs:
        states = [row["state"] for row in bench.rows(task, "test", 74)]
        models, rates = [sayso.load(bench.work / name, threads=bench.threads) for name in names], ([], [])
        for part in (states[:2], states[2:26], states[26:50], states[50:]):
            for model, own in zip(models, rates, strict=True):
                began = time.perf_counter()
                own.append(len(list(model.decide_many(part))) / (time.perf_counter() - began))
        ratios = [ours / theirs for ours, theirs in zip(*rates, strict=True)][1:]
        medians = [f"{statistics.median(own[1:]):.1f}" for own in rates]
        spread = f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
        rows.append([task, *medians, spread])
    print(
        f"Encoders at {models[0].runtime.info.precision}, the default model at {models[1].runtime.info.precision}.\n"
    )
    table(["Task", "Encoder, rows/s", "Fitted default model", "Times as fast"], rows)


def bundles(bench: Bench) -> None:
    script = Path(__file__).with_name("bundles.py")
    given = [bench.data, "--encoder", bench.work / bench.trained("snips"), "--task", "snips"]
    given += ["--threads", str(bench.threads)]
    subprocess.run([sys.executable, script, *given], check=True)


def main() -> None:
    parts = {part.__name__: part for part in (trained, distilled, sentence, unseen, order, speed, bundles)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "sayso-encoder")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--tasks", nargs="+", choices=list(EPOCHS), default=list(EPOCHS), help="to train on")
    parser.add_argument("--mix-rows", type=int, default=MIX_ROWS, help="for `unseen` and `order`")
    parser.add_argument("--encoder", default=ENCODER, help="the checkpoint to start from")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    arguments.work.mkdir(parents=True, exist_ok=True)
    describe_machine(arguments.threads)
    bench = Bench(
        arguments.data,
        arguments.work,
        arguments.threads,
        tuple(arguments.tasks),
        arguments.mix_rows,
        arguments.encoder,
    )
    for name in arguments.parts or parts:
        parts[name](bench)


if __name__ == "__main__":
    main()
