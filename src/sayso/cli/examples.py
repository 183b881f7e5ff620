"""What `eval`, `fit` and `train` share: their labelled rows, and tables of figures."""

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

from typer import Argument, Option

from sayso.cli.terminal import note, printable
from sayso.errors import SaysoError
from sayso.extract.form import Form
from sayso.learn.examples import Examples
from sayso.messages import show
from sayso.schema import Schema
from sayso.tables import Table

Data = Annotated[
    str, Argument(metavar="DATA", help="Labelled rows: JSONL or any table. - is standard input.")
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
    table: Table, schema: Schema | Form | None, columns: Names, gold: Names, *, need_labels: bool = True
) -> Examples:
    """Commands call this before the model loads, so that a bad label is reported at once."""
    from sayso.learn.example_reader import read_examples

    examples = read_examples(
        table, schema, columns or (), _gold_columns(gold, schema), need_labels=need_labels
    )
    print_notes(examples.notes)
    return examples


def print_notes(notes: Iterable[str], already: Sequence[str] = ()) -> None:
    for text in notes:
        if text not in already:
            note(text)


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
