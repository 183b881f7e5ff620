"""sayso fit"""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from sayso.checkpoint.source import chosen_model
from sayso.cli import options
from sayso.cli.examples import Files, Gold, MaxError, MinRecall, read_labelled, read_recalls
from sayso.cli.figures import print_summary
from sayso.cli.fitted import given_schema, text_columns
from sayso.cli.flag_groups import ModelFlags, TableFlags
from sayso.cli.progress import progress_bar
from sayso.cli.report import Report, ReportFile
from sayso.cli.terminal import note, print_json, print_notes
from sayso.decide.fit import Base
from sayso.errors import SaysoError
from sayso.extract.form import read_either
from sayso.storage import exists_error


def fit(
    data: Files,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The fitted model's folder.")],
    schema: options.OptionalSchema = None,
    column: options.Columns = None,
    gold: Gold = None,
    max_error: MaxError = None,
    min_recall: MinRecall = None,
    as_json: options.AsJson = False,
    report: ReportFile = None,
    overwrite: options.Overwrite = False,
    isolate: options.Isolate = None,
    limit: options.Limit = None,
    reading: TableFlags = TableFlags(),
    loading: ModelFlags = ModelFlags(),
) -> None:
    """Learn from labelled rows, for better answers and calibrated probabilities."""
    from sayso.decide.fit_folder import MANIFEST, check_destination, save_fit
    from sayso.learn.fitting import fit_examples, plan_fit
    from sayso.learn.promise import check_max_error

    check_max_error(max_error)
    if check_destination(output) and not overwrite:
        raise exists_error(f"{output} holds a fitted model.")
    if report is not None and report.resolve() in (output.resolve(), (output / MANIFEST).resolve()):
        raise SaysoError(
            f"The report and the fit would both be {report}.", "Choose another name for the report."
        )
    questions = given_schema(schema, loading.model, read_either)
    tables, page = [reading.open(name, limit=limit) for name in data], Report(report, overwrite)
    page.check(*(path for table in tables for path in table.inputs), schema, chosen_model(loading.model))
    examples = read_labelled(tables, questions, column, gold, usual=text_columns(loading.model))
    recalls = read_recalls(min_recall or (), {name for row in examples.rows for name in row.questions})
    plan_fit(examples, max_error, recalls)  # a fault shows before the model loads
    engine = loading.load().jobs.engine
    check_destination(output, Base.of(engine))
    page.check(*engine.checkpoint.sources)
    with progress_bar() as progress:
        solving = partial(progress, stage="Solving", unit="step")
        found = fit_examples(engine, examples, max_error, isolate, progress, solving, min_recall=recalls)
    save_fit(found.fit, output)
    if as_json:
        print_json(found.summary.to_dict())
    else:
        print_summary(found.summary)
    print_notes([*found.summary.notes, *found.summary.warnings], examples.notes)
    page.write(found.evaluation, examples.inputs)
    note(f'Wrote {output}. Try: sayso decide "some text" --model {shlex.quote(str(output))}')
