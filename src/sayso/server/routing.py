"""A router that reads bodies strictly, and the types that bodies are made of."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Annotated, Any, TypeVar, get_type_hints

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from sayso.server.bodies import LARGE_BYTES, off_loop, parse_json
from sayso.server.errors import invalid
from sayso.server.responses import JsonResponse
from sayso.server.shapes import ErrorResponse

T = TypeVar("T")

APP_SETTINGS: dict[str, Any] = {
    "redirect_slashes": False,
    "telemetry": {"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
}
"""For each `FastAPI`."""

_MAX_KEYS = 100

# pydantic would otherwise build an error for each of a hundred thousand faulty items, holding the GIL.
Items = Annotated[list[T], Field(fail_fast=True)]
Named = Annotated[dict[str, T], Field(fail_fast=True)]


class StrictBody(BaseModel):
    """Nothing is converted, and no unknown key is ignored."""

    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _few_keys(cls, data: object) -> object:
        if isinstance(data, dict) and len(data) > _MAX_KEYS:
            raise ValueError(f"It has {len(data):,} keys, most of which are not parameters.")
        return data


class ModelBody(StrictBody):
    model: str | None = Field(None, description="A name from /v1/models.")


class _ParsedRequest(Request):
    data: Any = None

    async def json(self) -> Any:
        return self.data


class _StrictRoute(APIRoute):
    """Parses and validates a body itself. FastAPI would do both on the event loop, however large it is."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, model = super().get_route_handler(), get_type_hints(self.endpoint).get("body")

        async def strictly(request: Request) -> Response:
            parsed = _ParsedRequest(request.scope, request.receive)
            if model is not None:
                body = await parsed.body()
                read = partial(_validated, model, body, request.headers.get("content-type", ""))
                parsed.data = await off_loop(read) if len(body) > LARGE_BYTES else read()
            return await handle(parsed)

        return strictly


def _validated(model: type[StrictBody], body: bytes, content_type: str) -> StrictBody:
    inside = parse_json(body, content_type)
    try:
        return model.model_validate(inside)
    except ValidationError as error:
        # A union reports a fault for each of its members, and the deepest is the one that was meant.
        fault = max(error.errors(), key=lambda fault: len(fault["loc"]))
    where = []
    for part in fault["loc"]:  # pydantic also lists the members of unions, which the body does not have
        keys = range(len(inside)) if isinstance(inside, list) else inside if isinstance(inside, dict) else ()
        if part in keys:
            where.append(part)
            inside = inside[part]
    if fault["type"] == "missing":
        where.append(fault["loc"][-1])
    if fault["type"] == "extra_forbidden":
        raise invalid("This parameter is not supported.", "Leave it out.", *where, code=fault["type"])
    message = "It is not an object" if fault["type"] == "model_type" else fault["msg"]
    raise invalid(
        message.removeprefix("Value error, ")[:300].rstrip(".") + ".", "", *where, code=fault["type"]
    )


def new_router(tag: str, error: Any = ErrorResponse) -> APIRouter:
    refusal = "A faulty request, a missing key (401), or a full queue (429, with Retry-After)."
    responses: dict[int | str, Any] = {"4XX": {"description": refusal, "model": error}}
    return APIRouter(
        tags=[tag], route_class=_StrictRoute, default_response_class=JsonResponse, responses=responses
    )
