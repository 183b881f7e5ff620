"""sayso label"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option
from typer.core import TyperCommand

import sayso
from sayso.checkpoint.source import chosen_model
from sayso.cli import options, table_options
from sayso.cli.fitted import needed_schema
from sayso.cli.inputs import MaxTokens
from sayso.cli.terminal import count, note
from sayso.decide.decider import DecideSettings, Scoring
from sayso.decide.fit_folder import is_fit_folder, read_fit
from sayso.errors import SaysoError
from sayso.extract.extractor import MAX_TOKENS
from sayso.extract.form import Form, read_either
from sayso.model import decider_of
from sayso.tables import cell_text

if TYPE_CHECKING:
    from sayso.label.summary import LabelSummary

_SHOWN = 8  # answers per field
_LOG_SECONDS = 10

Source = Annotated[
    str, Argument(metavar="FILE", help="A table, or a folder of them. - is JSONL on standard input.")
]
Prefix = Annotated[str, Option("--prefix", metavar="TEXT", help="Begin the new columns' names with this.")]
Safe = Annotated[bool, Option("--safe", help="Write CSV that a spreadsheet cannot take for formulas.")]


class LabelCommand(TyperCommand):
    """Lets --ray stand alone, which Typer's options cannot."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        bare = f"--ray={os.environ.get('RAY_ADDRESS') or 'local'}"
        pairs = zip(args, [*args[1:], "-"], strict=False)
        return super().parse_args(ctx, [bare if a == "--ray" and b.startswith("-") else a for a, b in pairs])


def label(
    source: Source,
    schema: options.OptionalSchema = None,
    column: table_options.Columns = None,
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Its extension chooses the format. Default: JSONL on standard output.",
            show_default=False,
        ),
    ] = "-",
    prefix: Prefix = "",
    limit: table_options.Limit = None,
    overwrite: options.Overwrite = False,
    restart: Annotated[
        bool, Option("--restart", help="Discard an unfinished run that does not match this one.")
    ] = False,
    safe: Safe = False,
    isolate: options.Isolate = False,
    scoring: Annotated[str, Option(metavar="NAME", help="forks or likelihood.")] = "forks",
    temperature: Annotated[float, Option(metavar="T", help="Above 1 flattens the odds.")] = 1.0,
    raw: options.Raw = False,
    truncate: options.Truncate = False,
    ray: Annotated[
        str | None,
        Option("--ray", metavar="[ADDRESS]", help="Run on Ray: HOST:PORT, auto, or alone for this machine."),
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Models to run on Ray. Default: as many as fit.")
    ] = None,
    sheet: table_options.Sheet = None,
    no_header: table_options.NoHeader = False,
    header_row: table_options.HeaderRow = None,
    delimiter: table_options.Delimiter = None,
    encoding: table_options.Encoding = None,
    quotes: table_options.Quotes = None,
    model: options.ModelName = None,
    runtime: options.RuntimeName = "auto",
    precision: options.Precision = "auto",
    device: options.Device = None,
    threads: options.Threads = None,
    max_tokens: MaxTokens = MAX_TOKENS,
) -> None:
    """Answer a schema for every row of a table. If it is stopped, the same command resumes."""
    from sayso.label.journal import unfinished_precision
    from sayso.label.labelling import label_to_output
    from sayso.label.step import Layout, Step
    from sayso.label.work import open_input, plan_work

    if workers is not None and ray is None:
        raise SaysoError("--workers is for --ray. Add that, or set the CPU threads with --threads.")
    if source == "-" and sys.stdin.isatty():
        raise SaysoError("Nothing is piped in. Give a file, or pipe in one JSON object on each line.")
    name = chosen_model(model)
    settings = DecideSettings(isolate, cast(Scoring, scoring), temperature, not raw, truncate)
    fit = read_fit(name) if is_fit_folder(name) else None
    asked = needed_schema(schema, model, read_either)
    layout = Layout.of(asked, settings, fit, prefix, max_tokens)
    for text in asked.notices if isinstance(asked, Form) else ():
        note(text)
    reading = table_options.read_options(sheet, no_header, header_row, delimiter, encoding, quotes)
    rows = open_input(source, reading, limit, live=output == "-" and ray is None)
    for text in rows.table.notes:
        note(text)
    work = plan_work(rows, column or (), layout, output, overwrite=overwrite, safe=safe)
    for text in work.notes:
        note(text)

    usual = (precision, runtime, device) == ("auto", "auto", None)
    if usual and work.path and not restart and unfinished_precision(work.path) == "int8":
        precision = "int8"  # what "auto" means on another CPU, and meant in an earlier release

    def open_step() -> Step:
        return Step(decider_of(sayso.load(model, runtime, precision, device, threads)), layout)

    try:
        with _progress(bar=sys.stderr.isatty() and not (output == "-" and sys.stdout.isatty())) as progress:
            if ray is None:
                summary = label_to_output(work, open_step, restart=restart, progress=progress, say=note)
            else:
                from sayso.label.cluster import Pool, label_on_ray
                from sayso.label.labeller import ship

                pool = Pool(
                    ray, ship(model), workers, runtime, precision, device, 1 if threads is None else threads
                )
                summary = label_on_ray(work, pool, restart=restart, progress=progress, say=note)
    except KeyboardInterrupt:
        if work.path is not None:
            note("Stopped. Run the same command to resume.")
        raise
    _print_summary(summary, output)


