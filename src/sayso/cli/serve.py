"""sayso serve"""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sayso.checkpoint.source import chosen_model
from sayso.cli.ask import ConventionFlags
from sayso.cli.flag_groups import AccessFlags, ModelFlags
from sayso.cli.terminal import note
from sayso.decide.fit_folder import read_fit
from sayso.errors import SaysoError
from sayso.messages import show

if TYPE_CHECKING:
    from sayso.sql.interface import Database

Names = list[str] | None


def serve(
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8000,
    fit: Annotated[
        Names, Option(metavar="[NAME=]FOLDER", help="Also serve this fitted model. Repeatable.")
    ] = None,
    alias: Annotated[
        Names, Option(metavar="NAME[=MODEL]", help="Let a hosted model's name mean ours. Repeatable.")
    ] = None,
    db: Annotated[
        Names, Option(metavar="NAME=PATH", help="A database's path or URL, or a table, to ask. Repeatable.")
    ] = None,
    access: AccessFlags = AccessFlags(),  # noqa: B008 - it is frozen
    shared: Annotated[
        bool, Option("--shared", help="Let a hosted protocol's questions share one prompt, which is faster.")
    ] = False,
    max_requests: Annotated[int, Option(metavar="N", min=2, help="Requests in progress at once.")] = 128,
    max_wait: Annotated[
        int, Option(metavar="SECONDS", min=1, help="Answer 429 if the wait would be longer.")
    ] = 6,
    max_body_mb: Annotated[int, Option(metavar="N", min=1, help="A body's size, uncompressed.")] = 4,
    grace: Annotated[int, Option(metavar="SECONDS", min=0, help="How long a stop waits for requests.")] = 20,
    quiet: Annotated[bool, Option("--quiet", help="Log no line per request.")] = False,
    conventions: ConventionFlags = ConventionFlags(),  # noqa: B008 - it is frozen
    loading: ModelFlags = ModelFlags(),
) -> None:
    """Serve the System One and OpenAI protocols, sayso's own routes, and a page to try them on."""
    from sayso.server.app import create_app
    from sayso.server.memory import limit_arenas, start_reclaiming
    from sayso.server.models import folder_name, gather_models
    from sayso.server.run import listen, run, url_of
    from sayso.server.scheduler import AdmissionLimits
    from sayso.server.service import ServerSettings

    policy = access.policy()
    fits = _named(
        "--fit", [f"{folder_name(f)}={f}" if Path(f).is_dir() or "=" not in f else f for f in fit or ()]
    )
    # Reading each fit now makes a bad folder fail before the model loads.
    bases = {name: read_fit(folder).base for name, folder in fits.items()}
    aliases = [(name, target or None) for name, _, target in (each.partition("=") for each in alias or ())]

    limit_arenas()
    with ExitStack() as stack:
        databases = {
            name: _database(path, conventions, stack) for name, path in _named("--db", db or ()).items()
        }
        listener = stack.enter_context(listen(access.host, port))
        if fits and loading.model is None and not os.environ.get("SAYSO_MODEL"):
            model, fitted_name = replace(loading, model=next(iter(fits.values()))).load(), None
        else:
            model, fitted_name = loading.load(), folder_name(chosen_model(loading.model))
        models = gather_models(model, fitted_name, fits, aliases)
        for name, base in bases.items():
            if warning := base.drift_warning(name, model.jobs.engine):
                note(warning)
        settings = ServerSettings(
            policy, AdmissionLimits(max_requests, max_wait), databases, max_body_mb << 20, not shared
        )
        names = ", ".join(served.name for served in models.served)

        def ready() -> None:
            start_reclaiming()
            note(f"Serving {names} at {url_of(listener)}")

        run(create_app(models, settings, ready), listener, quiet=quiet, grace=grace)


def _named(flag: str, pairs: Sequence[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not name or not path or (flag == "--db" and ":" in name):  # a URL's own `=` must not end a name
            raise SaysoError(f"{flag} takes NAME=PATH, such as shop=data/shop.", "Give both.")
        if name in named:
            raise SaysoError(f"{flag} has the name {show(name)} twice.", "Give each its own, as NAME=PATH.")
        named[name] = path
    return named


def _database(path: str, conventions: ConventionFlags, stack: ExitStack) -> "Database":
    from sayso.sql.database import open_database

    database = stack.enter_context(open_database(path, None, conventions.given))
    for notice in database.notices:
        note(notice)
    return database
