"""sayso eval"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import sayso
from sayso.cli import labelled, options, table_options
from sayso.cli.fitted import given_schema
from sayso.cli.terminal import note, print_json, printable
from sayso.schema import Schema, Score, Value
from sayso.tables.atomic import atomic_file, check_destination

if TYPE_CHECKING:
    from sayso.learn.evaluation import Evaluation

_MISTAKES = 3  # per field; --json and --report have more


def evaluate(
    data: labelled.Data,
    schema: options.OptionalSchema = None,
    column: table_options.Columns = None,
    gold: labelled.Gold = None,
    as_json: options.AsJson = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report with plots.")] = None,
    overwrite: options.Overwrite = False,
    raw: options.Raw = False,
    isolate: options.Isolate = False,
    truncate: options.Truncate = False,
    limit: table_options.Limit = None,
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
) -> None:
    """Measure accuracy and calibration on labelled rows."""
    questions = given_schema(schema, model)
    reading = table_options.read_options(sheet, no_header, header_row, delimiter, encoding, quotes)
    table = table_options.open_noted(data, reading, limit=limit)
    if report is not None:
        check_destination(report, table.path, overwrite)
    examples = labelled.read_labelled(table, questions, column, gold)
    loaded = sayso.load(model, runtime, precision, device, threads)
    with labelled.progress_bar() as progress:
        found = loaded.evaluate(
            examples, questions, isolate=isolate, calibrated=not raw, truncate=truncate, progress=progress
        )
    for text in found.notes[len(examples.notes) :]:
        note(text)
    if as_json:
        print_json(found.to_dict())
    else:
        own = any(example.schema != questions for example in examples.rows)
        _print(found, None if own else questions)
    if report is not None:
        with atomic_file(report, source=table.path, overwrite=overwrite) as draft:
            draft.write_text(found.to_html(), encoding="utf-8", errors="backslashreplace")
        note(f"Wrote {report}.")


def _print(evaluation: "Evaluation", schema: Schema | None) -> None:
    headings = "field", "labels", "accuracy", "95% interval", "commonest", "macro F1", "log loss"
    rows = [
        [
            name,
            f"{f.rows:,}",
            f"{f.accuracy:.1%}",
            "{:.0%}-{:.0%}".format(*f.accuracy_interval),
            f"{f.commonest_accuracy:.1%}",
            f"{f.macro_f1:.2f}",
            f"{f.log_loss:.2f}",
            f"{f.calibration_error:.3f}",
            "" if f.mean_error is None else f"{f.mean_error:.2f}",
        ]
        for name, f in evaluation.fields.items()
    ]
    wrapped = [heading.replace(" ", "\n") for heading in (*headings, "calib. error", "mean error")]
    labelled.print_figures(wrapped, rows)
    for name, f in evaluation.fields.items():
        if f.answered < 1:
            wrong = "" if f.answered_error is None else f", and {f.answered_error:.1%} of those were wrong"
            print(printable(f"\n{name} answered {f.answered:.1%} of the rows{wrong}."))
        if f.mistakes:
            print(printable(f"\nThe most confident mistakes on {name}:"))
        for m in f.mistakes[:_MISTAKES]:
            state = " ".join(m.state[:1000].split())
            said, label = (_named(schema, name, value) for value in (m.value, m.gold))
            print(printable(f"  {m.where}: said {said} ({m.probability:.0%}), labelled {label}"))
            print(printable(f"    {state if len(state) <= 76 else state[:73] + '...'}"))


def _named(schema: Schema | None, name: str, value: Value) -> str:
    question = schema.get(name) if schema else None
    if isinstance(question, Score) and isinstance(value, int) and 0 <= value < len(question.levels):
        value = question.levels[value]
    return json.dumps(value, ensure_ascii=False)
