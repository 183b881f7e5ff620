"""The `sayso` command."""

import io
import os
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

import sayso
from sayso.cli import ask, compare, decide, fit, generate, init
from sayso.cli.eval import evaluate
from sayso.cli.export import export
from sayso.cli.extract import extract
from sayso.cli.flag_groups import expand_groups
from sayso.cli.label import LabelCommand, label
from sayso.cli.pull import pull
from sayso.cli.sample import sample
from sayso.cli.serve import serve
from sayso.cli.terminal import note, printable
from sayso.cli.train import train
from sayso.errors import SaysoError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

_COMMANDS: dict[str, Callable[..., None]] = {
    "decide": decide.decide,
    "extract": extract,
    "generate": generate.generate,
    "ask": ask.ask,
    "compare": compare.compare,
    "init": init.init,
    "sample": sample,
    "eval": evaluate,
    "fit": fit.fit,
    "label": label,
    "train": train,
    "export": export,
    "serve": serve,
    "pull": pull,
}
for name, command in _COMMANDS.items():
    summary = (command.__doc__ or "").partition(". ")[0].removesuffix(".") + "."  # or it is cut to one line
    app.command(name, cls=LabelCommand if command is label else None, short_help=summary)(
        expand_groups(command)
    )


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Make a local language model give only the answers you allow."""
    if version or context.invoked_subcommand is None:
        print(f"sayso {sayso.__version__}" if version else context.get_help())
        raise typer.Exit


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """What the library warns a Python caller of is a note to a command's user."""
    text = message.args[0] if isinstance(message, Warning) and message.args else message
    note(text if isinstance(text, str) else str(text))


def main() -> None:
    """Results go to standard output. An error is one line on standard error, and exit status 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = app(prog_name="sayso", standalone_mode=False)
        sys.stdout.flush()
    except (SaysoError, typer.TyperException) as error:
        message = (
            error.format_message() if isinstance(error, typer.TyperException) else error.message("command")
        )
        print(f"sayso: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
        status = 2
    except BrokenPipeError:  # the reader has all that it wants, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    sys.exit(status)
