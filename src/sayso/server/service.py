"""What a route has to work with."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict

from sayso.decide.answers import Decision
from sayso.decide.decider import DecideSettings
from sayso.extract.extractor import Extractor
from sayso.runtime.driver import Job
from sayso.schema import Schema
from sayso.server.bodies import LARGE_BYTES, parse_json
from sayso.server.metrics import Metrics
from sayso.server.models import Models, Served
from sayso.server.responses import Json
from sayso.server.scheduler import Piece, Scheduler, T, Ticket


class Body(BaseModel):
    """Nothing is converted, and no unknown key is ignored."""

    model_config = ConfigDict(extra="forbid", strict=True)


@dataclass(frozen=True)
class Service:
    models: Models
    databases: Mapping[str, Path]
    scheduler: Scheduler
    metrics: Metrics
    public_names: Mapping[str, str]
    """What to show in place of each of the server's paths."""
    isolate: bool
    """The layout of the hosted protocols' questions, where a request does not say."""
    extractors: Mapping[str, Extractor] = field(default_factory=dict)
    """By each model's own name."""
    large: bool = False
    """Whether this request's body is."""

    async def decide(
        self, served: Served, state: Any, read: Callable[[], Schema], settings: DecideSettings
    ) -> tuple[Schema, Decision]:
        """`read` runs off the event loop, since a schema may be huge."""

        def job(_: object) -> Job[tuple[Schema, Decision]]:
            schema = read()
            return schema, (yield from served.decider.job(state, schema, settings))

        return await self.scheduler.submit(job, writes=False, large=self.large).result()

    async def write(self, start: Callable[[Callable[[Piece], None]], Job[T]]) -> Ticket[Piece, T]:
        """Start a job that generates."""
        ticket = self.scheduler.submit(start, writes=True, large=self.large)
        await ticket.admitted()
        return ticket


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return replace(service, large=len(await request.body()) > LARGE_BYTES)


Serving = Annotated[Service, Depends(_service)]


class _Parsed(Request):
    data: Any = None

    async def json(self) -> Any:
        return self.data


class _StrictRoute(APIRoute):
    """Reads bodies with `parse_json`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def strictly(request: Request) -> Response:
            parsed = _Parsed(request.scope, request.receive)
            if request.method == "POST":
                body, kind = await parsed.body(), request.headers.get("content-type", "")
                large = len(body) > LARGE_BYTES
                parsed.data = (
                    await asyncio.to_thread(parse_json, body, kind) if large else parse_json(body, kind)
                )
            return await handle(parsed)

        return strictly


def new_router(tag: str) -> APIRouter:
    refusal = {
        "description": "A faulty request, a missing key (401), or a full queue (429, with Retry-After)."
    }
    return APIRouter(
        tags=[tag], route_class=_StrictRoute, default_response_class=Json, responses={"4XX": refusal}
    )
