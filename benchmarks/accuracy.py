"""Accuracy with no labels and with a few, and how often a fitted model answers.

    python benchmarks/accuracy.py DATA [suite] [banking77] [abstain] [drift] [speed]

DATA holds a folder per task, with questions.json, train.jsonl and test.jsonl. Each task is asked its one
field. What the model makes of each row is kept in --cache, so a second run takes seconds. The comparison
with all-MiniLM-L6-v2 needs the torch extra.
"""

import argparse
import functools
import hashlib
import json
import os
import random
import statistics
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import sayso
from sayso.checkpoint.source import DEFAULT_MODEL
from sayso.decide.head import softmax
from sayso.decide.readers.reader import FieldGroup, Reading
from sayso.learn.example_reader import read_examples
from sayso.learn.examples import Example, run_examples
from sayso.learn.field_fit import fit_field
from sayso.learn.fitting import field_data, head_layers
from sayso.learn.heads import FieldData
from sayso.learn.linear import folds
from sayso.learn.summary import logit_figures
from sayso.schema import Schema, read_schema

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
FIELDS = SUITE | {"banking77": "intent"}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEST_ROWS = 300

load = functools.cache(lambda name, precision: sayso.load(name, precision=precision))


@dataclass(frozen=True)
class Task:
    name: str
    data: Path
    cache: Path
    model: str = DEFAULT_MODEL
    precision: str = "auto"

    @property
    def field(self) -> str:
        return FIELDS[self.name]

    @functools.cached_property
    def schema(self) -> Schema:
        return Schema({self.field: read_schema(self.data / self.name / "questions.json")[self.field]})

    def rows(self, split: str, count: int) -> list[dict]:
        rows = map(json.loads, (self.data / self.name / f"{split}.jsonl").read_text("utf-8").split("\n")[:-1])
        return [row for row in rows if self.field in row["gold"]][:count]

    def examples(self, split: str, count: int = TEST_ROWS) -> list[Example]:
        return list(read_examples(self.rows(split, count), self.schema).rows)

    def readings(self, examples: list[Example]) -> dict[str, Reading]:
        """With every layer's states, so that the cache outlives a change in the layers that heads read."""
        reader = load(self.model, self.precision).jobs.decider.reader
        engine, info = reader.engine, reader.engine.runtime.info
        prompt = reader.write_prompt(self.schema, isolate=False)
        key = json.dumps([asdict(prompt), engine.checkpoint.fingerprint, info.name, info.precision])
        folder = self.cache / f"{self.name}-{digest(key)}"
        folder.mkdir(parents=True, exist_ok=True)
        paths = {example.text: folder / f"{digest(example.text)}.npz" for example in examples}
        new = list({e.text: e for e in examples if not paths[e.text].exists()}.values())
        plan = reader.plan(
            FieldGroup(prompt, frozenset(self.schema), layers=tuple(range(1, info.layers + 1)))
        )
        read = run_examples(engine, new, lambda example: reader.read([plan], example.text), None)
        for example, found in zip(new, read, strict=True):
            draft = folder / f"draft-{os.getpid()}.npz"
            reading = found.groups[0][self.field]
            np.savez(draft, scores=reading.scores, cue=reading.cue, mean=reading.mean)
            draft.replace(paths[example.text])
        readings = {}
        for text, path in paths.items():
            with np.load(path) as stored:
                readings[text] = Reading(stored["scores"], stored["cue"], stored["mean"])
        return readings

    def arrays(self, examples: list[Example]) -> FieldData:
        """What `Model.fit` would estimate from."""
        used = [layer - 1 for layer in head_layers(load(self.model, self.precision).runtime.info.layers)]
        readings = {
            t: Reading(r.scores, r.cue[used], r.mean[used]) for t, r in self.readings(examples).items()
        }
        return field_data(examples, readings, self.field, self.schema[self.field])

    def test(self, count: int = TEST_ROWS) -> FieldData:
        """Every row counts, copies included."""
        examples = self.examples("test", count)
        rows = [self.arrays([example]) for example in examples]
        parts = [
            np.concatenate([getattr(row, name) for row in rows]) for name in ("scores", "features", "labels")
        ]
        return FieldData(*parts, np.arange(len(rows)), rows[0].ordered)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def fitted_figures(train: FieldData, test: FieldData, max_error: float | None = None):
    found = fit_field(train, max_error)
    return logit_figures(found.estimate.apply(test), test, found.threshold)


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


