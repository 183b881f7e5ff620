"""sayso extract"""

import json
from typing import Annotated

from typer import Argument, Option

import sayso
from sayso.cli import options
from sayso.cli.fitted import needed_schema
from sayso.cli.inputs import MaxTokens, read_text
from sayso.cli.terminal import count, note, print_json
from sayso.decide.decider import DecideSettings
from sayso.extract.extractor import MAX_TOKENS, check_settings
from sayso.extract.form import read_form


def extract(
    text: Annotated[str | None, Argument(metavar="TEXT", help="The state. Default: standard input.")] = None,
    schema: options.OptionalSchema = None,
    file: options.TextFile = None,
    as_json: Annotated[
        bool, Option("--json", help="Print the odds, offsets and usage too, with the object under values.")
    ] = False,
    max_tokens: MaxTokens = MAX_TOKENS,
    raw: options.Raw = False,
    truncate: options.Truncate = False,
    model: options.ModelName = None,
    runtime: options.RuntimeName = "auto",
    precision: options.Precision = "auto",
    device: options.Device = None,
    threads: options.Threads = None,
) -> None:
    """Fill in a JSON Schema from a text, and print the JSON."""
    form = read_form(needed_schema(schema, model, read_form))
    check_settings(DecideSettings(), max_tokens)
    state = read_text(text, file)
    found = sayso.load(model, runtime, precision, device, threads).extract(
        state, form, max_tokens=max_tokens, calibrated=not raw, truncate=truncate
    )
    print_json(found.to_dict() if as_json else found.values)
    for line in form.notices:
        note(line)
    if found.tokens_cut:
        note(f"The text was too long: its last {count(found.tokens_cut, 'token')} were cut.")
    for name in found.overruled:
        note(f"A rule changed {name} to {json.dumps(found[name].value, ensure_ascii=False)[:200]}.")
    if unsure := [name for name in found if found[name].abstained]:
        note(f"Too unsure for the fit's error promise: {', '.join(unsure)}.")
    if not as_json:
        passes = count(found.usage.forward_passes, "forward pass", "forward passes")
        note(f"{found.timing.total_ms:,.0f} ms in {passes}.")
