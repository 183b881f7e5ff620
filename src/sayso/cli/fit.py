"""sayso fit"""

import re
import shlex
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sayso.checkpoint.source import chosen_model
from sayso.cli import options
from sayso.cli.examples import (
    Files,
    Gold,
    MaxError,
    figure,
    print_figures,
    print_notes,
    print_options,
    read_labelled,
)
from sayso.cli.fitted import given_schema, text_columns
from sayso.cli.flag_groups import ModelFlags, TableFlags
from sayso.cli.progress import progress_bar
from sayso.cli.report import Report, ReportFile
from sayso.cli.terminal import note, print_json, printable
from sayso.decide.fit import Base
from sayso.errors import SaysoError
from sayso.extract.form import read_either
from sayso.messages import quantity, show, show_all
from sayso.storage import exists_error

if TYPE_CHECKING:
    from sayso.learn.summary import FieldSummary, FitSummary

MinRecall = Annotated[
    list[str] | None,
    Option(
        metavar="FIELD=SHARE", help="Flag this share of a field's yeses. For an option, FIELD.OPTION=SHARE."
    ),
]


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


def read_recalls(flags: Sequence[str], fields: Collection[str]) -> dict[str, Any]:
    """`Model.fit`'s `min_recall`. A field's name and an option may themselves hold a dot or a "="."""
    from sayso.learn.labels import CellText

    recalls: dict[str, Any] = {}
    for flag in flags:
        target, _, number = (part.strip() for part in flag.rpartition("="))
        owners = [name for name in fields if target == name or re.match(rf"{re.escape(name)}[.:=]", target)]
        name = max(owners, key=len, default=target)
        option = CellText(target[len(name) + 1 :])
        own = recalls.setdefault(name, {})
        repeated = not isinstance(own, dict) or option in own or (own and not option)
        if not target or not re.fullmatch(r"\d*\.?\d+", number) or repeated:
            raise SaysoError(
                f"--min-recall {show(flag)} is not understood.",
                "Give FIELD=SHARE or FIELD.OPTION=SHARE, such as fraud=0.9, once for each.",
            )
        recalls[name] = own | {option: float(number)} if option else float(number)
    return recalls


def print_summary(summary: "FitSummary") -> None:
    def change(field: "FieldSummary", name: str, spec: str) -> str:
        return " → ".join(figure(getattr(figures, name), spec) for figures in (field.before, field.after))

    columns = ("accuracy", ".1%"), ("log_loss", ".2f"), ("calibration_error", ".3f")
    rows = [
        [name, f.method, f"{f.labels:,}", *(change(f, *column) for column in columns)]
        for name, f in summary.fields.items()
    ]
    print_figures(["field", "method", "labels", "accuracy", "log loss", "calib. error"], rows, text=2)
    print("\nThe figures are before → after, on rows that the fit had not seen.")
    print_options({name: f.after for name, f in summary.fields.items()})
    if promises := [line for name, f in summary.fields.items() for line in _promises(name, f)]:
        print("", *map(printable, promises), sep="\n")
    _print_offers(summary)
    for name, f in summary.fields.items():
        if f.rare:
            note(
                f"Field {show(name)} has too few labels for {show_all(f.rare, 5)}, so the fit overrules no text that "
                "looks like that. sayso sample --model finds more."
            )


def _promises(name: str, f: "FieldSummary") -> list[str]:
    lines = []
    if f.threshold is not None:
        least = f"a probability of {f.threshold:.1%} or more" if f.threshold else "any probability"
        lines.append(
            f"{name} answers at {least}: {figure(f.after.answered, '.0%')} of "
            f"{quantity(f.after.rows, 'held-out row')}, with {figure(f.after.answered_error or 0)} wrong."
        )
    for each in f.recalls:
        if each.cutoff is not None:
            flagged = f.after.options[each.option].answers / f.after.rows
            lines.append(
                f"{name} finds {each.min_recall * 100:g}% or more of the cases of {each.shown}, "
                f"by giving that answer from a probability of {min(each.cutoff, 0.5):.1%}: "
                f"on {flagged:.0%} of the rows."
            )
    return lines


def _print_offers(summary: "FitSummary") -> None:
    rows = [
        [
            "" if number else name,
            f"{offer.max_error * 100:g}%",
            f"{offer.answered:.0%}",
            "too many" if offer.labels_needed is None else f"{offer.labels_needed - f.labels:,}",
        ]
        for name, f in summary.fields.items()
        for number, offer in enumerate([o for o in f.offers if o.labels_needed] or f.offers[-1:])
    ]
    if rows:
        print("\nWhat could be promised, roughly:")
        print_figures(["field", "error", "answered", "more random labels"], rows)
