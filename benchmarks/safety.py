"""Whether a fit keeps finding rare flags, and whether it knows another task's texts from its own.

    python benchmarks/safety.py DATA [rare] [unfamiliar]

DATA is as for accuracy.py. The two share sayso's cache, so after its `suite`, `unfamiliar` runs next to no text.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
from accuracy import SUITE, TEST_ROWS, Task, apply_fit, load, table

from sayso.checkpoint.source import DEFAULT_MODEL
from sayso.learn.example_reader import read_examples
from sayso.learn.examples import Examples
from sayso.learn.field_data import field_data
from sayso.learn.field_summary import outcomes
from sayso.learn.fitting import fit_examples
from sayso.learn.metrics import figures
from sayso.learn.readings import StateReader
from sayso.schema import read_schema

LABELS, SETS = 80, 3


def rare(arguments) -> None:
    """`airline-flags` with each of three disjoint sets of 80 labels. An abstention counts as found."""
    folder, jobs = arguments.data / "airline-flags", load(arguments.model, "auto", "auto").jobs
    schema = read_schema(folder / "questions.json")
    train, test = (read_examples(folder / f"{split}.jsonl", schema).rows for split in ("train", "test"))
    states, test = StateReader(jobs.decider.reader, schema), test[: arguments.rows]
    sets = [Examples(own, []) for n in range(SETS) if (own := train[n * LABELS : (n + 1) * LABELS])]
    fits = [[fit_examples(jobs.engine, own, error).fit for own in sets] for error in (None, 0.1)]
    rows, readings = [], states.read_examples(test)
    for name in schema:
        labelled = [row for row in test if name in row.gold]
        raw = figures(outcomes(field_data(states, labelled, readings, name)))
        plain, promised = ([apply_fit(states, fit, name, labelled)[1] for fit in own] for own in fits)
        found = [[each.options["1"].found for each in own] for own in (plain, promised)]
        accuracy = statistics.mean(each.accuracy for each in plain)
        answered = statistics.mean(each.answered for each in promised)
        yes = raw.options["1"]
        rows.append([name, yes.labels, yes.recall, *map(min, found), raw.accuracy, accuracy, answered])
    recalls = "Unfitted recall", "Fitted, worst set", "With max_error=0.1, worst set"
    table(["Flag", "Cases", *recalls, "Unfitted accuracy", "Fitted", "Answered with max_error"], rows)
    print(f"The most that a recall fell: {max(0, *(row[2] - min(row[3:5]) for row in rows)):.3f}\n")


def unfamiliar(arguments) -> None:
    """A fit to each task of the suite, on every task's test rows.

    A state comes before its questions, so its reading under its own task's question serves every fit.
    """
    tasks = [Task(name, arguments.data, model=arguments.model) for name in SUITE]
    tasks = [task for task in tasks if (arguments.data / task.name).is_dir()]
    if not tasks[0].states.isolate:
        raise SystemExit("This part needs a language model.")
    tests = [
        list(task.states.read([row.text for row in task.examples("test", arguments.rows)])) for task in tasks
    ]
    rows = []
    for task in tasks:
        fit = task.fit(task.examples("train", arguments.labels), None)
        shares = {
            t.name: float(t.states.unfamiliar(fit, own).mean()) for t, own in zip(tasks, tests, strict=True)
        }
        own, least = shares.pop(task.name), min(shares, key=shares.get)
        rows.append([task.name, own, statistics.mean(shares.values()), shares[least], least])
    rows.append(["mean", *np.mean([row[1:4] for row in rows], axis=0).tolist(), ""])
    table(["Fitted on", "Its own texts flagged", "Other tasks', mean", "Least", "On"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (rare, unfamiliar)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; default: both")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rows", type=int, default=TEST_ROWS, help="of each task's test rows")
    parser.add_argument("--labels", type=int, default=300, help="for `unfamiliar`")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    for name in arguments.parts or parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
