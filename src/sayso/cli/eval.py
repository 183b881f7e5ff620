"""sayso eval"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sayso.checkpoint.source import chosen_model
from sayso.cli import options
from sayso.cli.examples import Data, Gold, print_figures, print_notes, read_labelled
from sayso.cli.fitted import given_schema
from sayso.cli.flag_groups import ModelFlags, TableFlags
from sayso.cli.progress import progress_bar
from sayso.cli.terminal import note, print_json, printable
from sayso.extract import MAX_TOKENS
from sayso.extract.form import read_either
from sayso.schema import Schema, Score, Value
from sayso.storage import atomic_file, check_file_destination, user_path

if TYPE_CHECKING:
    from sayso.learn.field_evaluation import FieldEvaluation, MatchEvaluation

_MISTAKES = 3  # per field; --json and --report have more


def evaluate(
    data: Data,
    schema: options.OptionalSchema = None,
    column: options.Columns = None,
    gold: Gold = None,
    as_json: options.AsJson = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report with plots.")] = None,
    overwrite: options.Overwrite = False,
    raw: options.Raw = False,
    isolate: options.Isolate = None,
    truncate: options.Truncate = False,
    limit: options.Limit = None,
    reading: TableFlags = TableFlags(),
    loading: ModelFlags = ModelFlags(),
    max_tokens: options.MaxTokens = MAX_TOKENS,
) -> None:
    """Measure accuracy and calibration on labelled rows."""
    from sayso.learn.field_evaluation import FieldEvaluation

    questions = given_schema(schema, loading.model, read_either)
    table = reading.open(data, limit=limit)
    sources = [*table.inputs, *_files(schema), *_files(chosen_model(loading.model))]
    if report is not None:
        check_file_destination(report, inputs=sources, overwrite=overwrite)
    examples = read_labelled(table, questions, column, gold)
    loaded = loading.load()
    if report is not None:  # only now is the folder of a fit's base model, or of a download, known
        check_file_destination(
            report, inputs=_files(loaded.jobs.engine.checkpoint.folder), overwrite=overwrite
        )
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
    else:
        closed = {name: f for name, f in found.fields.items() if isinstance(f, FieldEvaluation)}
        matched = {name: f for name, f in found.fields.items() if not isinstance(f, FieldEvaluation)}
        if closed:
            _print_closed(closed, {row.where: row.questions for row in examples.rows})
        if closed and matched:
            print()
        if matched:
            _print_matches(matched)
    if report is not None:
        with atomic_file(report, inputs=table.inputs, overwrite=overwrite) as draft:
            draft.write_text(found.to_html(), encoding="utf-8", errors="backslashreplace")
        note(f"Wrote {report}.")


def _files(name: str | os.PathLike[str] | None) -> list[Path]:
    """The file of this name, or those in the folder. A preset, inline JSON or a model's name has none."""
    if not name or not os.path.exists(path := user_path(name)):  # noqa: PTH110 - Path.exists raises on an overlong name
        return []
    return [*path.rglob("*")] if path.is_dir() else [path]


def _print_closed(fields: "Mapping[str, FieldEvaluation]", schemas: Mapping[str, object]) -> None:
    """`schemas` has each row's own, by its place, to name the levels of a scale."""
    headings = "field", "labels", "accuracy", "95% interval", "commonest", "macro F1", "log loss"
    rows = [
        [
            *_accuracy_cells(name, f),
            f"{f.commonest_accuracy:.1%}",
            f"{f.macro_f1:.2f}",
            f"{f.log_loss:.2f}",
            f"{f.calibration_error:.3f}",
            "" if f.mean_error is None else f"{f.mean_error:.2f}",
        ]
        for name, f in fields.items()
    ]
    wrapped = [heading.replace(" ", "\n") for heading in (*headings, "calib. error", "mean error")]
    print_figures(wrapped, rows)
    for name, f in fields.items():
        if f.answered < 1:
            wrong = "" if f.answered_error is None else f", and {f.answered_error:.1%} of those were wrong"
            print(printable(f"\n{name} answered {f.answered:.1%} of the rows{wrong}."))
        if f.mistakes:
            print(printable(f"\nThe most confident mistakes on {name}:"))
        for m in f.mistakes[:_MISTAKES]:
            said, label = (_named(schemas.get(m.where), name, value) for value in (m.value, m.gold))
            print(printable(f"  {m.where}: said {said} ({m.probability:.0%}), labelled {label}"))
            print(printable(f"    {_short(m.state)}"))


def _print_matches(fields: "Mapping[str, MatchEvaluation]") -> None:
    rows = [
        [
            *_accuracy_cells(name, f),
            f"{f.invented:,} of {f.absent:,}" if f.absent else "",
            f"{f.missed:,} of {f.rows - f.absent:,}" if f.absent or f.missed else "",
        ]
        for name, f in fields.items()
    ]
    print_figures(["field", "labels", "exact\nmatch", "95%\ninterval", "invented", "missed"], rows)
    for name, f in fields.items():
        if f.mistakes:
            print(printable(f"\nThe first mistakes on {name}:"))
        for m in f.mistakes[:_MISTAKES]:
            said, label = (_short(json.dumps(value, ensure_ascii=False)) for value in (m.value, m.gold))
            print(printable(f"  {m.where}: said {said}, labelled {label}\n    {_short(m.state)}"))


def _accuracy_cells(name: str, f: "FieldEvaluation | MatchEvaluation") -> list[str]:
    return [name, f"{f.rows:,}", f"{f.accuracy:.1%}", "{:.0%}-{:.0%}".format(*f.accuracy_interval)]


def _short(text: str) -> str:
    line = " ".join(text[:1000].split())
    return line if len(line) <= 76 else line[:73] + "..."


def _named(schema: object, name: str, value: Value) -> str:
    question = schema.get(name) if isinstance(schema, Schema) else None
    if isinstance(question, Score) and isinstance(value, int):
        value = question.levels[value]
    return json.dumps(value, ensure_ascii=False)
