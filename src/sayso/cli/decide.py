"""sayso decide"""

from collections.abc import Iterator
from typing import Annotated, cast

from typer import Argument

import sayso
from sayso.cli import options
from sayso.cli.fitted import needed_schema
from sayso.cli.flag_groups import ModelFlags
from sayso.cli.inputs import is_folder, read_text
from sayso.cli.label import label_folder
from sayso.cli.terminal import answer_label, note, print_json, printable
from sayso.decide.answers import TagsAnswer
from sayso.decide.decider import DecideSettings, Scoring
from sayso.messages import quantity
from sayso.schema import Question, Schema, read_schema

_SHOWN = 5  # options per field; --json has them all
_BAR = 20


def decide(
    text: Annotated[str | None, Argument(metavar="TEXT", help="The state. Default: standard input.")] = None,
    schema: options.OptionalSchema = None,
    file: options.TextFile = None,
    encoding: options.Encoding = None,
    as_json: options.AsJson = False,
    isolate: options.Isolate = None,
    scoring: options.ScoringName = "forks",
    temperature: options.Temperature = 1.0,
    raw: options.Raw = False,
    truncate: options.Truncate = False,
    loading: ModelFlags = ModelFlags(),
) -> None:
    """Answer a schema's questions about a text, with the probability of each answer."""
    from sayso.backends.native.saved_prefixes import save_prompts

    if text is None and file is not None and is_folder(file):
        flags = {"isolate": isolate, "scoring": scoring, "temperature": temperature}
        label_folder(file, schema, encoding, raw=raw, truncate=truncate, loading=loading, **flags)
        return
    questions = needed_schema(schema, loading.model, read_schema)
    settings = DecideSettings(isolate, cast(Scoring, scoring), temperature, not raw, truncate)
    state = read_text(text, file, encoding)
    model = loading.load()
    save_prompts(model.jobs.engine)
    decision = model.decide(state, questions, **vars(settings))
    if decision.tokens_cut:
        note(f"The text was too long: its last {quantity(decision.tokens_cut, 'token')} were cut.")
    if decision.unfamiliar:
        note("The text is unlike the fit's examples, so its answers may be less reliable.")
    if as_json:
        print_json(decision.to_dict())
    else:
        _print_table(decision, questions)


def _print_table(decision: sayso.Decision, schema: Schema) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [
        Column("field", overflow="fold"),
        Column("answer", overflow="fold"),
        Column("probability", justify="right"),
    ]
    table = Table(*columns, Column(no_wrap=True), box=None, pad_edge=False, header_style="dim")
    for name, answer in decision.answers.items():
        if isinstance(answer, TagsAnswer):
            for style, *cells in _tag_rows(name, schema[name], answer):
                table.add_row(*(Text(printable(cell)) for cell in cells), style=style)
            continue
        ranked = sorted(answer.probabilities.items(), key=lambda pair: (pair[0] != answer.value, -pair[1]))
        for rank, (value, probability) in enumerate(ranked[:_SHOWN]):
            label = _marked(answer_label(schema[name], value), "abstained", answer.abstained and not rank)
            cells = ["" if rank else name, label, f"{probability:.1%}", _bar(probability)]
            table.add_row(*(Text(printable(cell)) for cell in cells), style="dim" if rank else "bold")
        if rest := ranked[_SHOWN:]:
            table.add_row("", f"({len(rest):,} more)", f"{sum(p for _, p in rest):.1%}", "", style="dim")
    Console(highlight=False).print(table)
    raw = [name for name, answer in decision.answers.items() if not answer.calibrated]
    which = f" for {', '.join(raw)}" if len(raw) < len(schema) else ""
    calibration = f"not calibrated{which}" if raw else "calibrated"
    passes, timing = decision.usage.forward_passes, decision.timing
    cost = f"{timing.total_ms:,.0f} ms in {quantity(passes, 'forward pass', 'forward passes')}"
    if timing.prefix_ms > 0 and passes == 2:
        cost += f" (one of them, {timing.prefix_ms:,.0f} ms, for the schema)"
    note(f"{cost}. The probabilities are {calibration}.")


def _tag_rows(name: str, question: Question, answer: TagsAnswer) -> Iterator[tuple[str, ...]]:
    """Each row's style and cells: the whole list, and then how likely each option is to apply."""
    yield "bold", name, _marked(answer_label(question, answer.value), "abstained", answer.abstained), "", ""
    ranked = sorted(answer.probabilities.items(), key=lambda pair: -pair[1])
    shown = [p for rank, p in enumerate(ranked) if rank < _SHOWN or p[0] in (*answer.value, *answer.unsure)]
    for value, probability in shown:
        label = _marked(answer_label(question, value), "unsure", answer[value].abstained)
        yield "dim", "", f"  {label}", f"{probability:.1%}", _bar(probability)
    if rest := len(ranked) - len(shown):
        yield "dim", "", f"  ({rest:,} more)", "", ""


def _marked(label: str, mark: str, applies: bool) -> str:
    return f"{label} ({mark})" if applies else label


def _bar(probability: float) -> str:
    whole, eighths = divmod(round(probability * _BAR * 8), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()
