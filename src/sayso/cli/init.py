"""sayso init"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sayso.cli import options
from sayso.cli.terminal import note
from sayso.errors import SaysoError
from sayso.schema import PRESETS, read_schema, to_json, to_yaml


def init(
    preset: Annotated[
        str, Argument(metavar="PRESET", help=f"One of {', '.join(PRESETS)}.")
    ] = "support-triage",
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a preset out as a YAML schema to edit."""
    schema = read_schema(preset)
    if output is None:
        print(to_yaml(schema), end="")
        return
    as_json = output.suffix.lower() == ".json"
    text = json.dumps(to_json(schema), indent=2, ensure_ascii=False) + "\n" if as_json else to_yaml(schema)
    try:
        with output.open("w" if overwrite else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise SaysoError(f"{output} exists. Choose another name, or replace it with --overwrite.") from None
    except OSError as error:
        raise SaysoError(f"Cannot write {output}: {error.strerror}. Choose another path.") from error
    note(f'Wrote {output}. Edit it, then try: sayso decide "some text" --schema {output}')
