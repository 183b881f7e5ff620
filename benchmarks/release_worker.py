"""Runs timed jobs for release.py, on whichever sayso is on the path. It uses only names that every release has."""

import contextlib
import csv
import json
import sys
import time
from pathlib import Path

import sayso


def decide(model, schema, state):
    began = time.perf_counter()
    model.decide(state, schema)
    return time.perf_counter() - began


def label(model, schema, states):
    with Path("rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text"], *([state] for state in states)])
    began = time.perf_counter()
    model.label("rows.csv", schema, output="labelled.csv", overwrite=True)
    return time.perf_counter() - began


def decode(model, prompt, tokens):
    """Seconds for each pass after the prompt's."""
    written = model.generate(prompt, max_tokens=tokens)
    return (
        (written.timing.total_ms - written.timing.first_token_ms) / 1000 / (written.usage.forward_passes - 1)
    )


def ask(model, question, database):
    """After a question that reads the schema, and is cut short."""
    with contextlib.suppress(sayso.SaysoError):
        model.ask("?", database, beams=1, max_tokens=1)
    began = time.perf_counter()
    with contextlib.suppress(sayso.SaysoError):
        model.ask(question, database)
    return time.perf_counter() - began


def fit(model, schema, rows, folder):
    model.fit(rows, schema).save(folder)


def probabilities(model, folder, states):
    decisions = sayso.load(folder, threads=int(sys.argv[2])).decide_many(states)
    return [p for decision in decisions for name in decision for p in decision[name].probabilities.values()]


if __name__ == "__main__":
    loaded = sayso.load(sys.argv[1], threads=int(sys.argv[2]))
    print(json.dumps(sayso.__file__), flush=True)
    for line in sys.stdin:
        job, *arguments = json.loads(line)
        print(json.dumps(globals()[job](loaded, *arguments)), flush=True)
