"""sayso extract"""

import json
from typing import Annotated, Any

from typer import Argument, Exit, Option

from sayso.cli import options
from sayso.cli.fitted import needed_schema
from sayso.cli.flag_groups import ModelFlags, TableFlags
from sayso.cli.inputs import is_folder, read_text
from sayso.cli.label import label_folder
from sayso.cli.terminal import note, print_json
from sayso.decide.decider import DecideSettings
from sayso.errors import SaysoError
from sayso.extract import MAX_TOKENS
from sayso.extract.examples import read_worked
from sayso.extract.extractor import check_settings
from sayso.extract.fields import Open
from sayso.extract.form import Form, read_form
from sayso.messages import joined, quantity

INCOMPLETE = 3  # the exit status, so that no script takes the output for valid


def extract(
    text: Annotated[str | None, Argument(metavar="TEXT", help="The state. Default: standard input.")] = None,
    schema: options.OptionalSchema = None,
    file: options.TextFile = None,
    encoding: options.Encoding = None,
    as_json: Annotated[
        bool, Option("--json", help="Print probabilities, offsets and usage too, beside the values.")
    ] = False,
    examples: Annotated[
        str | None, Option(metavar="FILE", help="A few worked texts with their values: JSONL or any table.")
    ] = None,
    max_tokens: options.MaxTokens = MAX_TOKENS,
    raw: options.Raw = False,
    truncate: options.Truncate = False,
    loading: ModelFlags = ModelFlags(),
) -> None:
    """Fill in a JSON Schema from a text, and print the JSON."""
    if text is None and file is not None and is_folder(file):
        if examples is not None:
            raise SaysoError(
                "--examples is for one text, and not for a folder.", "Leave it out, or use sayso fit."
            )
        label_folder(
            file, schema, encoding, max_tokens=max_tokens, raw=raw, truncate=truncate, loading=loading
        )
        return
    form = read_form(needed_schema(schema, loading.model, read_form))
    check_settings(DecideSettings(), max_tokens)
    state, worked = read_text(text, file, encoding), [] if examples is None else _worked(examples, form)
    found = loading.load().extract(
        state, form, examples=worked, max_tokens=max_tokens, calibrated=not raw, truncate=truncate
    )
    print_json(found.to_dict() if as_json else found.values)
    for line in filter(None, [found.fallback, *found.notes]):
        note(line)
    if found.tokens_cut:
        note(f"The text was too long: its last {quantity(found.tokens_cut, 'token')} were cut.")
    for name in found.overruled:
        note(f"A rule changed {name} to {json.dumps(found[name].value, ensure_ascii=False)[:200]}.")
    if unsure := [name for name in found if found[name].abstained and not found[name].failed]:
        note(f"Too unsure for the fit's error promise: {', '.join(unsure)}.")
    for name, reason in found.failures.items():
        note(joined(f"Incomplete: {name} has no value, since ", reason))
    if not as_json:
        passes = quantity(found.usage.forward_passes, "forward pass", "forward passes")
        note(f"{found.timing.total_ms:,.0f} ms in {passes}.")
    if not found.complete:
        raise Exit(INCOMPLETE)


def _worked(name: str, form: Form) -> list[tuple[str, Any]]:
    from sayso.cli.examples import read_labelled

    rows = read_labelled(TableFlags().open(name), form, None, None).rows
    worked = [
        (row.text, row.gold.get(form.root.name) if isinstance(form.root, Open) else row.gold) for row in rows
    ]
    read_worked(worked, form)  # a fault shows before the model loads
    return worked
