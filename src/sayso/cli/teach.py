"""sayso teach"""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from sayso.cli import options
from sayso.cli.examples import MinRecall, read_recalls
from sayso.cli.fitted import given_schema
from sayso.cli.flag_groups import AccessFlags, ModelFlags, TableFlags
from sayso.cli.inputs import check_piped
from sayso.cli.terminal import note
from sayso.schema import read_schema
from sayso.storage import user_path

_GRACE_SECONDS = 5


def teach(
    source: options.Source,
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="DIR", help="The fitted model's folder. Labels go in DIR-teaching."),
    ],
    schema: options.OptionalSchema = None,
    column: options.Columns = None,
    max_error: Annotated[
        float | None,
        Option(metavar="SHARE", help="The most answers that may be wrong. Default: as before, or 0.05."),
    ] = None,
    min_recall: MinRecall = None,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8001,
    browser: Annotated[bool, Option(help="Open the page, if this is a terminal.")] = True,
    seed: options.DrawSeed = None,
    overwrite: options.Overwrite = False,
    access: AccessFlags = AccessFlags(),  # noqa: B008 - it is frozen
    reading: TableFlags = TableFlags(),
    loading: ModelFlags = ModelFlags(),
) -> None:
    """Label rows in the browser, until the model can make its promise. The same command carries on."""
    from sayso.server.run import listen, run, url_of
    from sayso.server.teaching import create_app
    from sayso.teach.session import Session
    from sayso.teach.workspace import TeachSettings, open_workspace, saved_schema

    check_piped(source)
    policy, output = access.policy(), user_path(output)
    saved = saved_schema(output)
    given = None if schema is None and saved else given_schema(schema, loading.model, read_schema)
    recalls = read_recalls(min_recall or (), {*(given or ()), *(saved or ())})
    settings = TeachSettings(
        source, output, given, column or (), reading.options, max_error, recalls, seed, overwrite
    )
    with open_workspace(settings) as workspace, listen(access.host, port) as listener:
        model = loading.load()
        note("The model is loaded.")
        session = Session(workspace, model.jobs.decider.reader)
        for text in session.notes:
            note(text)

        def ready() -> None:
            note(f"Labels are saved as you go, in {workspace.labels_file}. Ctrl-C stops.")
            note(f"Teaching at {url_of(listener)}")
            if browser and sys.stderr.isatty():
                _open_page(url_of(listener))

        run(create_app(session, policy, ready), listener, quiet=True, grace=_GRACE_SECONDS)


def _open_page(url: str) -> None:
    import threading
    import webbrowser

    # With no display, a text browser would take over the terminal.
    if sys.platform in ("darwin", "win32") or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
