"""Accuracy with no labels and with a few, and how often a fitted model answers.

    python benchmarks/accuracy.py DATA PART ...

With no labels: panel, unfitted (the suite), hwu64 and stability.
With labels: suite, minilm, abstain, drift and speed.

DATA holds a folder per task, with questions.json, train.jsonl and test.jsonl. Each task is asked its one
field. What the model makes of each row is kept in sayso's cache, so a second run takes seconds. The comparison
with all-MiniLM-L6-v2 needs the torch extra, and keeps its embeddings in --cache.
"""

import argparse
import functools
import hashlib
import json
import random
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import no_labels
import numpy as np
from no_labels import SUITE, table
from scipy.optimize import minimize

import sayso
from sayso.checkpoint.source import DEFAULT_MODEL
from sayso.decide.fit import Fit
from sayso.decide.head import softmax
from sayso.learn.example_reader import read_examples
from sayso.learn.examples import Example, Examples
from sayso.learn.field_data import field_data, field_rows
from sayso.learn.field_fit import fit_field
from sayso.learn.field_summary import outcomes
from sayso.learn.fitting import fit_examples
from sayso.learn.heads import FieldData
from sayso.learn.linear import folds
from sayso.learn.metrics import Figures, figures
from sayso.learn.readings import StateReader
from sayso.schema import Schema, read_schema

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CACHE = Path(tempfile.gettempdir()) / "sayso-accuracy"
TEST_ROWS = 300
FEW = [slice(start, start + 32) for start in range(0, 288, 32)]

load = functools.cache(
    lambda name, precision, adapter: sayso.load(name, precision=precision, adapter=adapter)
)


@dataclass(frozen=True)
class Task:
    name: str
    data: Path
    cache: Path = CACHE
    model: str = DEFAULT_MODEL
    precision: str = "auto"
    adapter: str = "auto"

    @property
    def field(self) -> str:
        return SUITE[self.name]

    @functools.cached_property
    def schema(self) -> Schema:
        return Schema({self.field: read_schema(self.data / self.name / "questions.json")[self.field]})

    def rows(self, split: str, count: int) -> list[dict]:
        rows = map(json.loads, (self.data / self.name / f"{split}.jsonl").read_text("utf-8").split("\n")[:-1])
        return [row for row in rows if self.field in row["gold"]][:count]

    def examples(self, split: str, count: int = TEST_ROWS) -> list[Example]:
        return list(read_examples(self.rows(split, count), self.schema).rows)

    @functools.cached_property
    def states(self) -> StateReader:
        return StateReader(load(self.model, self.precision, self.adapter).jobs.decider.reader, self.schema)

    def train(self, examples: list[Example]) -> FieldData:
        """What `Model.fit` would estimate from."""
        return self.arrays(field_rows(examples, self.field, self.schema[self.field]))

    def arrays(self, examples: list[Example]) -> FieldData:
        """Every row counts, copies included."""
        return field_data(self.states, examples, self.states.read_examples(examples), self.field)

    def fit(self, examples: list[Example], max_error: float | None) -> Fit:
        model = load(self.model, self.precision, self.adapter)
        return fit_examples(model.jobs.engine, Examples(examples, []), max_error).fit


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def fitted_figures(train: FieldData, test: FieldData) -> Figures:
    return figures(outcomes(test, answers=fit_field(train).answers(test)))


def apply_fit(states: StateReader, fit: Fit, name: str, examples: list[Example]):
    """The rows' logits and figures, as `Model.evaluate` would give them, but from cached readings."""
    readings = states.read_examples(examples)
    data, own = field_data(states, examples, readings, name), [readings[e.text] for e in examples]
    logits, fitted = states.logits(fit.fields, name, own), fit.fields[name]
    chosen, abstained = fitted.answers(data.scores, logits)
    abstained |= fitted.promised & states.unfamiliar(fit, own)
    return logits, figures(outcomes(data, answers=(logits, chosen, abstained)))


@functools.cache
def _encoder():
    from transformers import AutoModel, AutoTokenizer

    return AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER).eval()


def embed(task: Task, examples: list[Example]) -> np.ndarray:
    path = task.cache / f"encoder-{digest(json.dumps([ENCODER, [e.text for e in examples]]))}.npy"
    if not path.exists():
        import torch

        tokenizer, encoder = _encoder()
        with torch.inference_mode():
            inputs = (
                tokenizer(e.text, truncation=True, max_length=256, return_tensors="pt") for e in examples
            )
            means = np.stack([encoder(**each).last_hidden_state[0].mean(0).numpy() for each in inputs])
        task.cache.mkdir(parents=True, exist_ok=True)
        np.save(path, means / np.linalg.norm(means, axis=1, keepdims=True))
    return np.load(path)


def logistic(features: np.ndarray, labels: np.ndarray, options: int, penalty: float):
    def loss(flat):
        weights = flat.reshape(-1, options)
        misses = softmax(features @ weights[1:] + weights[0])
        total = (
            penalty / 2 * np.square(weights[1:]).sum() - np.log(misses[np.arange(len(labels)), labels]).sum()
        )
        misses[np.arange(len(labels)), labels] -= 1
        return total, np.vstack([misses.sum(axis=0), features.T @ misses + penalty * weights[1:]]).ravel()

    start = np.zeros((features.shape[1] + 1) * options)
    weights = minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-6).x.reshape(-1, options)
    return lambda rows: (rows @ weights[1:] + weights[0]).argmax(axis=1)


