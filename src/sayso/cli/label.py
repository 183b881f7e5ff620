"""sayso label"""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Option
from typer.core import TyperCommand

from sayso.checkpoint.source import chosen_model
from sayso.cli import options
from sayso.cli.flag_groups import ModelFlags, TableFlags
from sayso.cli.inputs import check_piped
from sayso.cli.progress import duration, progress_bar
from sayso.cli.report import Report, ReportFile
from sayso.cli.terminal import note
from sayso.decide.decider import Decider, DecideSettings, Scoring
from sayso.decide.fit_folder import is_fit_folder, read_fit
from sayso.errors import SaysoError
from sayso.extract import MAX_TOKENS
from sayso.messages import quantity

if TYPE_CHECKING:
    from sayso.label.summary import LabelSummary

_SHOWN = 8  # answers per field


class LabelCommand(TyperCommand):
    """Lets --ray stand alone, which Typer's options cannot."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        bare = f"--ray={os.environ.get('RAY_ADDRESS') or 'local'}"
        pairs = zip(args, [*args[1:], "-"], strict=False)
        return super().parse_args(ctx, [bare if a == "--ray" and b.startswith("-") else a for a, b in pairs])


def label(
    source: options.Source,
    schema: options.OptionalSchema = None,
    column: options.Columns = None,
    output: Annotated[
        str,
        Option("--output", "-o", metavar="FILE", help="Its extension is the format. - prints JSONL."),
    ] = "-",
    prefix: options.Prefix = "",
    limit: options.Limit = None,
    report: ReportFile = None,
    overwrite: options.Overwrite = False,
    restart: Annotated[
        bool, Option("--restart", help="Discard an unfinished run that does not match this one.")
    ] = False,
    safe: options.Safe = False,
    isolate: options.Isolate = None,
    scoring: options.ScoringName = "forks",
    temperature: options.Temperature = 1.0,
    raw: options.Raw = False,
    truncate: options.Truncate = False,
    ray: Annotated[
        str | None,
        Option("--ray", metavar="[ADDRESS]", help="Run on Ray: HOST:PORT, auto, or alone for this machine."),
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Models to run on Ray. Default: as many as fit.")
    ] = None,
    reading: TableFlags = TableFlags(),
    loading: ModelFlags = ModelFlags(),
    max_tokens: options.MaxTokens = MAX_TOKENS,
    items: Annotated[
        str | None, Option(metavar="FIELD", help="Write a row for each item of this list.")
    ] = None,
) -> None:
    """Answer a schema for every row of a table. If it is stopped, the same command resumes."""
    from sayso.label.outputs import check_spares
    from sayso.label.plan import LabelPlan
    from sayso.label.run import LabelRun

    if workers is not None and ray is None:
        raise SaysoError("--workers is for --ray.", "Add that, or set the CPU threads with --threads.")
    check_piped(source)
    name = chosen_model(loading.model)
    settings = DecideSettings(isolate, cast(Scoring, scoring), temperature, not raw, truncate)
    fit = read_fit(name) if is_fit_folder(name) else None
    run = LabelRun(
        LabelPlan(schema, fit, settings, prefix, max_tokens, audience="command", items=items),
        source,
        column=column or (),
        output=output,
        limit=limit,
        options=reading.options,
        overwrite=overwrite,
        restart=restart,
        safe=safe,
        live=output == "-" and ray is None,
        warn=note,
        say=note,
    )
    page = Report(report, overwrite)
    page.check(*run.table.inputs, schema, name)
    check_spares([report] if report else [], schema, run.table.path)
    if report and run.path and report.resolve() == run.path.resolve():
        raise SaysoError(f"The report and the output would both be {report}.", "Choose another name for one.")
    backend = {"runtime": loading.runtime, "precision": loading.precision}

    def load(runtime: str, precision: str) -> Decider:
        return replace(loading, runtime=runtime, precision=precision).load().jobs.decider

    try:
        with progress_bar(bar=not (output == "-" and sys.stdout.isatty())) as run.progress:
            if ray is None:
                summary = run.to_output(lambda journal: journal.load_as_saved(load, **backend))
            else:
                from sayso.label.cluster import label_on_ray
                from sayso.label.labeller import ship
                from sayso.label.workers import WorkerPool

                threads = 1 if loading.threads is None else loading.threads
                model, device = ship(name, revision=loading.revision, adapter=loading.adapter), loading.device
                pool = WorkerPool(
                    ray, model, workers, loading.runtime, loading.precision, device or "cpu", threads
                )
                summary = label_on_ray(run, pool)
    except KeyboardInterrupt:
        if run.path is not None:
            note("Stopped. Run the same command to resume.")
        raise
    _print_summary(summary, output)
    page.write(summary, run.table.inputs)


def label_folder(folder: Path, schema: str | None, encoding: str | None, **flags: Any) -> None:
    """What `decide` and `extract` do with a folder: print a line of JSON for each file."""
    label(str(folder), schema, reading=TableFlags(encoding=encoding), **flags)


def _print_summary(summary: "LabelSummary", output: str) -> None:
    """On standard error, since standard output may hold the rows."""
    for name in summary.answers if summary.answered else ():
        lines = [(" ".join(bar.text.split())[:40], bar.rows) for bar in summary.bars(name, _SHOWN)]
        width, digits = max(len(text) for text, _ in lines), len(f"{summary.answered:,}")
        table = (
            f"  {text:<{width}}  {rows:>{digits},}  {rows / summary.answered:>6.1%}" for text, rows in lines
        )
        note("\n".join([name, *table]))
    for text in summary.remarks:
        note(text)
    where = "" if output == "-" else f" to {output}"
    resumed = f", and {summary.resumed:,} resumed" if summary.resumed else ""
    note(
        f"Wrote {quantity(summary.written, 'row')}{where} in {duration(summary.seconds)}: "
        f"{quantity(summary.decided, 'distinct text')} decided{resumed}."
    )
