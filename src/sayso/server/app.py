"""Puts the routes, the scheduler and the middleware together."""

import asyncio
import importlib
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, NoReturn

from fastapi import Depends, FastAPI, Request
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

import sayso
from sayso.checkpoint.bundle import Bundle
from sayso.decide.decider import DecideSettings
from sayso.errors import SaysoError
from sayso.generate.settings import GenerateSettings
from sayso.runtime import Request as ForwardRequest
from sayso.runtime.driver import Job
from sayso.runtime.tree import Tree
from sayso.schema import Schema, YesNo
from sayso.server.bodies import BodyReader
from sayso.server.errors import RequestError
from sayso.server.metrics import Metrics
from sayso.server.middleware import RequestMiddleware
from sayso.server.models import ModelRegistry, folder_name
from sayso.server.responses import with_event_types
from sayso.server.routes import chat, decide, decisions, page, responses, sql, status, systemone
from sayso.server.routing import APP_SETTINGS
from sayso.server.scheduler import Scheduler
from sayso.server.service import ServerSettings, Service
from sayso.server.trial import GrammarTrial
from sayso.sql.interface import DatabaseSource
from sayso.sql.postgres.database import PostgresServer

ROUTES = (systemone, decisions, chat, responses, decide, sql, status, page)
_WARM_UP_TOKENS = 320  # the most that the default runtime takes through its layers at once


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        return with_event_types(super().openapi())


def create_app(models: ModelRegistry, settings: ServerSettings, ready: Callable[[], None]) -> FastAPI:
    """`ready` is called once the model is warm. From then on, a connection to the listener is answered."""
    metrics, public_names = Metrics(), _public_names(models, settings.databases)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        scheduler = Scheduler(models.default.jobs.engine, settings.limits, metrics)
        app.state.service = Service(models, settings, scheduler, metrics, public_names)
        with closing(GrammarTrial(models.default.jobs.engine.tokenizer.size)) as trial:
            try:
                await _warm_up(app.state.service, trial)
                ready()
                yield
            finally:
                await asyncio.to_thread(scheduler.close)

    app = _App(
        title="sayso",
        version=sayso.__version__,
        lifespan=lifespan,
        # FastAPI's own docs load scripts from elsewhere, which could then read the databases. See routes/page.py.
        docs_url=None,
        redoc_url=None,
        # Only for the OpenAPI document: the middleware checks the key, before it reads the body.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if settings.access.api_key else None,
        exception_handlers={HTTPException: _no_route},
        **APP_SETTINGS,
    )
    for module in ROUTES:
        app.include_router(module.router)
    app.add_middleware(
        RequestMiddleware, settings.access, BodyReader(settings.max_body), metrics, public_names
    )
    return app


async def _warm_up(service: Service, trial: GrammarTrial) -> None:
    """The first passes are slow, and the scheduler needs to know the model's speed."""
    jobs = service.models.default.jobs
    with suppress(SaysoError):  # a model that cannot generate can still decide
        # Building the token tables holds the GIL, and building the output layer holds the model's thread.
        jobs.generator.vocabulary.grammars.screen = trial
        await asyncio.to_thread(jobs.engine.finish, jobs.generate("Ready?", GenerateSettings(max_tokens=2)))
    if (info := jobs.engine.runtime.info).causal:
        # A runtime's buffers grow with its largest pass. Claimed now, they will not run out under load.
        tokens = min(_WARM_UP_TOKENS, info.context)

        def full_pass() -> Job[None]:
            yield [ForwardRequest(Tree.chain([0] * tokens), keep=[tokens - 1])]

        await asyncio.to_thread(jobs.engine.finish, full_pass())
    schema, settings = Schema({"ready": YesNo("Is the server ready?")}), DecideSettings(isolate=True)
    state = "The server has loaded its model, and is about to take its first request. " * 2
    with suppress(SaysoError):  # a model that cannot decide can still generate
        for _ in range(2):
            await service.run(lambda _: jobs.decide(state, schema, settings))
    # An import under load holds up /health. The thread pool loads anyio's back end, which streams need too.
    await run_in_threadpool(importlib.import_module, "jsonschema")


def _public_names(models: ModelRegistry, databases: Mapping[str, DatabaseSource]) -> dict[str, str]:
    checkpoint = models.default.jobs.engine.checkpoint
    paths = [path for path in (checkpoint.name, *map(str, checkpoint.sources)) if os.sep in path]
    names = {path: folder_name(checkpoint.name) for path in paths if Path(path).is_absolute()}
    if isinstance(checkpoint, Bundle) and Path(source := checkpoint.manifest.source).is_absolute():
        names[source] = folder_name(source)
    for name, path in databases.items():
        if isinstance(path, os.PathLike):
            names |= {os.fspath(path): name, os.fspath(path)[:200]: name}  # messages shorten a long path
        elif isinstance(path, PostgresServer):
            names[f"{path.login.host}:{path.login.port}"] = name
    return names


async def _no_route(_: Request, error: HTTPException) -> NoReturn:
    fix = "The routes are listed at /docs."
    raise RequestError(f"{error.detail}.", fix, error.status_code, headers=error.headers)
