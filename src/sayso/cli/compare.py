"""sayso compare"""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from sayso.cli import options
from sayso.cli.flag_groups import ModelFlags
from sayso.cli.inputs import read_text
from sayso.cli.terminal import answer_label, note, print_table, printable
from sayso.compare import Comparison, Finished, Started, Text
from sayso.schema import Schema, read_schema

_TITLES = {
    "free": "Writing JSON freely",
    "constrained": "Writing JSON under the schema",
    "decide": "Deciding",
}


def compare(
    schema: options.SchemaName,
    text: Annotated[str | None, Argument(metavar="TEXT", help="The state. Default: standard input.")] = None,
    file: options.TextFile = None,
    encoding: options.Encoding = None,
    max_tokens: Annotated[int | None, Option(metavar="N", help="Default: twice the longest answer.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print each event as a line of JSON.")] = False,
    loading: ModelFlags = ModelFlags(),
) -> None:
    """Race three ways to answer a schema: writing JSON freely, writing it under the schema, and deciding."""
    questions, state = read_schema(schema), read_text(text, file, encoding)
    events = loading.load().compare(state, questions, max_tokens=max_tokens)
    note("Caching each way's prompt, off the clock.")
    for event in events:
        if as_json:
            print(json.dumps(asdict(event), ensure_ascii=False), flush=True)
        elif isinstance(event, Started):
            print(f"{_TITLES[event.way]}:", flush=True)
        elif isinstance(event, Text):
            print(printable(event.text), end="", flush=True)
        elif isinstance(event, Finished):
            print(" [cut]\n" if event.cut else "\n")
        else:
            _print_summary(event, questions)


def _print_summary(comparison: Comparison, schema: Schema) -> None:
    ways, rows = comparison.ways.values(), []
    for end in ways:
        costs = (
            f"{n:,.0f}" for n in (end.milliseconds, end.forward_passes, end.tokens_run, end.tokens_written)
        )
        rows.append(
            [end.way, *costs, *("yes" if fact else "no" for fact in (end.parsed, end.matches_schema))]
        )
    print_table(["way", "ms", "passes", "tokens run", "tokens written", "parses", "matches schema"], rows)
    for end in ways:
        if end.problem:
            print(printable(f"{end.way}: {end.problem}"))
    if not comparison.disagreements:
        print("\nWherever they gave an allowed answer, they agree.")
        return
    print()
    print_table(
        ["they disagree on", *comparison.ways],
        [
            [name, *(answer_label(schema[name], by[way]) if way in by else "-" for way in comparison.ways)]
            for name, by in comparison.disagreements.items()
        ],
    )
