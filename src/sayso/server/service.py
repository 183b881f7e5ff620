"""What a route works with: the server's state, and a router that reads bodies strictly."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field

from sayso.server.access import AccessPolicy
from sayso.server.bodies import LARGE_BYTES, MAX_BYTES, parse_json
from sayso.server.metrics import Metrics
from sayso.server.models import ModelRegistry
from sayso.server.responses import JsonResponse
from sayso.server.scheduler import AdmissionLimits, JobBuilder, Output, RequestHandle, Scheduler, T


class StrictBody(BaseModel):
    """Nothing is converted, and no unknown key is ignored."""

    model_config = ConfigDict(extra="forbid", strict=True)


class ModelBody(StrictBody):
    model: str | None = Field(None, description="A name from /v1/models.")


@dataclass(frozen=True)
class ServerSettings:
    access: AccessPolicy = field(default_factory=AccessPolicy)
    limits: AdmissionLimits = field(default_factory=AdmissionLimits)
    databases: Mapping[str, Path] = field(default_factory=dict)
    max_body: int = MAX_BYTES
    isolate: bool = True
    """The layout of the hosted protocols' questions, where a request does not say."""


@dataclass(frozen=True)
class Service:
    models: ModelRegistry
    settings: ServerSettings
    scheduler: Scheduler
    metrics: Metrics
    public_names: Mapping[str, str]
    """What to show in place of each of the server's paths."""
    large: bool = False
    """Whether this request's body is large."""

    async def submit(self, build: JobBuilder[Output, T], *, generates: bool) -> RequestHandle[Output, T]:
        """Returns once the job is admitted. `build` runs off the event loop, so read a schema inside it."""
        handle = self.scheduler.submit(build, generates=generates, large=self.large)
        await handle.admitted()
        return handle

    async def run(self, build: JobBuilder[Any, T], *, generates: bool) -> T:
        return await (await self.submit(build, generates=generates)).result()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return replace(service, large=len(await request.body()) > LARGE_BYTES)


ServiceDep = Annotated[Service, Depends(_service)]


class _ParsedRequest(Request):
    data: Any = None

    async def json(self) -> Any:
        return self.data


class _StrictRoute(APIRoute):
    """Reads bodies with `parse_json`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def strictly(request: Request) -> Response:
            parsed = _ParsedRequest(request.scope, request.receive)
            if request.method == "POST":
                body, kind = await parsed.body(), request.headers.get("content-type", "")
                large = len(body) > LARGE_BYTES
                parsed.data = (
                    await asyncio.to_thread(parse_json, body, kind) if large else parse_json(body, kind)
                )
            return await handle(parsed)

        return strictly


def new_router(tag: str) -> APIRouter:
    refusal = "A faulty request, a missing key (401), or a full queue (429, with Retry-After)."
    responses: dict[int | str, Any] = {"4XX": {"description": refusal}}
    return APIRouter(
        tags=[tag], route_class=_StrictRoute, default_response_class=JsonResponse, responses=responses
    )
