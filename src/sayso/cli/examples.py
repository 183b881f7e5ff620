"""What `eval`, `fit` and `train` share: their labelled rows, and tables of figures."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

from typer import Argument, Option

from sayso.cli.terminal import note, printable
from sayso.errors import SaysoError
from sayso.extract.form import Form
from sayso.learn.examples import Examples
from sayso.learn.metrics import Figures, Interval
from sayso.messages import show
from sayso.schema import Schema
from sayso.tables import Table

_OPTIONS = 12  # per field; --json and --report have them all

Data = Annotated[
    str, Argument(metavar="DATA", help="Labelled rows: JSONL or any table. - is standard input.")
]
Files = Annotated[
    list[str], Argument(metavar="DATA...", help="Labelled rows: JSONL or any tables. - is standard input.")
]
Gold = Annotated[
    list[str] | None,
    Option("--gold", metavar="FIELD=COLUMN", help="Where a field's labels are, if not under its own name."),
]
MaxError = Annotated[
    float | None,
    Option(metavar="SHARE", help="Abstain so that at most this share of answers is wrong, such as 0.05."),
]
Names = Sequence[str] | None


def _gold_columns(gold: Names, schema: Schema | Form | None) -> dict[str, str]:
    sources: dict[str, str] = {}
    for pair in gold or ():
        # A field's name may itself hold a "=".
        named = [name for name in schema or () if pair.startswith(f"{name}=")]
        name = max(named, key=len, default=pair.partition("=")[0])
        if not pair[len(name) + 1 :] or name in sources:
            raise SaysoError(
                f"--gold {show(pair)} is not understood.", "Give --gold FIELD=COLUMN, once per field."
            )
        sources[name] = pair[len(name) + 1 :]
    return sources


def read_labelled(
    tables: Table | Sequence[Table],
    schema: Schema | Form | None,
    columns: Names,
    gold: Names,
    *,
    need_labels: bool = True,
    usual: Sequence[str] = (),
) -> Examples:
    """Commands call this before the model loads, so that a bad label is reported at once."""
    from sayso.learn.example_reader import read_examples

    examples = read_examples(
        tables, schema, columns or (), _gold_columns(gold, schema), need_labels=need_labels, usual=usual
    )
    print_notes(examples.notes)
    return examples


def print_notes(notes: Iterable[str], already: Sequence[str] = ()) -> None:
    for text in notes:
        if text not in already:
            note(text)


def figure(number: float | None, spec: str = ".1%") -> str:
    return "" if number is None else format(number, spec)


def interval(ends: Interval | None) -> str:
    return "" if ends is None else "{:.0%}-{:.0%}".format(*ends)


def print_options(fields: Mapping[str, Figures]) -> None:
    """Each option's precision and recall. Of many options, it shows those that are most often missed."""
    rows = []
    for name, figures in fields.items():
        options = figures.options
        worst = set(
            sorted(options, key=lambda key: (options[key].recall is None, options[key].recall))[:_OPTIONS]
        )
        for number, (text, o) in enumerate(pair for pair in options.items() if pair[0] in worst):
            shares = figure(o.precision, ".0%"), interval(o.precision_interval), figure(o.recall, ".0%")
            found = figure(o.found, ".0%") if 0 < (figures.answered or 0) < 1 else ""
            rows.append(
                ["" if number else name, text, f"{o.labels:,}", *shares, interval(o.recall_interval), found]
            )
        if rest := len(options) - len(worst):
            rows.append(["", f"({rest:,} more, in --json)", *[""] * 6])
    if rows:
        print()
        headings = "labels", "precision", "95%\ninterval", "recall", "95%\ninterval", "found or\nabstained"
        print_figures(["field", "option", *headings], rows, text=2)


def print_figures(headings: Sequence[str], rows: Sequence[Sequence[str]], *, text: int = 1) -> None:
    """The first `text` columns hold text, and the rest numbers. A column with nothing in it is left out."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    kept = [i for i in range(len(headings)) if any(row[i] for row in rows)]
    columns = [Column(headings[i], justify="left" if i < text else "right", overflow="fold") for i in kept]
    table = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(*(Text(printable(row[i])) for i in kept))
    Console(highlight=False, width=None if sys.stdout.isatty() else 200).print(table)