def encoder_accuracy(task: Task, train: list[Example], rows: slice) -> float:
    """A logistic head on sentence embeddings, with its penalty chosen by cross-validation."""
    test, values = task.examples("test"), [option.value for option in task.schema[task.field].options]
    labels, truth = (
        np.array([values.index(e.gold[task.field]) for e in part]) for part in (train[rows], test)
    )
    features = embed(task, train)[rows]

    def right(penalty: float) -> int:
        return sum(
            (
                logistic(features[inside], labels[inside], len(values), penalty)(features[out]) == labels[out]
            ).sum()
            for inside, out in folds(np.arange(len(labels)))
        )

    head = logistic(features, labels, len(values), max((0.01, 0.03, 0.1, 0.3, 1), key=right))
    return float((head(embed(task, test)) == truth).mean())


def suite(task) -> None:
    """The figures for 32 labels are the mean over nine disjoint sets of them."""
    rows = []
    for each in map(task, SUITE):
        train, test = each.examples("train", 300), each.arrays(each.examples("test"))
        raw, full = figures(outcomes(test)), fitted_figures(each.train(train), test)
        small = [fitted_figures(each.train(train[part]), test).accuracy for part in FEW if train[part]]
        accuracies = raw.commonest_accuracy, raw.accuracy, statistics.mean(small), min(small), full.accuracy
        rows.append([each.name, *accuracies, raw.calibration_error, full.calibration_error])
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0).tolist()])
    headings = ["Task", "Commonest label", "0 labels", "32", "32, worst set", "300"]
    table([*headings, "Calibration error, 0", "300"], rows)


def minilm(task) -> None:
    """The suite's peer, on the same labels."""
    rows = []
    for each in map(task, SUITE):
        train = each.examples("train", 300)
        few = statistics.mean(encoder_accuracy(each, train, part) for part in FEW)
        rows.append([each.name, few, encoder_accuracy(each, train, slice(300))])
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0).tolist()])
    table(["Task", "MiniLM, 32", "300"], rows)


def abstain(task) -> None:
    """With max_error=0.05. Each seed draws 300 of the 600 train rows."""
    rows = []
    for each in map(task, ("snips", "sms-spam")):
        train = each.examples("train", 600)
        for seed, chosen in [
            ("", train),
            *((seed, random.Random(seed).sample(train, 300)) for seed in range(5)),
        ]:
            _, found = apply_fit(each.states, each.fit(chosen, 0.05), each.field, each.examples("test"))
            rows.append([each.name, len(chosen), seed, found.answered, found.answered_error or 0.0])
    table(["Task", "Labels", "Seed", "Answered", "Wrong among those"], rows)


def drift(task) -> None:
    """Fits with max_error=0.05 on 300 labels at the default precision, applied there and in fp32 to 200 test rows."""
    rows = []
    for name in ("snips", "sms-spam", "sst5"):
        home, away = task(name), task(name, precision="fp32")
        if not (home.data / name).is_dir():
            continue
        fit, test = home.fit(home.examples("train", 300), 0.05), home.examples("test", 200)
        applied = [apply_fit(each.states, fit, each.field, test) for each in (home, away)]
        here, there = (softmax(logits) for logits, _ in applied)
        moved = np.abs(here - there).max(axis=1)
        rows.append([name, moved.mean(), moved.max(), int((here.argmax(1) != there.argmax(1)).sum())])
        for _, found in applied:
            rows[-1] += [found.answered, found.answered_error or 0.0]
    headings = ["Task", "Mean move of a probability in fp32", "Largest", "Answers changed"]
    table([*headings, "Answered", "Wrong among those", "Answered in fp32", "Wrong in fp32"], rows)


def speed(task) -> None:
    """Through the public interface: fit on 32 rows, save, load, and time whole calls in turn."""
    rows = []
    for each in map(task, ("snips", "sms-spam")):
        plain = load(each.model, each.precision, each.adapter)
        with tempfile.TemporaryDirectory() as folder:
            plain.fit(each.rows("train", 32), each.schema).save(folder)
            fitted = sayso.load(folder)
        seconds = [[], []]
        for row in each.rows("test", 31):
            for model, times in zip((plain, fitted), seconds, strict=True):
                began = time.perf_counter()
                model.decide(row["state"], each.schema)
                times.append(time.perf_counter() - began)
        summary = fitted.fit_summary.fields[each.field]
        medians = [round(1000 * statistics.median(times[1:])) for times in seconds]
        ratio = statistics.median(b / a for a, b in list(zip(*seconds, strict=True))[1:])
        rows.append([each.name, summary.method, max(summary.layers, default=""), *medians, ratio])
    table(["Task", "Method", "Deepest layer read", "Unfitted, ms", "Fitted, ms", "Median ratio"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (suite, minilm, abstain, drift, speed)}
    known = [*no_labels.PARTS, *parts]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(known)}; default: all")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--adapter", default="auto", help="auto, none or a file")
    parser.add_argument(
        "--split", default="test", choices=["test", "train"], help="for the parts with no labels"
    )
    parser.add_argument(
        "--rows", type=int, default=TEST_ROWS, help="of each task, for the parts with no labels"
    )
    parser.add_argument("--cache", type=Path, default=CACHE)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(known):
        parser.error(f"there is no part {unknown.pop()}")
    loading = {"model": arguments.model, "precision": arguments.precision, "adapter": arguments.adapter}
    task = functools.partial(Task, data=arguments.data, cache=arguments.cache, **loading)
    print(model := load(*loading.values()), end="\n\n")
    bench = no_labels.Bench(model, arguments.data, arguments.split, arguments.rows)
    for name in arguments.parts or known:
        if name in parts:
            parts[name](task)
        else:
            no_labels.PARTS[name](bench)


if __name__ == "__main__":
    main()
