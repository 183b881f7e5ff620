"""What an output must never replace besides the input, and what it cannot keep of the input."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sayso.messages import quantity, show, show_all
from sayso.tables.table import Table, TableError

# A fit's manifest, and the files of a checkpoint or bundle that a table could be named like.
_MODEL_FILES = [
    *("fit.json", "bundle.json", "marker.json", "modules.json", "*.safetensors", "*.index.json"),
    *("config.json", "*_config.json", "chat_template.json", "tokenizer.json", "vocab.json", "*_tokens*.json"),
]


def check_spares(outputs: Iterable[Path], schema: object = None, source: Path | None = None) -> None:
    """Refuse an output that is the `schema`'s file, a model's, or within a `source` folder, by any link or case."""
    for output in outputs:
        real = Path(os.path.realpath(output))
        if any(_is_same(folder, source) for folder in real.parents):
            raise TableError(f"{output} is within the input's folder.", "Choose a place outside it.")
        if _is_same(output, schema) or _is_model_file(output, real):
            role = "the schema" if _is_same(output, schema) else "part of a model"
            raise TableError(f"{output.name} is {role}.", "Choose another name for the output.")


def unhidden(table: Table) -> list[str]:
    """A note on what a workbook hides, for an output that cannot."""
    hidden = [f"the column {show(table.columns[position])}" for position in sorted(table.hidden)]
    in_workbook = any(path.suffix.lower() in (".xlsx", ".xlsm") for path in table.inputs)
    if rows := in_workbook and sum(row.hidden for row in table.rows()):
        hidden.append(quantity(rows, "row"))
    note = (
        f"The output shows what {table.name} hides: {', '.join(hidden)}. An .xlsx output keeps that hidden."
    )
    return [note] if hidden else []


def left_out_of_workbook(table: Table) -> list[str]:
    """A note on the documents whose text is too long for a cell."""
    from sayso.tables.write_xlsx import is_too_long

    rows = table.rows() if table.of_documents else ()
    long = [row.cells[0] for row in rows if any(map(is_too_long, row.cells))]
    note = f"A workbook's cell cannot hold the text of {show_all(long, 3)}, so it is left empty. Other formats can."
    return [note] if long else []


def _is_same(path: Path, other: object) -> bool:
    with suppress(OSError, ValueError):  # one is not a file
        return isinstance(other, str | os.PathLike) and path.samefile(os.path.expanduser(other))  # noqa: PTH111
    return False


def _is_model_file(path: Path, real: Path) -> bool:
    return os.path.isfile(path) and any(  # noqa: PTH113 - Path.is_file raises on an overlong name
        _is_same(path, own)
        for folder in {path.parent, real.parent}  # a hub cache's files are links
        if any(folder.glob("*.safetensors")) or (folder / "weights.bin").exists()
        for pattern in _MODEL_FILES
        for own in folder.glob(pattern)
    )
