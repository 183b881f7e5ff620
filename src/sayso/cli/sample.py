"""sayso sample"""

import secrets
import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from sayso.cli import options
from sayso.cli.fitted import needed_schema
from sayso.cli.flag_groups import TableFlags
from sayso.cli.label import Prefix, Safe, Source
from sayso.cli.terminal import note
from sayso.extract.form import read_either
from sayso.messages import quantity


def sample(
    source: Source,
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help="End it with .xlsx for drop-downs, or .csv.")
    ],
    schema: options.OptionalSchema = None,
    size: Annotated[int, Option("--rows", "-n", metavar="N", help="How many rows to draw.")] = 300,
    column: options.Columns = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A column to copy, besides the text and an id. Repeat it for several."),
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Repeat a draw. Default: a new one.")] = None,
    prefix: Prefix = "",
    overwrite: options.Overwrite = False,
    safe: Safe = False,
    reading: TableFlags = TableFlags(),
    model: Annotated[
        str | None, Option("--model", "-m", metavar="FOLDER", help="A fitted model, for its schema.")
    ] = None,
) -> None:
    """Draw random rows, with a blank column per field, to label for fit and eval."""
    from sayso.label.outputs import check_spares
    from sayso.label.read import open_input
    from sayso.label.sample import blanks_of, write_sample
    from sayso.tables import state_columns

    questions = needed_schema(schema, model, read_either)
    table, _ = open_input(source, reading.options)
    check_spares([] if output == "-" else [Path(output)], schema, table.path)
    for text in table.notes:
        note(text)
    state = state_columns(table, column or ())
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    drawn, notes = write_sample(
        output,
        table,
        questions,
        size,
        seed,
        state=state,
        keep=keep or (),
        prefix=prefix,
        overwrite=overwrite,
        safe=safe,
    )
    for text in (*state.notes, *notes):
        note(text)
    fewer = "" if drawn == size else " That is every row with text."
    note(f"Wrote {drawn:,} of {quantity(table.count or 0, 'row')} to {output}, with --seed {seed}.{fewer}")
    command = ["sayso", "fit", output]
    command += ["--schema", schema] if schema else ["--model", model] if model else []
    for name in state.names:
        command += ["--column", name]
    for name in blanks_of(questions) if prefix else ():
        command += ["--gold", f"{name}={prefix}{name}"]
    note(f"Fill it in from the top, skipping no row, then run: {shlex.join(command)} -o fitted")
