"""sayso fit"""

import shlex
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sayso.cli import labelled, options
from sayso.cli.fitted import given_schema
from sayso.cli.flag_groups import ModelFlags, TableFlags
from sayso.cli.progress import progress_bar
from sayso.cli.terminal import note, print_json, printable
from sayso.errors import SaysoError
from sayso.extract.form import read_either
from sayso.messages import quantity, show

if TYPE_CHECKING:
    from sayso.learn.summary import FitSummary


def fit(
    data: labelled.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The fitted model's folder.")],
    schema: options.OptionalSchema = None,
    column: options.Columns = None,
    gold: labelled.Gold = None,
    max_error: Annotated[
        float | None,
        Option(metavar="SHARE", help="Abstain so that at most this share of answers is wrong, such as 0.05."),
    ] = None,
    as_json: options.AsJson = False,
    overwrite: options.Overwrite = False,
    isolate: options.Isolate = False,
    limit: options.Limit = None,
    reading: TableFlags = TableFlags(),
    loading: ModelFlags = ModelFlags(),
) -> None:
    """Learn from labelled rows, for better answers and calibrated odds."""
    from sayso.decide.fit_folder import check_destination
    from sayso.learn.fitting import check_max_error

    check_max_error(max_error)
    if check_destination(output) and not overwrite:
        raise SaysoError(f"{output} holds a fitted model.", "Choose another name, or pass --overwrite.")
    questions = given_schema(schema, loading.model, read_either)
    table = reading.open(data, limit=limit)
    examples = labelled.read_labelled(table, questions, column, gold)
    loaded = loading.load()
    with progress_bar() as progress, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Field .* abstains on everything")  # printed below
        fitted = loaded.fit(examples, questions, max_error, isolate=isolate, progress=progress)
    fitted.save(output)
    summary = fitted.fit_summary
    assert summary is not None
    if as_json:
        print_json(summary.to_dict())
    else:
        print_summary(summary)
    for text in (*summary.notes[len(examples.notes) :], *summary.warnings):
        note(text)
    note(f'Wrote {output}. Try: sayso decide "some text" --model {shlex.quote(str(output))}')


def print_summary(summary: "FitSummary") -> None:
    rows = [
        [
            name,
            f.method,
            f"{f.labels:,}",
            f"{f.before.accuracy:.1%} → {f.after.accuracy:.1%}",
            f"{f.before.log_loss:.2f} → {f.after.log_loss:.2f}",
            f"{f.before.calibration_error:.3f} → {f.after.calibration_error:.3f}",
        ]
        for name, f in summary.fields.items()
    ]
    labelled.print_figures(
        ["field", "method", "labels", "accuracy", "log loss", "calib. error"], rows, text=2
    )
    promised = {name: f for name, f in summary.fields.items() if f.threshold is not None}
    how = "cross-validated" if not promised else "on rows that the fit had not seen"
    print(f"\nThe figures are before → after, {how}.")
    for name, f in promised.items():
        odds = f"odds of {f.threshold:.1%} or more" if f.threshold else "any odds"
        text = (
            f"{name} answers at {odds}: {f.after.answered:.0%} of "
            f"{quantity(f.after.rows, 'held-out row')}, with {f.after.answered_error:.1%} wrong."
        )
        print(printable(text))
    for name, f in summary.fields.items():
        if f.unseen:
            more = f" and {len(f.unseen) - 5:,} more" if len(f.unseen) > 5 else ""
            unseen = ", ".join(map(show, f.unseen[:5])) + more
            note(f"Field {show(name)} has no labels for {unseen}, which will seldom be the answer.")
