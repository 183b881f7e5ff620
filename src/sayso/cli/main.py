"""The `sayso` command."""

import errno
import io
import os
import re
import sys
import warnings
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

import sayso
from sayso.cli.flag_groups import expand_groups
from sayso.cli.signals import stop_signals
from sayso.cli.terminal import note
from sayso.errors import SaysoError
from sayso.messages import describe_error
from sayso.storage import write_error

COMMANDS = [
    *("decide", "extract", "generate", "ask", "compare"),
    *("init", "teach", "sample", "eval", "fit", "label", "train", "export", "serve", "pull", "models"),
]
"""Each is a module of this package, with a function of its name."""


_PASSWORD = re.compile(r"(://[^\s:]*:(?=.*@)|password=)(?:.*(?=@)|\S*)", re.IGNORECASE)


def build_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(invoke_without_command=True)(_root)
    for name in commands:
        module = import_module(f"sayso.cli.{name}")
        command = getattr(module, "evaluate" if name == "eval" else name)
        summary = re.split(r"(?<=\.)\s", command.__doc__)[0]  # or it is cut to one line
        parser = module.LabelCommand if name == "label" else None
        app.command(name, cls=parser, short_help=summary)(expand_groups(command))
    return app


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


def _usage_error(error: typer.TyperException) -> str:
    """The parser's own words, and where to look next."""
    cause = _PASSWORD.sub(r"\1***", error.format_message())  # it quotes a misplaced URL
    quoting = " Put quotes around a text that has spaces." if "extra argument" in cause else ""
    command = " ".join(["sayso", *_named_command()])
    return f"{cause}{'' if cause.endswith(('.', '?')) else '.'}{quoting} See: {command} --help"


def _named_command() -> list[str]:
    return [name for name in sys.argv[1:2] if name in COMMANDS]


def main() -> None:
    """Results go to standard output. An error is one line on standard error, and exit status 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    with stop_signals() as received, warnings.catch_warnings():
        warnings.showwarning = _show_warning
        status = _run()
    sys.exit(128 + received[0] if received else status)


def _run() -> int | None:
    try:
        # Only the command that is run is imported, so that it starts sooner.
        app = build_app(_named_command() or COMMANDS)
        status: int | None = app(prog_name="sayso", standalone_mode=False)
        sys.stdout.flush()
        return status
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except SaysoError as error:
        message = error.message("command")
    except typer.TyperException as error:
        message = _usage_error(error)
    except OSError as error:
        try:
            sys.stdout.flush()
        except OSError:  # Python would try again as it exits, and print a traceback
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # the reader has all that it wants, as `head` does
            return 141
        place = f"Cannot use {error.filename}" if error.filename else "Cannot finish"
        message = f"{place}: {describe_error(error)}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = write_error(error.filename or "the output", error).message("command")
    note(f"sayso: {' '.join(message.splitlines())}")
    return 2
