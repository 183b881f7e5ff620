"""Figures for SQL, on Spider and BIRD.

    python benchmarks/sql.py checker DATA [--every N] [--only prefixes|predictions|speed]
    python benchmarks/sql.py engine DATA duckdb|postgres [--sample N] [--train]

DATA holds spider/, bird/ and spider-predictions/.
"""

import argparse
import contextlib
import itertools
import json
import logging
import random
import sqlite3
import statistics
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import sql_engines

from sayso.sql import Checker, load_catalog
from sayso.sql.lexer import quote_string
from sayso.sql.sqlite.dialect import tokenize


class Query(NamedTuple):
    database: str
    sql: str


def read_json(path: Path):
    return json.loads(path.read_text(encoding="utf-8"))


def read_entries(data: Path) -> dict[str, dict]:
    """The two data sets share some database names, so each name carries its set."""
    files = {"spider": data / "spider/tables.json", "bird": data / "bird/dev_tables.json"}
    return {f"{name}/{entry['db_id']}": entry for name, path in files.items() for entry in read_json(path)}


def read_gold(data: Path) -> dict[str, list[Query]]:
    gold = {}
    for split in ("train", "dev"):
        lines = (data / f"spider/{split}_gold.sql").read_text(encoding="utf-8").splitlines()
        pairs = [line.rsplit("\t", 1) for line in lines if line.strip()]
        gold[f"Spider {split}"] = [Query(f"spider/{database.strip()}", sql) for sql, database in pairs]
    bird = read_json(data / "bird/mini_dev.json")
    gold["BIRD mini-dev"] = [Query(f"bird/{row['db_id']}", row["SQL"]) for row in bird]
    return gold


def read_predictions(data: Path) -> list[dict]:
    with (data / "spider-predictions/predictions.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


class Reference:
    """SQLite's own verdict, on empty tables that are made without sayso."""

    READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)

    def __init__(self, entry: dict) -> None:
        self.connection = sqlite3.connect(":memory:")
        self.connection.execute("PRAGMA writable_schema = ON")  # some entries list sqlite_sequence
        for number, table in enumerate(entry["table_names_original"]):
            columns = ", ".join(
                f"[{name}]" for owner, name in entry["column_names_original"] if owner == number
            )
            self.connection.execute(f"CREATE TABLE [{table}] ({columns})")
        self.connection.set_authorizer(
            lambda action, *_: 0 if action in self.READING else sqlite3.SQLITE_DENY
        )

    def compiles(self, sql: str) -> bool:
        try:
            self.connection.execute(f"EXPLAIN {sql}")
        except sqlite3.Error as error:
            return "bindings" in str(error)  # it compiled, and Python wants values for its parameters
        return True


def rejected_prefixes(checker: Checker, database: str, sql: str) -> int:
    verdicts = ((sql[:end], checker.check(sql[:end])) for end in range(len(sql) + 1))
    rejected = [(prefix, verdict.reason) for prefix, verdict in verdicts if verdict.status == "rejected"]
    for prefix, reason in rejected[:1]:
        print(f"  {database}: {prefix!r}: {reason}")
    return len(rejected)


def prefixes(gold, checkers, references) -> None:
    for name, queries in gold.items():
        valid = [query for query in queries if references[query.database].compiles(query.sql)]
        rejected = sum(rejected_prefixes(checkers[database], database, sql) for database, sql in valid)
        total = sum(len(query.sql) + 1 for query in valid)
        print(
            f"{name}: {len(valid):,} of {len(queries):,} compile; {rejected} of {total:,} prefixes rejected"
        )


def is_rejected_early(checker: Checker, sql: str) -> bool:
    tokens = checker.catalog.dialect.tokenize(sql)
    while tokens and tokens[-1].kind == ";":  # a closing semicolon does not count as the last token
        tokens.pop()
    return bool(tokens) and checker.check(sql[: tokens[-1].start]).status == "rejected"


def predictions(queries, checkers, references) -> None:
    counts = Counter()
    for row in queries:
        database, sql = f"spider/{row['db_id']}", row["sql"]
        checker, compiles = checkers[database], references[database].compiles(sql)
        counts["agree"] += (checker.check(sql, final=True).status == "complete") == compiles
        if row["sqlite_error"]:  # not those that compile and write
            counts["broken"] += 1
            counts["early"] += is_rejected_early(checker, sql)
    print(f"Finished predictions: the verdict is SQLite's on {counts['agree']:,} of {len(queries):,}")
    share = counts["early"] / counts["broken"]
    print(f"Rejected before the last token: {counts['early']:,} of {counts['broken']:,} ({share:.1%})")


def speed(gold, entries, strict: bool) -> None:
    rng = random.Random(0)
    queries = rng.sample(gold, min(len(gold), 1000))
    words = [sql[token.start : token.end] for _, sql in queries for token in tokenize(sql)]

    def extensions(sql: str) -> list[str]:
        text = sql[: rng.choice(tokenize(sql)).end]
        return [f"{text} {word}" for word in rng.sample(words, min(len(words), 20))]

    workloads = {
        "every prefix in turn": lambda sql: [sql[:end] for end in range(1, len(sql) + 1)],
        "after each token in turn": lambda sql: [sql[: token.end] for token in tokenize(sql)],
        "20 extensions of one prefix": extensions,
        "one prefix, nothing remembered": lambda sql: [sql[: rng.randint(1, len(sql))]],
        "the whole query, nothing remembered": lambda sql: [sql],
    }
    for name, texts in workloads.items():
        times = []
        for database, sql in sorted(queries):
            checker = Checker(entries[database], strict=strict)
            for text in texts(sql):
                start = time.perf_counter()
                checker.check(text)
                times.append((time.perf_counter() - start) * 1e6)
        median, slow = statistics.median(times), statistics.quantiles(times, n=100)[98]
        print(f"strict={strict}, {name}: median {median:.0f} µs, 99th percentile {slow:.0f} µs")


