"""Whether 150 labels that `sayso sample --model` chooses teach as much as 300 random ones.

    python benchmarks/choosing.py DATA

DATA is as for accuracy.py. Each run starts from 50 random rows of the pool, and adds two rounds of 50 as `sample`
does, its random share included. The figure is macro F1 on the test rows, as a mean over the runs.
"""

import argparse
import random
import statistics
from dataclasses import replace
from itertools import islice
from pathlib import Path

from accuracy import TEST_ROWS, Task, apply_fit

from sayso.checkpoint.source import DEFAULT_MODEL
from sayso.decide.fit import Fit
from sayso.learn.active_learning import Pool, choose_rows, random_count
from sayso.learn.examples import Example, Examples
from sayso.learn.fitting import fit_readings
from sayso.learn.sampling import POOL

FIELDS = {"airline-tweets": "problem", "hwu64": "intent", "trec": "answer_type"}


class ChoosingTask(Task):
    @property
    def field(self) -> str:
        return FIELDS[self.name]


def one_run(task: Task, rows: list[Example], readings: dict, test: list[Example], size: int) -> list[float]:
    """The figures of three rounds of random rows, of six, and of three with chosen ones. `rows` are shuffled."""

    def fitted(examples: list[Example]) -> Fit:
        return fit_readings(task.states, Examples(examples, []), readings).fit

    labelled = dict.fromkeys(range(size), False)  # whether each was chosen
    fit, draw = fitted(rows[:size]), iter(range(size, len(rows)))
    for _ in range(2):
        goal, random_goal = len(labelled) + size, len(labelled) + random_count(fit, size)
        while len(labelled) < random_goal:
            labelled[next(draw)] = False
        pool = Pool.of(task.states, fit.fields, [readings[row.text] for row in rows], [task.field])
        labelled |= dict.fromkeys(islice(choose_rows(pool, list(labelled)), goal - len(labelled)), True)
        fit = fitted([replace(rows[i], chosen=chosen) for i, chosen in labelled.items()])
    fits = fitted(rows[: 3 * size]), fitted(rows[: 6 * size]), fit
    return [apply_fit(task.states, each, task.field, test)[1].macro_f1 for each in fits]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=FIELDS, default=list(FIELDS))
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--pool", type=int, default=POOL, help="train rows to choose among")
    parser.add_argument("--round", type=int, default=50, help="rows in each round")
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()
    print(
        f"| Task | {3 * given.round} random | {6 * given.round} random | {3 * given.round} chosen |\n"
        + "| --- " * 4
        + "|"
    )
    table = []
    for name in given.tasks:
        task = ChoosingTask(name, given.data, Path(), given.model)
        rows, test = task.examples("train", given.pool), task.examples("test", TEST_ROWS)
        readings = task.states.read_examples(rows)
        orders = (random.Random(seed).sample(rows, len(rows)) for seed in range(given.runs))
        runs = [one_run(task, order, readings, test, given.round) for order in orders]
        table.append(means := list(map(statistics.mean, zip(*runs, strict=True))))
        print(f"| {name} |", *(f"{mean:.3f} |" for mean in means), flush=True)
    print("| Mean |", *(f"{statistics.mean(column):.3f} |" for column in zip(*table, strict=True)))


if __name__ == "__main__":
    main()
