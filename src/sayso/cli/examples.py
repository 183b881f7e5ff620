"""The flags that name labelled rows, and the promises to make of them."""

import re
from collections.abc import Collection, Sequence
from typing import Annotated, Any

from typer import Argument, Option

from sayso.cli.terminal import print_notes
from sayso.errors import SaysoError
from sayso.extract.form import Form
from sayso.learn.examples import Examples
from sayso.messages import show
from sayso.schema import Schema
from sayso.tables import Table

Data = Annotated[
    str, Argument(metavar="DATA", help="Labelled rows: JSONL or any table. - is standard input.")
]
Files = Annotated[
    list[str], Argument(metavar="DATA...", help="Labelled rows: JSONL or any tables. - is standard input.")
]
Gold = Annotated[
    list[str] | None,
    Option("--gold", metavar="FIELD=COLUMN", help="Where a field's labels are, if not under its own name."),
]
MaxError = Annotated[
    float | None,
    Option(metavar="SHARE", help="Abstain so that at most this share of answers is wrong, such as 0.05."),
]
MinRecall = Annotated[
    list[str] | None,
    Option(
        metavar="FIELD=SHARE", help="Flag this share of a field's yeses. For an option, FIELD.OPTION=SHARE."
    ),
]
Names = Sequence[str] | None


def _gold_columns(gold: Names, schema: Schema | Form | None) -> dict[str, str]:
    sources: dict[str, str] = {}
    for pair in gold or ():
        # A field's name may itself hold a "=".
        named = [name for name in schema or () if pair.startswith(f"{name}=")]
        name = max(named, key=len, default=pair.partition("=")[0])
        if not pair[len(name) + 1 :] or name in sources:
            raise SaysoError(
                f"--gold {show(pair)} is not understood.", "Give --gold FIELD=COLUMN, once per field."
            )
        sources[name] = pair[len(name) + 1 :]
    return sources


def read_labelled(
    tables: Table | Sequence[Table],
    schema: Schema | Form | None,
    columns: Names,
    gold: Names,
    *,
    need_labels: bool = True,
    usual: Sequence[str] = (),
) -> Examples:
    """Commands call this before the model loads, so that a bad label is reported at once."""
    from sayso.learn.example_reader import read_examples

    examples = read_examples(
        tables, schema, columns or (), _gold_columns(gold, schema), need_labels=need_labels, usual=usual
    )
    print_notes(examples.notes)
    return examples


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