@contextmanager
def _progress(bar: bool) -> Iterator[Callable[[int, int | None], None]]:
    """A bar on a terminal, and otherwise a line every few seconds. The rate leaves out resumed rows."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    start: list[tuple[float, int]] = []
    logged = time.monotonic()
    columns = BarColumn(bar_width=20), TextColumn("{task.description}")
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, disable=not bar, redirect_stdout=False) as shown:
        task = shown.add_task("Loading the model", total=None)

        def update(done: int, total: int | None) -> None:
            nonlocal logged
            now = time.monotonic()
            if not start:
                start.append((now, done))
            text = progress_line(done, total, done - start[0][1], now - start[0][0])
            shown.update(task, completed=done, total=total, description=text)
            if not bar and now - max(logged, start[0][0]) >= _LOG_SECONDS:
                note(text)
                logged = now

        yield update


def progress_line(done: int, total: int | None, timed: int, seconds: float) -> str:
    line = count(done, "row") if total is None else f"{done:,} of {count(total, 'row')}"
    if timed <= 0 or seconds <= 0:
        return line
    rate = timed / seconds
    left = "" if total is None else f", {_duration((total - done) / rate)} left"
    return f"{line}, {rate:,.{0 if rate >= 100 else 1 if rate >= 1 else 2}f} a second{left}"


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _print_summary(summary: "LabelSummary", output: str) -> None:
    """On standard error, since standard output may hold the rows."""
    answered = summary.rows - summary.empty - summary.failed
    for name, counts in summary.answers.items():
        ranked = list(counts.items())
        lines = [
            (" ".join(cell_text(cell).split())[:40] if cell is not None else "(absent)", rows)
            for cell, rows in ranked[:_SHOWN]
        ]
        if rest := ranked[_SHOWN:]:
            lines.append((f"({len(rest):,} more)", sum(rows for _, rows in rest)))
        if lines and name in summary.abstained:
            lines.append(("(abstained, of all)", summary.abstained[name]))
        if lines:
            width, digits = max(len(text) for text, _ in lines), len(f"{answered:,}")
            table = (f"  {text:<{width}}  {rows:>{digits},}  {rows / answered:>6.1%}" for text, rows in lines)
            note("\n".join([name, *table]))
    if summary.empty:
        note(f"{count(summary.empty, 'row')} had no text, and no answer.")
    if summary.failed:
        note(f"{count(summary.failed, 'row')} could not be answered. The first is {summary.first_failure}")
    if summary.cut:
        note(f"The text of {count(summary.cut, 'row')} was too long, and was cut.")
    where = "" if output == "-" else f" to {output}"
    resumed = f", and {summary.resumed:,} resumed" if summary.resumed else ""
    note(
        f"Wrote {count(summary.rows, 'row')}{where} in {_duration(summary.seconds)}: "
        f"{count(summary.decided, 'distinct text')} decided{resumed}."
    )
