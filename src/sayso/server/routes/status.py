"""What is served, and how it is doing."""

from datetime import UTC, datetime
from typing import Any

from fastapi import Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

import sayso
from sayso.server.responses import JsonResponse
from sayso.server.routing import new_router
from sayso.server.service import ServiceDep
from sayso.server.shapes import Health, ModelList, OpenAIModel

router = new_router("Status")

_STARTED = datetime.now(UTC)  # both protocols want a model's date, and a checkpoint does not hold one


@router.get("/v1/models", summary="List the models and aliases", response_model=ModelList)
async def models(service: ServiceDep) -> JsonResponse:
    """One body for both kinds of client: System One's read `models`, and OpenAI's `data`."""
    listed = [
        {
            "name": name,
            "description": served.description if name == served.name else f"An alias of {served.name}",
            "release_date": _STARTED.date().isoformat(),
        }
        for name, served in service.models.by_name.items()
    ]
    return JsonResponse({"object": "list", "models": listed, "data": [_entry(m["name"]) for m in listed]})


@router.get("/v1/models/{name:path}", summary="Look up one model", response_model=OpenAIModel)
async def model(name: str, service: ServiceDep) -> JsonResponse:
    """Its entry in `data`, or a 404. A server with one model gives that one's for any other name."""
    served = service.models.find(name)
    return JsonResponse(_entry(name if name in service.models.by_name else served.name))


@router.get("/health", summary="See that the server is up", response_model=Health)
async def health() -> JsonResponse:
    """Answers once the model is loaded, however full the queue is. It needs no key."""
    return JsonResponse({"status": "ok", "version": sayso.__version__})


@router.get("/metrics", summary="Read the Prometheus metrics", response_class=PlainTextResponse)
async def metrics(service: ServiceDep) -> Response:
    """Requests, latency, passes, tokens, the queue and the process's memory."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _entry(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": int(_STARTED.timestamp()), "owned_by": "sayso"}
