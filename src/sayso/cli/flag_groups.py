"""Flags that several commands take together: those that load a model, read a table, or guard a server."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import sayso
from sayso.cli import options
from sayso.cli.terminal import note
from sayso.errors import SaysoError
from sayso.messages import show

if TYPE_CHECKING:
    from sayso.server.access import AccessPolicy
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


@dataclasses.dataclass(frozen=True)
class AccessFlags:
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1"
    api_key: Annotated[
        str | None, Option(metavar="KEY", help="Require this bearer token. Default: $SAYSO_API_KEY.")
    ] = None
    no_auth: Annotated[
        bool, Option("--no-auth", help="Allow an address other than loopback without a key.")
    ] = False
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Accept this Host header, such as a proxy's. Repeatable."),
    ] = None

    def policy(self) -> "AccessPolicy":
        from sayso.server.access import AccessPolicy, host_name, is_loopback

        key = os.environ.get("SAYSO_API_KEY") if self.api_key is None else self.api_key
        # An unset shell variable gives an empty key, which must not mean an open server.
        if key is not None and not (key and key.isascii() and key.isprintable() and " " not in key):
            raise SaysoError(
                "The API key is empty, or has spaces or characters other than ASCII.", "Choose another."
            )
        if not is_loopback(self.host) and key is None and not self.no_auth:
            raise SaysoError(
                f"Anyone who can reach {show(self.host)} could use this server.",
                "Set SAYSO_API_KEY, or pass --no-auth.",
            )
        if bad := [name for name in self.allow_host or () if not host_name(name)]:
            raise SaysoError(
                f"--allow-host takes a host's name, not {show(bad[0])}.",
                "Give one such as sayso.example.com.",
            )
        return AccessPolicy(key, is_loopback(self.host), frozenset(map(host_name, self.allow_host or ())))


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
