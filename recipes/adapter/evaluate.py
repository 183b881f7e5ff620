"""Scores adapters with no labels, beside the bare model on the same rows.

python -m recipes.adapter.evaluate runs/first/adapter.safetensors --data DATA
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import sayso
from recipes.adapter.adapter import Adapter, read_adapter
from recipes.adapter.prompt import option_text
from recipes.adapter.readout import option_logits, yes_no_logits
from recipes.adapter.tasks import EVERYDAY, ROWS, Task, folder_task, written_tasks
from sayso.arrays import Floats, Ints
from sayso.checkpoint.source import DEFAULT_MODEL, find_checkpoint
from sayso.schema import Question, YesNo

_PANEL = ("nlupp-hotels", "airline-flags", "diner-flags")
_SUITE = {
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
_WRITTEN, _PUBLIC = ("held-out", "everyday"), ("panel", "suite", "hwu64")
_COLUMNS = ("accuracy", "commonest", "log loss", "ECE", "balanced", "AUC")
_PASS_TEXTS = 48


@dataclass(frozen=True)
class Answers:
    """One field's, on the rows that label it."""

    question: Question
    probabilities: Floats  # [rows, options]
    gold: Ints

    @property
    def kind(self) -> str:
        return (
            "yes/no" if isinstance(self.question, YesNo) else "scale" if self.question.ordered else "choice"
        )


def bare_answers(model: sayso.Model, task: Task) -> Iterator[Answers]:
    """With default settings, and all of a task's fields asked together."""
    schema = task.rows[0].schema
    decisions = list(model.decide_many([row.text for row in task.rows], schema))
    for name, question in schema.items():
        if own := [
            (d[name], row.gold[name]) for d, row in zip(decisions, task.rows, strict=True) if name in row.gold
        ]:
            probabilities = [[answer.probabilities[o.value] for o in question.options] for answer, _ in own]
            yield Answers(question, np.array(probabilities), np.array([gold for _, gold in own]))


def adapter_answers(adapter: Adapter, task: Task) -> Iterator[Answers]:
    for name, question in task.rows[0].schema.items():
        if rows := [row for row in task.rows if name in row.gold]:
            found = probabilities(adapter, question, [row.text for row in rows])
            yield Answers(question, found, np.array([row.gold[name] for row in rows]))


@torch.no_grad()
def probabilities(adapter: Adapter, question: Question, texts: list[str]) -> Floats:
    """[texts, options]"""
    options = [] if isinstance(question, YesNo) else list(map(option_text, question.options))
    asked = [(text, question) for text in texts + options]
    hidden = torch.cat(
        [adapter.hidden(asked[i : i + _PASS_TEXTS]) for i in range(0, len(asked), _PASS_TEXTS)]
    )
    if options:
        logits = option_logits(adapter.weights, *hidden.split([len(texts), len(options)]), question.ordered)
    else:
        logits = yes_no_logits(adapter.weights, hidden)
    return logits.softmax(1).numpy()


def figures(fields: Sequence[Answers]) -> list[float]:
    """As `_COLUMNS`. The last two are means over the yes/no fields that have both answers."""
    right = np.concatenate([f.probabilities.argmax(1) == f.gold for f in fields])
    commonest = sum(np.bincount(f.gold).max() for f in fields) / len(right)
    of_gold = np.concatenate([f.probabilities[np.arange(len(f.gold)), f.gold] for f in fields])
    confidence = np.concatenate([f.probabilities.max(1) for f in fields])
    calibration = np.abs(np.bincount(np.minimum(confidence * 10, 9).astype(int), right - confidence)).sum()
    flags = []
    for field in fields:
        if field.kind == "yes/no" and 0 < field.gold.sum() < len(field.gold):
            no, yes = (field.probabilities[field.gold == side, 1] for side in (0, 1))
            auc = (np.sign(yes[:, None] - no).mean() + 1) / 2
            flags.append([((yes > 0.5).mean() + (no <= 0.5).mean()) / 2, auc])
    log_loss = -np.log(np.maximum(of_gold, 1e-9)).mean()
    return [
        right.mean(),
        commonest,
        log_loss,
        calibration / len(right),
        *(np.mean(flags, 0) if flags else []),
    ]


def report(
    name: str, tasks: Sequence[Task], reader: str, answer: Callable[[Task], Iterator[Answers]]
) -> None:
    """Written schemas are small, so their answers are pooled by kind. Public tasks get a line each."""
    lines: dict[str, list[Answers]] = defaultdict(list)
    for task in tasks:
        for field in answer(task):
            lines[field.kind if name in _WRITTEN else task.name].append(field)
    table = {line: figures(fields) for line, fields in sorted(lines.items())}
    lines["all"] = lines["mean"] = [field for fields in lines.values() for field in fields]
    if name in _WRITTEN:
        table["all"] = figures(lines["all"])[:4]
    elif len(table) > 1:
        table["mean"] = list(map(np.mean, zip(*table.values(), strict=False)))
    for line, values in table.items():
        count = sum(len(field.gold) for field in lines[line])
        print(
            f"{name + ' ' + line:24}{count:8}{''.join(f'{v:10.3f}' for v in values):60}  {reader}", flush=True
        )


def read_set(name: str, args: argparse.Namespace) -> list[Task]:
    if name == "everyday":
        return written_tasks(EVERYDAY)
    if name == "held-out":
        return [replace(t, rows=t.rows[:: args.every]) for t in written_tasks(args.rows) if t.held_out]
    fields = {"panel": dict.fromkeys(_PANEL), "suite": _SUITE, "hwu64": {"hwu64": None}}[name]
    tasks = [folder_task(args.data, task, args.split, field) for task, field in fields.items()]
    return [replace(task, rows=task.rows[: args.limit]) for task in tasks]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapters", type=Path, nargs="*")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--data", type=Path, help="the public tasks")
    parser.add_argument("--rows", type=Path, default=ROWS, help="the written rows")
    parser.add_argument("--sets", nargs="+", choices=_WRITTEN + _PUBLIC, help="default: all but everyday")
    parser.add_argument("--split", choices=["train", "test"], default="train", help="never choose by test")
    parser.add_argument("--limit", type=int, default=100, help="rows of each public task")
    parser.add_argument("--every", type=int, default=1, help="take every Nth row of a held-out schema")
    parser.add_argument("--no-bare", action="store_true", help="leave out the bare model")
    parser.add_argument(
        "--cache", type=Path, default=Path("build/adapter-states"), help="for states' KV caches"
    )
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args(arguments)
    names = args.sets or ["held-out", *(_PUBLIC if args.data else ())]
    if not args.data and set(names) & set(_PUBLIC):
        parser.error("The public tasks need --data.")

    readers = (
        {} if args.no_bare else {"bare": partial(bare_answers, sayso.load(args.model, threads=args.threads))}
    )
    for path in args.adapters:
        design, weights = read_adapter(path)
        adapter = Adapter(find_checkpoint(args.model), design, args.cache, args.threads)
        adapter.weights = weights
        readers[str(path)] = partial(adapter_answers, adapter)
    print(f"{'':24} answers{''.join(f'{column:>10}' for column in _COLUMNS)}")
    for name in names:
        tasks = read_set(name, args)
        for reader, answer in readers.items():
            report(name, tasks, reader, answer)


if __name__ == "__main__":
    main()
