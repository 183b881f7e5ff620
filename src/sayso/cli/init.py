"""sayso init"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sayso.cli import options
from sayso.cli.flag_groups import TableFlags
from sayso.cli.terminal import note
from sayso.errors import SaysoError
from sayso.schema import PRESETS, read_schema, to_json, to_yaml
from sayso.storage import atomic_file, check_file_destination


def init(
    preset: Annotated[
        str | None, Argument(metavar="PRESET", help=f"One of {', '.join(PRESETS)}. Default: support-triage.")
    ] = None,
    source: Annotated[
        str | None, Option("--from", metavar="FILE", help="Draft it from a table's columns of labels.")
    ] = None,
    field: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A column of labels. Repeat it for several. Default: detected."),
    ] = None,
    column: options.Columns = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    overwrite: options.Overwrite = False,
    reading: TableFlags = TableFlags(),
) -> None:
    """Write a YAML schema to edit: a preset, or a draft from a labelled table."""
    from sayso.label.outputs import check_spares

    inputs: tuple[Path, ...] = ()
    check_spares([output] if output else [])
    if source is None:
        if field or column or reading.given:
            raise SaysoError("Those options are for reading a table.", "Name one with --from.")
        schema = read_schema(preset or "support-triage")
    elif preset is not None:
        raise SaysoError("A preset and --from were both given.", "Give one of them, not both.")
    else:
        from sayso.label.draft import draft_schema

        table = reading.open(source)
        inputs = tuple(table.inputs)
        if output is not None:
            check_file_destination(output, inputs=inputs, overwrite=overwrite)
        schema, notes = draft_schema(table, field or (), column or ())
        for text in (*notes, "The questions are made from the columns' names. Reword them."):
            note(text)
    if output is None:
        print(to_yaml(schema), end="")
        return
    as_json = output.suffix.lower() == ".json"
    text = json.dumps(to_json(schema), indent=2, ensure_ascii=False) + "\n" if as_json else to_yaml(schema)
    with atomic_file(output, inputs=inputs, overwrite=overwrite) as draft:
        draft.write_text(text, encoding="utf-8")
    note(f'Wrote {output}. Edit it, then try: sayso decide "some text" --schema {output}')
