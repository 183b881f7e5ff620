"""sayso train"""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sayso.cli import options
from sayso.cli.examples import Data, Gold, MaxError, read_labelled
from sayso.cli.figures import print_summary
from sayso.cli.flag_groups import TableFlags
from sayso.cli.progress import progress_bar
from sayso.cli.terminal import note, print_json, print_notes, printable
from sayso.learn.training.settings import DEFAULT_ENCODER, TrainSettings, Update
from sayso.messages import quantity
from sayso.schema import read_schema

if TYPE_CHECKING:
    from sayso.learn.training.train import Trained


def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The trained encoder's folder.")],
    schema: options.OptionalSchema = None,
    column: options.Columns = None,
    gold: Gold = None,
    model: Annotated[
        str,
        Option("--model", "-m", metavar="NAME", help="An encoder checkpoint, or a trained encoder."),
    ] = DEFAULT_ENCODER,
    teacher: Annotated[
        str | None,
        Option(metavar="MODEL", help="Learn this fitted model's answers where rows have no label."),
    ] = None,
    adapter: options.AdapterName = "auto",
    max_error: MaxError = None,
    epochs: Annotated[
        int | None,
        Option(metavar="N", help="The most passes over the rows. Default: 4, or more for few rows."),
    ] = None,
    minutes: Annotated[
        float | None, Option(metavar="N", help="Fit the training into this much time.")
    ] = None,
    learning_rate: Annotated[
        float | None, Option(metavar="RATE", help="Its peak. Default: by the model's width.")
    ] = None,
    batch_tokens: Annotated[int, Option(metavar="N", help="Tokens in a step.")] = TrainSettings.batch_tokens,
    seed: Annotated[int, Option(metavar="N", help="For the order of rows, questions and options.")] = 0,
    truncate: options.Truncate = False,
    as_json: options.AsJson = False,
    overwrite: options.Overwrite = False,
    restart: Annotated[bool, Option("--restart", help="Forget an unfinished run.")] = False,
    limit: options.Limit = None,
    reading: TableFlags = TableFlags(),
    device: options.Device = None,
    threads: options.Threads = None,
) -> None:
    """Train a small encoder that reads the questions, for cheaper answers. Run it again to resume."""
    from sayso.learn.training.folders import check_output
    from sayso.learn.training.train import check_training, stored_schema, train_encoder

    settings = TrainSettings(epochs, minutes, learning_rate, batch_tokens, seed, truncate, max_error)
    check_training(settings, threads)
    check_output(output, overwrite, model, teacher)
    questions = stored_schema(teacher, model) if schema is None else read_schema(schema)
    table = reading.open(data, limit=limit)
    examples = read_labelled(table, questions, column, gold, need_labels=teacher is None)
    with progress_bar() as progress:

        def watch(update: Update) -> None:
            if update.share:  # under --minutes, how many rows there will be is an estimate
                progress(update.rows, round(update.rows / update.share), update.stage)
            if update.note:
                note(update.note)

        trained = train_encoder(
            examples,
            output,
            questions,
            model=model,
            teacher=teacher,
            adapter=adapter,
            device=device,
            threads=threads,
            overwrite=overwrite,
            restart=restart,
            watch=watch,
            **asdict(settings),
        )
    if as_json:
        print_json(asdict(trained))
    else:
        _print(trained, distilled=teacher is not None)
    warnings = trained.fit.warnings if trained.fit else []
    print_notes([*trained.notes, *warnings], examples.notes)
    if warnings:
        note(
            "Those are counts of held-out labels. sayso fit can make the promise on new rows, without training again."
        )
    asked = "" if trained.fit else " --schema SCHEMA"
    note(f'Wrote {output}. Try: sayso decide "some text" --model {shlex.quote(str(output))}{asked}')


def _print(trained: "Trained", distilled: bool) -> None:
    early = ", and stopped when held-out rows no longer gained" if trained.stopped_early else ""
    agreement = "right, or as the teacher answers," if distilled else "right"
    text = (
        f"Trained {trained.base} on {quantity(trained.rows, 'row')} for {trained.epochs:g} epochs in "
        f"{trained.seconds / 60:.1f} minutes{early}.\n"
        f"{trained.accuracy:.1%} {agreement} on the held-out rows that chose its weights."
    )
    print(printable(text))
    if trained.fit and trained.fit.fields:
        print("\nCalibrated on held-out rows:")
        print_summary(trained.fit)
