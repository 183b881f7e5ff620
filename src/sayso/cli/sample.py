"""sayso sample"""

import secrets
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sayso.cli import options
from sayso.cli.fitted import needed_schema
from sayso.cli.flag_groups import ModelFlags, TableFlags
from sayso.cli.progress import progress_bar
from sayso.cli.terminal import note
from sayso.decide.fit import Fit
from sayso.decide.fit_folder import is_fit_folder, read_fit
from sayso.errors import SaysoError
from sayso.extract.form import read_either
from sayso.messages import quantity, show
from sayso.storage import check_file_destination

if TYPE_CHECKING:
    from sayso.learn.sampling import Added
    from sayso.tables import Table


def sample(
    source: options.Source,
    output: Annotated[
        str,
        Option(
            "--output", "-o", metavar="FILE", help="A workbook has drop-downs. If it exists, it is extended."
        ),
    ],
    schema: options.OptionalSchema = None,
    size: Annotated[int, Option("--rows", "-n", metavar="N", help="How many rows to add.")] = 300,
    column: options.Columns = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A column to copy, besides the text and an id. Repeat it for several."),
    ] = None,
    extend: Annotated[
        str | None, Option(metavar="FILE", help="A labelled file whose rows the output begins with.")
    ] = None,
    rename: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="A field or an option that the schema has renamed.")
    ] = None,
    random: Annotated[
        int | None, Option(metavar="N", help="With --model, how many of the rows are random, and not chosen.")
    ] = None,
    pool: Annotated[
        int | None, Option(metavar="N", help="With --model, how many rows it reads to choose among.")
    ] = None,
    seed: options.DrawSeed = None,
    prefix: options.Prefix = "",
    overwrite: options.Overwrite = False,
    safe: options.Safe = False,
    reading: TableFlags = TableFlags(),
    loading: ModelFlags = ModelFlags(),
) -> None:
    """Add rows to label for fit and eval: random ones or, with a fitted --model, those that would teach it most."""
    from sayso.label.outputs import check_spares, left_out_of_workbook
    from sayso.label.read import open_input
    from sayso.learn.active_learning import choose_texts, random_count
    from sayso.learn.earlier_sheet import check_replaceable
    from sayso.learn.sampling import Sampler
    from sayso.tables import state_columns

    questions = needed_schema(schema, loading.model, read_either)
    fit = read_fit(loading.model) if loading.model and is_fit_folder(loading.model) else None
    table, _ = open_input(source, reading.options)
    check_spares([] if output == "-" else [Path(output)], schema, table.path)
    state = state_columns(table, column or (), usual=fit.columns if fit else ())
    earlier, in_place = _earlier(output, extend, overwrite, table, state.names)
    _check_counts(size, random, pool, fit, extending=earlier is not None)
    if rename and earlier is None:
        raise SaysoError("--rename is for labels that are carried over.", "Name their file with --extend.")
    for text in (*table.notes, *state.notes, *(earlier.notes if earlier else ())):
        note(text)
    sampler = Sampler(
        table,
        state,
        questions,
        keep=keep or (),
        prefix=prefix,
        earlier=earlier,
        renames=_renames(rename),
        fit=fit,
    )
    sheet, kept = sampler.sheet, len(sampler.sheet.rows)
    if earlier and in_place:
        check_replaceable(earlier, sheet)
        sheet.table = replace(sheet.table, path=None)  # it is no input to protect, but the file to replace
    sheet.check(output, overwrite=overwrite or in_place, safe=safe)

    def choose(texts: Sequence[str], known: Sequence[str], most: int) -> list[int]:
        with progress_bar() as progress:
            return choose_texts(loading.load().jobs.decider, questions, texts, known, most, progress)

    seed = secrets.randbelow(1_000_000) if seed is None else seed
    if fit is None:
        added = sampler.add(size, seed)
    else:
        added = sampler.add(
            size, seed, choose, size - (random_count(fit, size) if random is None else random), pool
        )
    if earlier and in_place:
        next(earlier.rows(), None)  # this raises if labels were saved to it meanwhile
    sheet.write(output, overwrite=overwrite or in_place, safe=safe)
    lost = left_out_of_workbook(sheet.own_table()) if output.lower().endswith(".xlsx") else []
    for text in (*sheet.notes, *added.notes, *lost):
        note(text)
    note(_outcome(added, size, kept, table.count or 0, output, seed))
    command = ["sayso", "fit", output]
    command += ["--schema", schema] if schema else ["--model", loading.model] if loading.model else []
    for name in sheet.state.names:
        command += ["--column", name]
    for name in sheet.fields if prefix else ():
        command += ["--gold", f"{name}={prefix}{name}"]
    command += _promise_flags(fit) if fit else []
    folder = next(name for n in count(1) if not Path(name := "fitted" if n == 1 else f"fitted-{n}").exists())
    note(f"Fill it in from the top, skipping no row, then run: {shlex.join(command)} -o {folder}")
    if fit and not earlier:
        note(f"Name your other labelled files after {output}.")


