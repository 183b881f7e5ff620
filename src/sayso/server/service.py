"""What a route works with: the server's models, settings and scheduler."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from fastapi import Depends, Request

from sayso.server.access import AccessPolicy
from sayso.server.bodies import LARGE_BYTES, MAX_BYTES
from sayso.server.costs import Workload
from sayso.server.handle import JobBuilder, Output, RequestHandle, T
from sayso.server.metrics import Metrics
from sayso.server.models import ModelRegistry
from sayso.server.scheduler import AdmissionLimits, Pool, Scheduler
from sayso.sql.interface import DatabaseSource


@dataclass(frozen=True)
class ServerSettings:
    access: AccessPolicy = field(default_factory=AccessPolicy)
    limits: AdmissionLimits = field(default_factory=AdmissionLimits)
    databases: Mapping[str, DatabaseSource] = field(default_factory=dict)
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

    async def submit(
        self, build: JobBuilder[Output, T], workload: Workload | None = None, pool: Pool = Pool.SMALL
    ) -> RequestHandle[Output, T]:
        """Returns once the job has started. `build` runs off the event loop, so read a schema inside it."""
        handle = self.scheduler.submit(build, workload, Pool.LARGE if self.large else pool)
        await handle.started()
        return handle

    async def run(
        self, build: JobBuilder[Any, T], workload: Workload | None = None, pool: Pool = Pool.SMALL
    ) -> T:
        return await (await self.submit(build, workload, pool)).result()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return replace(service, large=len(await request.body()) > LARGE_BYTES)


ServiceDep = Annotated[Service, Depends(_service)]
