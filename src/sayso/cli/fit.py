"""sayso fit"""

import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sayso.cli import options
from sayso.cli.examples import Data, Gold, MaxError, print_figures, print_notes, read_labelled
from sayso.cli.fitted import given_schema
from sayso.cli.flag_groups import ModelFlags, TableFlags
from sayso.cli.progress import progress_bar
from sayso.cli.terminal import note, print_json, printable
from sayso.decide.fit import Base
from sayso.extract.form import read_either
from sayso.messages import quantity, show, show_all
from sayso.storage import exists_error

if TYPE_CHECKING:
    from sayso.learn.summary import FitSummary


def fit(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The fitted model's folder.")],
    schema: options.OptionalSchema = None,
    column: options.Columns = None,
    gold: Gold = None,
    max_error: MaxError = None,
    as_json: options.AsJson = False,
    overwrite: options.Overwrite = False,
    isolate: options.Isolate = None,
    limit: options.Limit = None,
    reading: TableFlags = TableFlags(),
    loading: ModelFlags = ModelFlags(),
) -> None:
    """Learn from labelled rows, for better answers and calibrated probabilities."""
    from sayso.decide.fit_folder import check_destination, save_fit
    from sayso.learn.fitting import check_max_error, fit_examples
    from sayso.learn.summary import FitSummary

    check_max_error(max_error)
    if check_destination(output) and not overwrite:
        raise exists_error(f"{output} holds a fitted model.")
    questions = given_schema(schema, loading.model, read_either)
    table = reading.open(data, limit=limit)
    examples = read_labelled(table, questions, column, gold)
    engine = loading.load().jobs.engine
    check_destination(output, Base.of(engine))
    with progress_bar() as progress:
        solving = partial(progress, stage="Solving", unit="step")
        fitted = fit_examples(engine, examples, max_error, isolate, progress, solving)
    save_fit(fitted, output)
    summary = FitSummary.from_dict(fitted.summary)
    if as_json:
        print_json(summary.to_dict())
    else:
        print_summary(summary)
    print_notes([*summary.notes, *summary.warnings], examples.notes)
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
    print_figures(["field", "method", "labels", "accuracy", "log loss", "calib. error"], rows, text=2)
    promised = {name: f for name, f in summary.fields.items() if f.threshold is not None}
    how = "cross-validated" if not promised else "on rows that the fit had not seen"
    print(f"\nThe figures are before → after, {how}.")
    for name, f in promised.items():
        least = f"a probability of {f.threshold:.1%} or more" if f.threshold else "any probability"
        text = (
            f"{name} answers at {least}: {f.after.answered:.0%} of "
            f"{quantity(f.after.rows, 'held-out row')}, with {f.after.answered_error:.1%} wrong."
        )
        print(printable(text))
    for name, f in summary.fields.items():
        if f.unseen:
            unseen = show_all(f.unseen, 5)
            note(f"Field {show(name)} has no labels for {unseen}, which will seldom be the answer.")