def checker_figures(arguments: argparse.Namespace) -> None:
    entries = read_entries(arguments.data)
    checkers = {name: Checker(entry) for name, entry in entries.items()}
    references = {name: Reference(entry) for name, entry in entries.items()}
    gold = {name: queries[:: arguments.every] for name, queries in read_gold(arguments.data).items()}
    print(f"SQLite {sqlite3.sqlite_version}")
    if arguments.only in (None, "prefixes"):
        prefixes(gold, checkers, references)
    if arguments.only in (None, "predictions"):
        predictions(read_predictions(arguments.data)[:: arguments.every], checkers, references)
    if arguments.only in (None, "speed"):
        for strict in (False, True):
            speed([query for queries in gold.values() for query in queries], entries, strict)


def transpiled(sql: str, entry: dict, engine: str) -> str | None:
    """Spider writes strings in double quotes too, and the copies have their names in lower case."""
    import sqlglot

    names = {name.lower() for _, name in entry["column_names_original"]}
    names |= {name.lower() for name in entry["table_names_original"]}
    for token in reversed(tokenize(sql)):
        if token.kind == "double" and token.name not in names:
            sql = sql[: token.start] + quote_string(sql[token.start + 1 : token.end - 1]) + sql[token.end :]
    try:
        tree = sqlglot.parse_one(sql, read="sqlite")
    except sqlglot.errors.SqlglotError:
        return None
    for name in tree.find_all(sqlglot.exp.Identifier):
        name.set("this", name.name.lower())
    return tree.sql(engine)


def engine_figures(arguments: argparse.Namespace) -> None:
    """On empty tables. The own verdict comes from a connection that sayso has no part in."""
    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    entries, gold, engine = read_entries(arguments.data), read_gold(arguments.data), arguments.engine
    rows = read_predictions(arguments.data)
    unknown = {
        row["sql"] for row in rows if (row["sqlite_error"] or "").startswith(("no such col", "no such tab"))
    }

    def drawn(queries, count: int | None) -> list[Query]:
        distinct = sorted(set(queries))
        return random.Random(0).sample(distinct, min(count or len(distinct), len(distinct)))

    queries = drawn(gold["Spider dev"] + gold["Spider train"] * arguments.train, arguments.sample)
    predicted = (Query(f"spider/{row['db_id']}", row["sql"]) for row in rows)
    cases = [(query, True) for query in queries]
    cases += [(query, False) for query in drawn(predicted, arguments.sample and 10 * arguments.sample)]
    counts = Counter()
    with sql_engines.new_databases(engine) as create:
        for database, own in itertools.groupby(sorted(cases), lambda case: case[0].database):
            source = create(sql_engines.statements_for(entry := entries[database], engine, str.lower))
            checker, on_sqlite = Checker(load_catalog(source)), Checker(entry)
            with contextlib.closing(sql_engines.connect(source, read_only=True)) as reference:
                for (_, written), is_gold in own:
                    sql = transpiled(written, entry, engine) or written
                    compiles, verdict = sql_engines.compiles(reference, sql), checker.check(sql, final=True)
                    counts["finished"] += 1
                    if (verdict.status == "complete") == compiles:
                        counts["agree"] += 1
                    else:
                        print(f"  {database}: {sql!r}: {verdict.status} {verdict.reason}")
                    if is_gold and compiles:
                        counts["accepted"] += 1
                        counts["prefixes"] += len(sql) + 1
                        counts["rejected"] += rejected_prefixes(checker, database, sql)
                    elif written in unknown and not compiles:
                        counts["unknown"] += 1
                        counts["early"] += is_rejected_early(checker, sql)
                        counts["early on SQLite"] += is_rejected_early(on_sqlite, written)
    print(f"Gold: {engine} accepts {counts['accepted']:,} of {len(queries):,} distinct queries", end="; ")
    print(f"{counts['rejected']} of {counts['prefixes']:,} prefixes rejected")
    print(f"Finished queries: the verdict is its own on {counts['agree']:,} of {counts['finished']:,}")
    print(
        f"Unknown names, rejected before the last token: {counts['early']:,} of {counts['unknown']:,}",
        end=" ",
    )
    print(f"({counts['early on SQLite']:,} on SQLite)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    checker = commands.add_parser("checker", help="soundness, early rejection and speed of the checker")
    checker.add_argument("data", type=Path)
    checker.add_argument("--every", type=int, default=1, help="use every Nth query")
    checker.add_argument("--only", choices=["prefixes", "predictions", "speed"])
    checker.set_defaults(run=checker_figures)
    engine = commands.add_parser("engine", help="the same for another database, with transpiled queries")
    engine.add_argument("data", type=Path)
    engine.add_argument("engine", choices=sql_engines.ENGINES[1:])
    engine.add_argument("--sample", type=int, help="use N gold queries, and 10 N predicted ones")
    engine.add_argument("--train", action="store_true", help="use the gold queries of Spider train too")
    engine.set_defaults(run=engine_figures)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
