"""sayso eval"""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from sayso.checkpoint.source import chosen_model
from sayso.cli import options
from sayso.cli.examples import Files, Gold, read_labelled
from sayso.cli.figures import figure, interval, print_figures, print_options
from sayso.cli.fitted import given_schema, text_columns
from sayso.cli.flag_groups import ModelFlags, TableFlags
from sayso.cli.progress import progress_bar
from sayso.cli.report import Report, ReportFile
from sayso.cli.terminal import print_json, print_notes, printable
from sayso.extract import MAX_TOKENS
from sayso.extract.form import read_either
from sayso.schema import Schema, Score, Value

if TYPE_CHECKING:
    from sayso.learn.field_evaluation import FieldEvaluation, MatchEvaluation

_MISTAKES = 3  # per field; --json and --report have more


def evaluate(
    data: Files,
    schema: options.OptionalSchema = None,
    column: options.Columns = None,
    gold: Gold = None,
    as_json: options.AsJson = False,
    report: ReportFile = None,
    overwrite: options.Overwrite = False,
    raw: options.Raw = False,
    isolate: options.Isolate = None,
    truncate: options.Truncate = False,
    limit: options.Limit = None,
    reading: TableFlags = TableFlags(),
    loading: ModelFlags = ModelFlags(),
    max_tokens: options.MaxTokens = MAX_TOKENS,
) -> None:
    """Measure accuracy and calibration on labelled rows that the model has not learnt from."""
    from sayso.learn.field_evaluation import FieldEvaluation

    questions = given_schema(schema, loading.model, read_either)
    tables, page = [reading.open(name, limit=limit) for name in data], Report(report, overwrite)
    page.check(*(path for table in tables for path in table.inputs), schema, chosen_model(loading.model))
    examples = read_labelled(tables, questions, column, gold, usual=text_columns(loading.model))
    loaded = loading.load()
    page.check(*loaded.jobs.engine.checkpoint.sources)  # a fit's base model, or a download, is known only now
    with progress_bar() as progress:
        found = loaded.evaluate(
            examples,
            questions,
            isolate=isolate,
            calibrated=not raw,
            truncate=truncate,
            max_tokens=max_tokens,
            progress=progress,
        )
    print_notes(found.notes, examples.notes)
    if as_json:
        print_json(found.to_dict())
    elif found.rows:
        closed = {name: f for name, f in found.by_question.items() if isinstance(f, FieldEvaluation)}
        matched = {name: f for name, f in found.fields.items() if not isinstance(f, FieldEvaluation)}
        if closed:
            _print_closed(closed, {row.where: row.questions for row in examples.rows})
        if closed and matched:
            print()
        if matched:
            _print_matches(matched)
    page.write(found, examples.inputs)


def _print_closed(fields: "Mapping[str, FieldEvaluation]", schemas: Mapping[str, object]) -> None:
    """`schemas` has each row's own, by its place, to name the levels of a scale."""
    headings = "field", "labels", "accuracy", "95% interval", "commonest", "macro F1", "log loss"
    rows = [
        [
            *_accuracy_cells(name, f),
            figure(f.commonest_accuracy),
            figure(f.macro_f1, ".2f"),
            figure(f.log_loss, ".2f"),
            figure(f.calibration_error, ".3f"),
            figure(f.mean_error, ".2f"),
        ]
        for name, f in fields.items()
    ]
    wrapped = [heading.replace(" ", "\n") for heading in (*headings, "calib. error", "mean error")]
    print_figures(wrapped, rows)
    print_options(fields)
    for name, f in fields.items():
        if f.answered is not None and f.answered < 1:
            wrong = "" if f.answered_error is None else f", and {f.answered_error:.1%} of those were wrong"
            print(printable(f"\n{name} answered {f.answered:.1%} of the rows{wrong}."))
        if f.mistakes:
            print(printable(f"\nThe most confident mistakes on {name}:"))
        for m in f.mistakes[:_MISTAKES]:
            said, label = (_named(schemas.get(m.where), name, value) for value in (m.value, m.gold))
            print(printable(f"  {m.where}: said {said} ({m.probability:.0%}), labelled {label}"))
            print(printable(f"    {_short(m.state)}"))


def _print_matches(fields: "Mapping[str, MatchEvaluation]") -> None:
    unsure = any(f.answered not in (None, 1) for f in fields.values())
    rows = [
        [
            *_accuracy_cells(name, f),
            f"{f.invented:,} of {f.absent:,}" if f.absent else "",
            f"{f.missed:,} of {f.rows - f.absent:,}" if f.absent or f.missed else "",
            *([figure(f.answered, ".0%"), figure(f.answered_error)] if unsure else []),
        ]
        for name, f in fields.items()
    ]
    titles = ["field", "labels", "exact\nmatch", "95%\ninterval", "invented", "missed"]
    print_figures([*titles, "answered", "wrong\nof those"] if unsure else titles, rows)
    for name, f in fields.items():
        if f.mistakes:
            print(printable(f"\nThe first mistakes on {name}:"))
        for m in f.mistakes[:_MISTAKES]:
            said, label = (_short(json.dumps(value, ensure_ascii=False)) for value in (m.value, m.gold))
            print(printable(f"  {m.where}: said {said}, labelled {label}\n    {_short(m.state)}"))


def _accuracy_cells(name: str, f: "FieldEvaluation | MatchEvaluation") -> list[str]:
    return [name, f"{f.rows:,}", figure(f.accuracy), interval(f.accuracy_interval)]


def _short(text: str) -> str:
    line = " ".join(text[:1000].split())
    return line if len(line) <= 76 else line[:73] + "..."


def _named(schema: object, name: str, value: Value) -> str:
    question = schema.get(name) if isinstance(schema, Schema) else None
    if isinstance(question, Score) and isinstance(value, int):
        value = question.levels[value]
    return json.dumps(value, ensure_ascii=False)