def _promise_flags(fit: Fit) -> list[str]:
    """What the fit was asked to promise, so that the next is too."""
    from sayso.learn.field_evaluation import option_names
    from sayso.learn.summary import FitSummary

    summary = FitSummary.from_dict(fit.summary)
    tags = {
        own: f"{name}.{option_names(field)[option]}"
        for name, field in fit.schema.tags.items()
        for option, own in field.names(name).items()
    }
    flags = [] if summary.max_error is None else ["--max-error", str(summary.max_error)]
    for name, field in summary.fields.items():
        for each in field.recalls:
            flags += ["--min-recall", f"{tags.get(name, f'{name}.{each.option}')}={each.min_recall}"]
    return flags


def _earlier(
    output: str, extend: str | None, overwrite: bool, source: "Table", text_columns: Sequence[str]
) -> tuple["Table | None", bool]:
    """The labelled table to extend, and whether it is the output's own file."""
    from sayso.tables import TableError, open_table, state_columns

    path = Path(output)
    if output == "-" or not path.exists():
        return open_table(extend) if extend else None, False
    check_file_destination(path, inputs=source.inputs, overwrite=True)
    if extend:
        earlier = open_table(extend)
        return earlier, earlier.path is not None and path.samefile(earlier.path)
    if overwrite:
        return None, False
    try:
        state_columns(earlier := open_table(path), text_columns)
        return earlier, True
    except TableError as error:
        cause = f"{path.name} already exists, and cannot be extended: {error.cause}"
        raise TableError(cause, "Choose another name, or pass --overwrite to discard it.") from None


def _check_counts(size: int, random: int | None, pool: int | None, fit: Fit | None, extending: bool) -> None:
    if size < (0 if extending else 1):
        raise SaysoError(f"-n is {size}.", "Give 1 or more.")
    if fit is None and (random, pool) != (None, None):
        raise SaysoError("--random and --pool are for choosing rows.", "Give a fitted folder as --model.")
    if random is not None and not 0 <= random <= size:
        raise SaysoError(f"--random is {random}.", f"Give a number from 0 to -n, which is {size}.")
    if pool is not None and not 1 <= pool <= 10_000:
        raise SaysoError(f"--pool is {pool}.", "Give a number from 1 to 10,000.")


def _renames(pairs: Sequence[str] | None) -> dict[str, str]:
    renames: dict[str, str] = {}
    for pair in pairs or ():
        old, equals, new = pair.partition("=")
        if not (old and equals) or old in renames:
            raise SaysoError(f"--rename {show(pair)} is not understood.", "Give OLD=NEW, once for each name.")
        renames[old] = new
    return renames


def _outcome(added: "Added", size: int, kept: int, total: int, output: str, seed: int) -> str:
    rows = added.random + added.chosen
    lines = [f"Wrote {rows:,} of {quantity(total, 'row')} to {output}, with --seed {seed}."]
    if kept:
        lines.append(f"They follow the {quantity(kept, 'row')} from before.")
    if rows < size:
        lines.append(f"That is every {'other ' if kept else ''}row with text.")
    if added.chosen:
        lines.append(
            f"{added.chosen:,} were chosen, and {added.random:,} are random: only those may test a promise."
        )
    if added.redrawn:
        lines.append(
            f"The draw also landed on {quantity(added.redrawn, 'chosen row')}, now marked as random."
        )
    return "\n".join(lines)
