"""sayso export"""

from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

from sayso.cli import options
from sayso.cli.flag_groups import TableFlags
from sayso.cli.progress import progress_bar
from sayso.cli.terminal import note, print_json, printable
from sayso.errors import SaysoError
from sayso.messages import quantity
from sayso.tables.columns import state_columns

if TYPE_CHECKING:
    from sayso.checkpoint.manifest import Format
    from sayso.export import Exported


def export(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A trained or fitted encoder, or a language model.")
    ],
    output: Annotated[str, Option("--output", "-o", metavar="DIR", help="The bundle's folder.")],
    format: Annotated[str, Option(metavar="NAME", help="onnx or coreml.")] = "onnx",
    buckets: Annotated[
        str | None,
        Option("--buckets", "--length", metavar="N,N", help="The inputs' lengths. Default: 256,512,1024."),
    ] = None,
    batch: Annotated[
        int | None,
        Option(metavar="N", help="The options that a language model scores in a call. Default: 16."),
    ] = None,
    option_tokens: Annotated[
        int | None, Option(metavar="N", help="A language model's longest option. Default: 16.")
    ] = None,
    precision: Annotated[
        str, Option(metavar="NAME", help="fp32 or fp16. auto is fp32 for ONNX and fp16 for Core ML.")
    ] = "auto",
    device: Annotated[
        str | None,
        Option(metavar="NAME", help="Core ML's usual compute units: cpu, neural-engine, gpu or all."),
    ] = None,
    check: Annotated[
        str | None, Option(metavar="FILE", help="Check the bundle on this table's texts. Default: samples.")
    ] = None,
    schema: options.OptionalSchema = None,
    column: options.Columns = None,
    limit: options.Limit = None,
    reading: TableFlags = TableFlags(),
    as_json: options.AsJson = False,
    threads: options.Threads = None,
) -> None:
    """Write a model as an ONNX or Core ML bundle, and check it against the model."""
    from sayso.export import export

    if check is None and (column or limit is not None or reading.given):
        raise SaysoError(
            "Flags such as --column are for the table that --check names.", "Give one, or leave them out."
        )
    lengths = _lengths(buckets)
    states = None if check is None else _states(check, reading, column or [], limit)
    with progress_bar() as bar:

        def progress(done: int, total: int) -> None:
            if done:
                bar(done, total)
            elif format == "coreml":
                note("Converting to Core ML, which can take minutes for each bucket.")

        found = export(
            model,
            output,
            cast("Format", format),
            buckets=lengths,
            precision=precision,
            device=device,
            batch=batch,
            option_tokens=option_tokens,
            states=states,
            schema=schema,
            threads=threads,
            progress=progress,
        )
    for text in found.notes:
        note(text)
    if as_json:
        print_json(found.to_dict())
    else:
        _print(found, output, "sample text" if check is None else "row")


def _lengths(buckets: str | None) -> list[int] | None:
    try:
        return None if buckets is None else [int(length) for length in buckets.split(",")]
    except ValueError:
        raise SaysoError(
            f"--buckets {buckets!r} is not understood.", "Give lengths, such as 256,512."
        ) from None


def _states(path: str, reading: TableFlags, columns: list[str], limit: int | None) -> list[Any]:
    table = reading.open(path, limit=limit)
    if not columns and {"state", "gold"} <= set(table.columns):  # labelled rows, as for eval
        return [row.cells[table.columns.index("state")] for row in table.rows()]
    chosen = state_columns(table, columns)
    return [state for row in table.rows() if (state := chosen.state(row)) is not None]


def _print(found: "Exported", output: str, unit: str) -> None:
    agreement, lengths = found.agreement, ", ".join(map(str, found.buckets))
    print(
        printable(f"Wrote {output}: {found.bytes / 1e6:,.1f} MB in {found.precision}, for {lengths} tokens.")
    )
    print(
        f"On {quantity(agreement.rows, unit)}, {agreement.same:,} of {quantity(agreement.answers, 'answer')} "
        f"({agreement.share:.1%}) are the same as its source's. "
        f"The largest difference in a probability is {agreement.largest_difference:.2g}."
    )
    if agreement.skipped:
        print(f"Not checked, as too long for the bundle: {quantity(agreement.skipped, unit)}.")
    if found.device == "replay":
        print("Core ML needs macOS, so the package was checked by replaying its operations.")
    else:
        print(f"It loaded in {found.load_seconds:.1f} s ({found.device}).")