def table(headings: list[str], rows: list[list]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(
            "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row) + " |"
        )
    print(flush=True)


def unfitted(task) -> None:
    """The suite with no labels, which takes a fraction of the time."""
    accuracies = {}
    for each in map(task, SUITE):
        model = load(each.model, each.precision)
        accuracies[each.name] = model.evaluate(each.rows("test", TEST_ROWS), each.schema)[each.field].accuracy
        print(f"{each.name}: {accuracies[each.name]:.3f}", flush=True)
    print(f"Mean: {statistics.mean(accuracies.values()):.3f}")


def suite(task) -> None:
    """The figures for 32 labels are the mean over nine disjoint sets of them."""
    few, rows = [slice(start, start + 32) for start in range(0, 288, 32)], []
    for each in map(task, SUITE):
        train = each.examples("train", 300)
        each.readings(train + each.examples("test"))
        test = each.test()
        raw, full = logit_figures(test.scores, test), fitted_figures(each.arrays(train), test)
        small = [fitted_figures(each.arrays(train[part]), test).accuracy for part in few]
        peer = statistics.mean(encoder_accuracy(each, train, part) for part in few)
        accuracies = raw.commonest_accuracy, raw.accuracy, statistics.mean(small), min(small), full.accuracy
        errors = raw.calibration_error, full.calibration_error
        rows.append([each.name, *accuracies, *errors, peer, encoder_accuracy(each, train, slice(300))])
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0).tolist()])
    headings = ["Task", "Commonest label", "0 labels", "32", "32, worst set", "300"]
    table([*headings, "Calibration error, 0", "300", "MiniLM, 32", "300"], rows)


def banking77(task) -> None:
    each, rows = task("banking77"), []
    train = each.examples("train", 1000)
    each.readings(train + each.examples("test"))
    test = each.test()
    rows.append(
        [0, logit_figures(test.scores, test).accuracy, logit_figures(test.scores, test).calibration_error, ""]
    )
    for count in (300, 1000):
        found = fitted_figures(each.arrays(train[:count]), test)
        rows.append(
            [count, found.accuracy, found.calibration_error, encoder_accuracy(each, train, slice(count))]
        )
    table(["banking77 labels", "Accuracy", "Calibration error", "MiniLM"], rows)


def abstain(task) -> None:
    """With max_error=0.05. Each seed draws 300 of the 600 train rows."""
    rows = []
    for each in map(task, ("snips", "sms-spam")):
        train = each.examples("train", 600)
        each.readings(train + each.examples("test"))
        test = each.test()
        for seed, chosen in [
            ("", train),
            *((seed, random.Random(seed).sample(train, 300)) for seed in range(5)),
        ]:
            found = fitted_figures(each.arrays(chosen), test, 0.05)
            rows.append([each.name, len(chosen), seed, found.answered, found.answered_error or 0.0])
    table(["Task", "Labels", "Seed", "Answered", "Wrong among those"], rows)


def drift(task) -> None:
    """Fits with max_error=0.05 on 300 labels at the default precision, applied there and in fp32 to 200 test rows."""
    rows = []
    for name in ("snips", "sms-spam", "sst5"):
        home, away = task(name), task(name, precision="fp32")
        if not (home.data / name).is_dir():
            continue
        for each in (home, away):
            each.readings(each.examples("test", 200))
        found, tests = (
            fit_field(home.arrays(home.examples("train", 300)), 0.05),
            [home.test(200), away.test(200)],
        )
        logits = [found.estimate.apply(test) for test in tests]
        here, there = map(softmax, logits)
        moved = np.abs(here - there).max(axis=1)
        rows.append([name, moved.mean(), moved.max(), int((here.argmax(1) != there.argmax(1)).sum())])
        for own, test in zip(logits, tests, strict=True):
            figures = logit_figures(own, test, found.threshold)
            rows[-1] += [figures.answered, figures.answered_error or 0.0]
    headings = ["Task", "Mean move of a probability in fp32", "Largest", "Answers changed"]
    table([*headings, "Answered", "Wrong among those", "Answered in fp32", "Wrong in fp32"], rows)


def speed(task) -> None:
    """Through the public interface: fit on 32 rows, save, load, and time whole calls in turn."""
    rows = []
    for each in map(task, ("snips", "sms-spam")):
        plain = load(each.model, each.precision)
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
    parts = {part.__name__: part for part in (unfitted, suite, banking77, abstain, drift, speed)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "sayso-accuracy")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    task = functools.partial(
        Task, data=arguments.data, cache=arguments.cache, model=arguments.model, precision=arguments.precision
    )
    print(load(arguments.model, arguments.precision), end="\n\n")
    for name in arguments.parts or parts:
        parts[name](task)


if __name__ == "__main__":
    main()
