"""Execution accuracy and time of asking, on a fixed sample of Spider dev.

    python benchmarks/sql_ask.py run DATA RESULTS [--seconds S] [--only NAME ...]
    python benchmarks/sql_ask.py report RESULTS [--common]
    python benchmarks/sql_ask.py time DATA [--questions N]

DATA holds spider/. `run` appends to the JSONL file RESULTS, and goes on from where an earlier run stopped.
"""

import argparse
import itertools
import json
import random
import statistics
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import sayso
from sayso.generate.settings import GenerateSettings
from sayso.runtime.driver import Reply
from sayso.sql import NoQueryError, asking, run_query
from sayso.sql.sqlite.dialect import tokenize

SAMPLE = 200
SETTINGS = {
    "unconstrained": None,
    "lex, 1 beam": {"mode": "lex", "beams": 1},
    "parse, 1 beam": {"mode": "parse", "beams": 1},
    "guards, 1 beam": {"beams": 1},
    "types, 1 beam": {"mode": "types", "beams": 1},
    "guards, 1 beam, finalizing": {"beams": 1, "schedule": "finalizing"},
    "guards, 2 beams": {"beams": 2},
    "guards, 4 beams": {"beams": 4},
}


def shuffled_questions(data: Path) -> list[dict]:
    """The first SAMPLE are measured. The prompt and the defaults were chosen on some of the others."""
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


def query(model, row: dict, keywords: dict | None):
    """A job that gives the query, or None. Unconstrained, that is the text up to a fence or semicolon."""
    settings = asking.QuerySettings.of(keywords or {})
    if keywords is None:
        _, prompt, _ = asking.question_prompt(
            model.jobs.generator, row["question"], row["database"], settings
        )
        free = GenerateSettings(max_tokens=settings.max_tokens, stop=["```", ";"])
        return (yield from model.jobs.generator.job(prompt, free)).text.strip()
    try:
        return (yield from model.jobs.write_sql(row["question"], row["database"], settings)).sql
    except NoQueryError:
        return None


@dataclass(frozen=True, eq=False)
class TokenPrefix:
    """A cached prefix that knows its tokens."""

    tokens: tuple
    prefix: object

    def __len__(self):
        return len(self.tokens)

    @property
    def nbytes(self):
        return self.prefix.nbytes

    def head(self, length):
        return TokenPrefix(self.tokens[:length], self.prefix.head(length))


def share_passes(jobs: dict):
    """Several jobs as one, running each text once. So every setting sees the very same logits."""
    known, results, waiting = {}, {}, dict.fromkeys(jobs)

    def text(request):
        return (*(request.prefix.tokens if request.prefix else ()), *request.tree.tokens.tolist())

    while True:
        for name, requests in list(waiting.items()):
            try:
                while requests is None or all(text(request) in known for request in requests):
                    found = [known[text(request)] for request in requests or ()]
                    reply = Reply([replace(result, logits=result.logits.copy()) for result in found], 1, 0.0)
                    requests = waiting[name] = jobs[name].send(reply if requests else None)
            except StopIteration as stop:
                results[name] = stop.value
                del waiting[name]
        if not waiting:
            return results
        new = {text(r): r for requests in waiting.values() for r in requests if text(r) not in known}
        reply = yield [replace(r, prefix=r.prefix and r.prefix.prefix) for r in new.values()]
        for tokens, result in zip(new, reply.results, strict=True):
            known[tokens] = replace(result, prefixes=[TokenPrefix(tokens, result.prefixes[0])])


def same_rows(gold: list, rows: list, ordered: bool) -> bool:
    """As in Spider's test-suite evaluation: columns may come in any order, and rows too unless `ordered`."""
    if not gold or not rows:
        return gold == rows
    if (len(gold), len(gold[0])) != (len(rows), len(rows[0])):
        return False
    collect = list if ordered else Counter
    wanted, columns = list(zip(*gold, strict=True)), list(zip(*rows, strict=True))
    fitting = [[i for i, own in enumerate(columns) if Counter(own) == Counter(c)] for c in wanted]
    return any(
        len(set(order)) == len(order)
        and collect(tuple(row[i] for i in order) for row in rows) == collect(gold)
        for order in itertools.product(*fitting)
    )


