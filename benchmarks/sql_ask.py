"""How often asking gives the right rows, how well `probability` tells, and how long it takes.

    python benchmarks/sql_ask.py spider DATA RESULTS [--engine NAME] [--questions N] [--beams N] [--beside RESULTS]
    python benchmarks/sql_ask.py business RESULTS [--questions N] [--beams N]
    python benchmarks/sql_ask.py time DATA CHECKOUT [--rounds N]

DATA holds spider/. Each answer is appended to the JSONL file RESULTS, and a later run goes on from there.
`--beside` compares with another run's results on the same questions, such as SQLite's.
`time` takes turns with another checkout, such as the last release.
"""

import argparse
import contextlib
import itertools
import json
import random
import statistics
import tempfile
from collections import Counter
from decimal import Decimal
from pathlib import Path

import business
import peers
from release import HERE, Checkout
from sql_engines import ENGINES, spider_copies

import sayso
from sayso.checkpoint.source import DEFAULT_MODEL
from sayso.sql import run_query
from sayso.sql.asking import QuerySettings
from sayso.sql.database import open_database

TOGETHER = 8  # questions share passes


def spider_questions(data: Path) -> list[dict]:
    """Spider dev, shuffled. The first 200 are measured, and asking was tuned on some of the others."""
    rows = json.loads((data / "spider/dev.json").read_text(encoding="utf-8"))
    questions = [
        {
            "id": number,
            "question": row["question"],
            "gold": row["query"],
            "database": data / f"spider/database/{row['db_id']}/{row['db_id']}.sqlite",
        }
        for number, row in enumerate(rows)
    ]
    random.Random(0).shuffle(questions)
    return questions


def same_rows(gold: list, rows: list, ordered: bool) -> bool:
    """As in Spider's test-suite evaluation: columns may come in any order, and rows too unless `ordered`."""
    if not gold or not rows:
        return gold == rows
    if (len(gold), len(gold[0])) != (len(rows), len(rows[0])):
        return False
    gold, rows = ([tuple(map(_rounded, row)) for row in own] for own in (gold, rows))
    collect = list if ordered else Counter
    wanted, columns = list(zip(*gold, strict=True)), list(zip(*rows, strict=True))
    fitting = [[i for i, own in enumerate(columns) if Counter(own) == Counter(c)] for c in wanted]
    return any(
        len(set(order)) == len(order)
        and collect(tuple(row[i] for i in order) for row in rows) == collect(gold)
        for order in itertools.product(*fitting)
    )


def _rounded(value):
    """Databases add floats up in different orders."""
    return float(f"{float(value):.10g}") if isinstance(value, float | Decimal) else value


def read_results(path: Path) -> dict:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {result["id"]: result for result in map(json.loads, lines)}


def measure(args, questions: list[dict], source_of, is_right) -> None:
    """Does what `Model.ask` does, for several questions at a time."""
    done, running = read_results(args.results), {}
    left = sorted((row for row in questions if row["id"] not in done), key=lambda row: row["database"])
    jobs, settings = sayso.load(args.model).jobs, QuerySettings.of({"beams": args.beams})
    driver = jobs.engine.driver()
    while left or running:
        if (
            left and len(running) < TOGETHER
        ):  # one a pass, so that a schema is cached before it is needed again
            row = left.pop()
            running[driver.add(jobs.write_sql(row["question"], source_of(row["database"]), settings))] = row
        driver.step()
        for task in [task for task in running if task.done]:
            row = running.pop(task)
            try:
                answer = task.result().agreed().run(source_of(row["database"]), max_rows=100_000)
                right = not answer.cut and is_right(row, answer.rows)
                found = {"sql": answer.sql, "probability": answer.probability, "correct": right}
            except sayso.SaysoError as error:
                found = {"sql": None, "error": str(error), "correct": False}
            with args.results.open("a", encoding="utf-8") as file:
                print(json.dumps({"id": row["id"], "question": row["question"], **found}), file=file)
    results = read_results(args.results)
    report([results[row["id"]] for row in questions])


def report(results: list[dict]) -> None:
    answered = [result for result in results if result["sql"]]
    right, wrong = ([r["probability"] for r in answered if r["correct"] == flag] for flag in (True, False))
    print(
        f"{len(results)} questions: {len(answered)} answered, {len(right)} right ({len(right) / len(results):.1%})"
    )
    if right and wrong:
        print(
            f"AUC of probability: {statistics.mean((a > b) + (a == b) / 2 for a in right for b in wrong):.3f}"
        )
    for low, high in ((0, 0.5), (0.5, 0.8), (0.8, 1)):
        if own := [result["correct"] for result in answered if low < result["probability"] <= high]:
            print(f"Probability {low} to {high}: {sum(own)} of {len(own)} right")


def _sorts(gold: str) -> bool:
    return "order by" in " ".join(gold.lower().split())


def spider(args) -> None:
    def is_right(row, rows):
        return same_rows(run_query(row["database"], row["gold"]).rows, rows, _sorts(row["gold"]))

    with spider_copies(args.engine) as copy:
        measure(args, spider_questions(args.data)[: args.questions], copy, is_right)
    if args.beside:
        own, other = read_results(args.results), read_results(args.beside)
        ids = [row["id"] for row in spider_questions(args.data)[: args.questions] if row["id"] in other]
        pairs = Counter((own[each]["correct"], other[each]["correct"]) for each in ids)
        both, here, there = pairs[True, True], pairs[True, False], pairs[False, True]
        print(
            f"Of {len(ids)} that {args.beside.name} has too: {both + here} right here, {both + there} there"
        )
        print(f"Right only here: {here}; only there: {there}")


def workbooks(args) -> None:
    def is_right(row, rows):
        ordered = _sorts(row["gold"].rpartition(")")[2])  # not in a subquery
        return business.holds_gold(run_query(row["tidy"], row["gold"]).rows, rows, ordered)

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        questions = business.questions(Path(folder))[: args.questions]
        books = {
            book: stack.enter_context(open_database(book)) for book in {row["database"] for row in questions}
        }
        measure(args, questions, books.get, is_right)


def timing(args) -> None:
    """One question at a time, rows included."""
    questions = spider_questions(args.data.resolve())[: args.rounds + 1]
    with contextlib.ExitStack() as stack:
        checkouts = {
            "sayso": Checkout(HERE.parent, args, stack),
            "other": Checkout(args.checkout, args, stack),
        }
        ways = {
            name: lambda row, own=checkout: own.call("ask", row["question"], str(row["database"]))
            for name, checkout in checkouts.items()
        }
        seconds = peers.interleave(ways, questions, args.rounds)
    peers.report("A question on a database whose schema is cached", seconds)
    print("Means:", ", ".join(f"{name} {statistics.mean(own):.2f} s" for name, own in seconds.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    public, books, timed = (commands.add_parser(name) for name in ("spider", "business", "time"))
    for command in (public, timed):
        command.add_argument("data", type=Path)
    for command in (public, books):
        command.add_argument("results", type=Path)
        command.add_argument("--questions", type=int, default=200)
        command.add_argument("--beams", type=int)
    public.add_argument("--engine", choices=ENGINES, default="sqlite")
    public.add_argument("--beside", type=Path)
    timed.add_argument("checkout", type=Path)
    timed.add_argument("--rounds", type=int, default=20)
    timed.add_argument("--threads", type=int, default=peers.default_threads())
    for command, action in ((public, spider), (books, workbooks), (timed, timing)):
        command.add_argument("--model", default=DEFAULT_MODEL)
        command.set_defaults(action=action)
    args = parser.parse_args()
    args.action(args)


if __name__ == "__main__":
    main()
