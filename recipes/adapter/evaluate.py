"""Scores adapters on written rows that they were not trained on. benchmarks/accuracy.py has the public tasks.

python -m recipes.adapter.evaluate none runs/first/adapter.safetensors
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import sayso
from recipes.adapter.tasks import EVERYDAY, HARD_ROWS, ROWS, Task, kind_of, written_tasks
from sayso.checkpoint.source import DEFAULT_MODEL


def score(
    model: sayso.Model, tasks: Sequence[Task], isolate: bool
) -> dict[str, list[tuple[bool, float, float]]]:
    """By kind of question: whether each answer is right, its probability, and that of the right option."""
    found = defaultdict(list)
    for task in tasks:
        schema = task.rows[0].schema
        decisions = model.decide_many([row.text for row in task.rows], schema, isolate=isolate)
        for row, decision in zip(task.rows, decisions, strict=True):
            for name, gold in row.gold.items():
                answer, right = decision[name], schema[name].options[gold].value
                own = answer.value == right, answer.probability, answer.probabilities[right]
                found[kind_of(schema[name])].append(own)
    return {**dict(sorted(found.items())), "all": [own for kind in found.values() for own in kind]}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapters", nargs="+", help="paths, auto, or none for the bare model")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rows", type=Path, nargs="+", default=[ROWS, *HARD_ROWS], help="the written rows")
    parser.add_argument("--everyday", action="store_true", help="the everyday cases; never choose by them")
    parser.add_argument("--every", type=int, default=1, help="take every Nth schema")
    parser.add_argument("--shared", action="store_true", help="the shared layout")
    args = parser.parse_args(arguments)
    held_out = (task for folder in args.rows for task in written_tasks(folder) if task.held_out)
    tasks = written_tasks(EVERYDAY) if args.everyday else list(held_out)

    print(f"{'':8} answers  accuracy  log loss  calibration error")
    for adapter in args.adapters:
        model = sayso.load(args.model, adapter=None if adapter == "none" else adapter)
        for kind, answers in score(model, tasks[:: args.every], not args.shared).items():
            right, confidence, of_gold = np.array(answers, float).T
            gaps = np.bincount(np.minimum(confidence * 10, 9).astype(int), right - confidence)
            figures = right.mean(), -np.log(np.maximum(of_gold, 1e-9)).mean(), np.abs(gaps).sum() / len(right)
            print(f"{kind:8}{len(right):8}{''.join(f'{x:10.3f}' for x in figures)}  {adapter}", flush=True)


if __name__ == "__main__":
    main()