def score_queries(row: dict, queries: dict) -> list[dict]:
    gold = run_query(row["database"], row["gold"], max_rows=100_000).rows
    ordered = any(token.kind == "ORDER" for token in tokenize(row["gold"]))
    outcomes = {None: {"runs": False, "correct": False}}
    for sql in set(queries.values()) - {None}:
        try:
            result = run_query(row["database"], sql, max_rows=len(gold) + 1)
            outcomes[sql] = {
                "runs": True,
                "correct": not result.cut and same_rows(gold, result.rows, ordered),
            }
        except sayso.SaysoError:
            outcomes[sql] = outcomes[None]
    return [{"id": row["id"], "setting": name, "sql": sql, **outcomes[sql]} for name, sql in queries.items()]


def read_results(path: Path) -> list[dict]:
    return (
        [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []
    )


def measure(model, questions: list[dict], makers: dict, path: Path, seconds: float) -> None:
    """`makers` has a function for each setting, from a question to its job."""
    done = {(result["id"], result["setting"]) for result in read_results(path)}
    left = [row for row in questions if any((row["id"], name) not in done for name in makers)]
    left.sort(key=lambda row: row["database"], reverse=True)  # so that each schema is run once
    driver, running, deadline = model.jobs.engine.driver(), {}, time.monotonic() + seconds
    while running or (left and time.monotonic() < deadline):
        if left and len(running) < 8 and time.monotonic() < deadline:
            row = left.pop()
            jobs = {name: make(row) for name, make in makers.items() if (row["id"], name) not in done}
            running[driver.add(share_passes(jobs))] = row
        driver.step()
        for task in [task for task in running if task.done]:
            with path.open("a", encoding="utf-8") as file:
                file.writelines(
                    json.dumps(result) + "\n" for result in score_queries(running.pop(task), task.result())
                )
    print(f"{len(left)} questions are left.")


def run(arguments: argparse.Namespace) -> None:
    model = sayso.load()
    makers = {name: lambda row, name=name: query(model, row, SETTINGS[name]) for name in arguments.only}
    measure(model, shuffled_questions(arguments.data)[:SAMPLE], makers, arguments.results, arguments.seconds)


def report(arguments: argparse.Namespace) -> None:
    by_setting = defaultdict(dict)
    for result in read_results(arguments.results):
        by_setting[result["setting"]][result["id"]] = result
    free = by_setting["unconstrained"]
    common = set.intersection(*map(set, by_setting.values()))
    print("| Setting | Questions | Get a query | It runs | Correct | Gained | Lost |")
    for name, own in sorted(by_setting.items()):
        results = [r for r in own.values() if r["id"] in common or not arguments.common]
        shares = [[r["sql"] is not None, r["runs"], r["correct"]] for r in results]
        change = Counter(r["correct"] - free[r["id"]]["correct"] for r in results if r["id"] in free)
        cells = [f"{statistics.mean(column):.1%}" for column in zip(*shares, strict=True)]
        print(f"| {name} | {len(results)} | {' | '.join(cells)} | {change[1]} | {change[-1]} |")


def timing(arguments: argparse.Namespace) -> None:
    """One question at a time, with its schema already cached. The settings take turns."""
    model, seconds = sayso.load(), defaultdict(list)
    for row in shuffled_questions(arguments.data)[: arguments.questions]:
        model.jobs.engine.prefixes.clear()
        began = time.perf_counter()
        _, prompt, _ = asking.question_prompt(
            model.jobs.generator, "?", row["database"], asking.QuerySettings()
        )
        model.generate(prompt, max_tokens=1)
        seconds["reading a new database"].append(time.perf_counter() - began)
        schema = model.jobs.engine.prefixes.longest(prompt)
        for name in arguments.only:
            model.jobs.engine.prefixes.clear()
            model.jobs.engine.prefixes.put(tuple(prompt), schema, shareable=True)
            began = time.perf_counter()
            model.jobs.engine.finish(query(model, row, SETTINGS[name]))
            seconds[name].append(time.perf_counter() - began)
    for name, own in seconds.items():
        print(
            f"{name}: median {statistics.median(own):.1f} s, mean {statistics.mean(own):.1f} s, n={len(own)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    running, reporting, timed = (commands.add_parser(name) for name in ("run", "report", "time"))
    for command in (running, timed):
        command.add_argument("data", type=Path)
        command.add_argument("--only", nargs="+", choices=SETTINGS, default=list(SETTINGS), metavar="NAME")
    for command in (running, reporting):
        command.add_argument("results", type=Path)
    running.add_argument("--seconds", type=float, default=float("inf"), help="start no question after this")
    reporting.add_argument("--common", action="store_true", help="only questions that every setting has")
    timed.add_argument("--questions", type=int, default=20)
    for command, action in ((running, run), (reporting, report), (timed, timing)):
        command.set_defaults(action=action)
    arguments = parser.parse_args()
    arguments.action(arguments)


if __name__ == "__main__":
    main()
