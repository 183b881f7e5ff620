"""Questions to the databases named at start, and the checker for other people's decoders."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

from fastapi import Response
from pydantic import Field

from sayso.messages import show, worded_for
from sayso.runtime.driver import Job
from sayso.server.costs import Workload
from sayso.server.errors import RequestError, invalid
from sayso.server.responses import EventStream, JsonResponse, streams
from sayso.server.routing import Items, ModelBody, StrictBody, new_router
from sayso.server.scheduler import Pool
from sayso.server.service import ServiceDep
from sayso.server.shapes import AnswerEvent, AskResponse, CheckResponse, RejectedEvent
from sayso.sql import Catalog, Checker, Rejection, asking, catalog_from_sql, load_catalog
from sayso.sql.execute import json_rows
from sayso.sql.interface import DatabaseSource
from sayso.sql.verdict import Mode

router = new_router("SQL")

MAX_PREFIXES = 4096
CHECK_SECONDS = 5

_QUERY_MEMORY_MB = 64


class _DatabaseRequest(StrictBody):
    database: str | None = Field(None, description="A served database's name. Optional if there is only one.")

    def find(self, databases: Mapping[str, DatabaseSource]) -> tuple[str, DatabaseSource]:
        name = next(iter(databases)) if self.database is None and len(databases) == 1 else self.database
        fix = f"Use one of {', '.join(databases)}." if databases else "Start the server with a database."
        if name is None:
            raise invalid("None is named.", fix, "database", code="missing")
        if name not in databases:
            raise RequestError(f"There is no database {show(name)} here.", fix, 404, "database_not_found")
        return name, databases[name]


class AskRequest(_DatabaseRequest, ModelBody):
    question: str = Field(description="In plain words.")
    notes: str | None = Field(None, description="What the model should know about the data.")
    beams: int | None = Field(None, ge=1, le=8)
    max_tokens: int | None = Field(None, ge=1, le=2048)
    max_rows: int = Field(1000, ge=1, le=10_000)
    stream: bool = Field(False, description="Send each rejected token as it happens.")


class CheckRequest(_DatabaseRequest):
    catalog: str | dict[str, Any] | None = Field(
        None, description="In place of a database: CREATE statements, or an entry of a Spider tables.json."
    )
    prefixes: Items[str] = Field(max_length=MAX_PREFIXES, description="Queries, or their beginnings.")
    final: bool = Field(False, description="The texts will not grow, so none is partial.")
    mode: Mode = Field("guards", description="lex, parse, guards or types.")
    strict: bool = Field(False, description="Also reject what the database only tolerates.")


@router.post(
    "/ask",
    summary="Answer a question from a database",
    response_model=AskResponse,
    openapi_extra=streams(RejectedEvent | AnswerEvent),
)
async def ask(body: AskRequest, service: ServiceDep) -> Response:
    """The query runs read-only. With `stream`, it sends `rejected` events, and then one of type `answer`."""
    served = service.models.find(body.model)
    name, path = body.find(service.settings.databases)
    settings = asking.QuerySettings.of(body.model_dump(include={"notes", "beams", "max_tokens"}))  # type: ignore[arg-type]

    def job(emit: Callable[[Rejection], None]) -> Job[asking.Drafts]:
        return served.jobs.write_sql(body.question, path, settings, on_reject=emit)

    handle = await service.submit(
        job, Workload(f"ask with {settings.beams} beams", settings.max_tokens), Pool.LARGE
    )

    async def answer() -> dict[str, Any]:
        drafts = await handle.result()

        def run() -> dict[str, Any]:
            written = drafts.agreed(max_memory_mb=_QUERY_MEMORY_MB)
            found = written.run(path, max_rows=body.max_rows, max_memory_mb=_QUERY_MEMORY_MB)
            notices = [worded_for(notice, "server") for notice in found.notices]
            return asdict(replace(found, rows=[])) | {"rows": json_rows(found.rows), "notices": notices}

        return {"model": served.name, "database": name} | await service.scheduler.run_in_pool(run)

    async def events() -> AsyncIterator[Any]:
        async for rejection in handle.outputs():
            yield {"type": "rejected"} | asdict(rejection)
        yield {"type": "answer"} | await answer()

    return EventStream(events(), service.public_names) if body.stream else JsonResponse(await answer())


@router.post("/sql/check", summary="Judge a batch of SQL prefixes", response_model=CheckResponse)
async def check(body: CheckRequest, service: ServiceDep) -> JsonResponse:
    """The verdicts are in order. Each has a `status`: partial, complete, or rejected with a `reason`."""
    if body.catalog is not None and body.database is not None:
        raise invalid("There is a database too.", "Give a database or a catalog, not both.", "catalog")

    def catalog() -> Catalog:
        if isinstance(body.catalog, str):
            return catalog_from_sql(body.catalog)  # unlike load_catalog, it never takes text for a path
        return load_catalog(
            body.find(service.settings.databases)[1] if body.catalog is None else body.catalog
        )

    def judge() -> JsonResponse:
        checker, verdicts = Checker(catalog(), body.mode, body.strict), []
        deadline = time.monotonic() + CHECK_SECONDS
        for text in body.prefixes:
            if time.monotonic() > deadline:
                cause = f"Judging them takes over {CHECK_SECONDS} s."
                raise invalid(cause, "Send fewer at a time.", "prefixes")
            verdicts.append(asdict(checker.check(text, body.final)))
        return JsonResponse({"verdicts": verdicts})

    return await service.scheduler.run_in_pool(judge)
