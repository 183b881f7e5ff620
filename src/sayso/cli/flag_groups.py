"""Flags that several commands take together: those that load a model, and those that read a table."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import sayso
from sayso.cli import options
from sayso.cli.terminal import note

if TYPE_CHECKING:
    from sayso.tables import ReadOptions, Table


@dataclasses.dataclass(frozen=True)
class ModelFlags:
    model: options.ModelName = None
    runtime: options.RuntimeName = "auto"
    precision: options.Precision = "auto"
    device: options.Device = None
    threads: options.Threads = None
    revision: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The model's branch, tag or commit on Hugging Face. Default: the cached one, else main.",
        ),
    ] = None
    adapter: options.AdapterName = "auto"

    def load(self) -> "sayso.Model":
        engine = self.runtime, self.precision, self.device, self.threads
        return sayso.load(self.model, *engine, revision=self.revision, adapter=self.adapter)


@dataclasses.dataclass(frozen=True)
class TableFlags:
    sheet: Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet, or its position.")] = None
    no_header: Annotated[bool, Option("--no-header", help="The first row is data.")] = False
    header_row: Annotated[int | None, Option(metavar="N", help="The row of the column names.")] = None
    delimiter: Annotated[
        str | None, Option(metavar="CHAR", help="One character, or tab. Default: detected.")
    ] = None
    encoding: options.Encoding = None
    quotes: Annotated[
        bool | None,
        Option("--quotes/--no-quotes", help="Whether double quotes enclose cells. Default: detected."),
    ] = None

    @property
    def given(self) -> bool:
        return self != TableFlags()

    @property
    def options(self) -> "ReadOptions":
        flags = dataclasses.asdict(self)
        return sayso.tables.ReadOptions(header=not flags.pop("no_header"), **flags)

    def open(self, source: str, *, limit: int | None = None) -> "Table":
        """Open a table, and tell the user what was skipped or assumed in reading it."""
        table = sayso.tables.open_table(source, self.options, limit=limit)
        for text in table.notes:
            note(text)
        return table


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: with a parameter for each field of a dataclass that it takes."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for parameter in inspect.signature(command).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(groups[parameter.name]).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def expanded(**flags: Any) -> None:
        for name, group in groups.items():
            flags[name] = group(**{field.name: flags.pop(field.name) for field in dataclasses.fields(group)})
        command(**flags)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    expanded.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in keywords}
    return expanded
