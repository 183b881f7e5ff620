"""sayso train"""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sayso.cli import labelled, options
from sayso.cli.fit import print_summary
from sayso.cli.flag_groups import TableFlags
from sayso.cli.terminal import note, print_json, printable
from sayso.learn.training.settings import DEFAULT_ENCODER, TrainSettings, Update, Watcher
from sayso.messages import quantity
from sayso.schema import Schema, read_schema
from sayso.tables import Table

if TYPE_CHECKING:
    from sayso.learn.examples import Examples
    from sayso.learn.training.train import Trained


def train(
    data: labelled.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The trained encoder's folder.")],
    schema: options.OptionalSchema = None,
    column: options.Columns = None,
    gold: labelled.Gold = None,
    model: Annotated[
        str,
        Option(
            "--model", "-m", metavar="NAME", help="A BERT or ModernBERT checkpoint, or a trained encoder."
        ),
    ] = DEFAULT_ENCODER,
    teacher: Annotated[
        str | None, Option(metavar="MODEL", help="Learn this fitted model's odds where rows have no label.")
    ] = None,
    max_error: Annotated[
        float | None,
        Option(metavar="SHARE", help="Abstain so that at most this share of answers is wrong, such as 0.05."),
    ] = None,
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
    from sayso.learn.training.output import check_output
    from sayso.learn.training.train import check_training, stored_schema, train_encoder

    settings = TrainSettings(epochs, minutes, learning_rate, batch_tokens, seed, truncate, max_error)
    check_training(settings, threads)
    check_output(output, overwrite)
    questions = stored_schema(teacher, model) if schema is None else read_schema(schema)
    table = reading.open(data, limit=limit)
    examples = (labelled.read_labelled if teacher is None else _read_unlabelled)(
        table, questions, column, gold
    )
    with _watching() as watch:
        trained = train_encoder(
            examples,
            output,
            questions,
            model=model,
            teacher=teacher,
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
        _print(trained, taught=teacher is not None)
    warnings = trained.fit.warnings if trained.fit else []
    for text in (*trained.notes[len(examples.notes) :], *warnings):
        note(text)
    if warnings:
        note(
            "Those are counts of held-out labels. sayso fit can make the promise on new rows, without training again."
        )
    asked = "" if trained.fit else " --schema SCHEMA"
    note(f'Wrote {output}. Try: sayso decide "some text" --model {shlex.quote(str(output))}{asked}')


def _read_unlabelled(
    table: Table, schema: Schema | None, columns: list[str] | None, gold: list[str] | None
) -> "Examples":
    from sayso.learn.training.rows import read_unlabelled
    from sayso.learn.unlabelled import unlabelled_rows

    sources = labelled.gold_columns(gold, schema)
    examples = read_unlabelled(unlabelled_rows(table, schema, columns or (), sources), schema)
    for text in examples.notes:
        note(text)
    return examples


@contextmanager
def _watching() -> Iterator[Watcher]:
    """A bar on a terminal. A log gets a line per tenth of each stage."""
    from rich.console import Console
    from rich.progress import Progress

    live, last = sys.stderr.isatty(), Update("", 0)
    with Progress(console=Console(stderr=True), transient=True, disable=not live) as bar:
        task = bar.add_task("Loading", total=None)

        def watch(update: Update) -> None:
            nonlocal last
            if update.stage != last.stage:
                bar.reset(task, total=1, completed=int(update.share), description=update.stage)
            bar.update(task, completed=update.share)
            if update.note:
                note(update.note)
            elif (
                not live and update.stage != "Calibrating" and int(update.share * 10) != int(last.share * 10)
            ):
                note(f"{update.stage}: {update.share:.0%}.")
            last = update

        yield watch


def _print(trained: "Trained", taught: bool) -> None:
    early = ", and stopped when held-out rows no longer gained" * trained.stopped_early
    agreement = "right, or as the teacher answers," if taught else "right"
    text = (
        f"Trained {trained.base} on {quantity(trained.rows, 'row')} for {trained.epochs:g} epochs in "
        f"{trained.seconds / 60:.1f} minutes{early}.\n"
        f"{trained.accuracy:.1%} {agreement} on the held-out rows that chose its weights."
    )
    print(printable(text))
    if trained.fit and trained.fit.fields:
        print("\nCalibrated on held-out rows:")
        print_summary(trained.fit)
