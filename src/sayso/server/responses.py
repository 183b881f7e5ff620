"""JSON and server-sent events."""

import json
from collections.abc import AsyncIterator, Mapping
from typing import Any

from pydantic import TypeAdapter
from starlette.responses import JSONResponse, StreamingResponse

from sayso.server.errors import error_response


def _encode(data: Any) -> str:
    """ASCII, so that even half a surrogate pair, echoed from a request, can be sent."""
    return json.dumps(data, allow_nan=False, separators=(",", ":"))


class JsonResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        return _encode(content).encode()


def streams(event: Any) -> dict[str, Any]:
    """For a route's `openapi_extra`: it can answer with events of this type. See `with_event_types`."""
    schema = TypeAdapter(event).json_schema(mode="serialization", ref_template="#/components/schemas/{model}")
    return {"responses": {"200": {"content": {EventStream.media_type: {"schema": schema}}}}}


def with_event_types(document: dict[str, Any]) -> dict[str, Any]:
    """An OpenAPI document, with the types that its events refer to moved among its components."""
    for operation in (each for methods in document["paths"].values() for each in methods.values()):
        events = operation["responses"]["200"]["content"].get(EventStream.media_type, {})
        document["components"]["schemas"] |= events.get("schema", {}).pop("$defs", {})
    return document


class EventStream(StreamingResponse):
    """One `data:` line per event. A failure on the way is a last event, `{"error": ...}`.

    With `named`, an `event:` line before each gives its `type`.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        events: AsyncIterator[Any],
        public_names: Mapping[str, str],
        closing: str = "",
        named: bool = False,
        status_code: int = 200,  # FastAPI reads the default for its OpenAPI document
    ) -> None:
        async def lines() -> AsyncIterator[str]:
            try:
                async for event in events:
                    name = f"event: {event['type']}\n" if named else ""
                    yield f"{name}data: {_encode(event)}\n\n"
            except Exception as error:
                yield f"data: {_encode(error_response(error, public_names)[0])}\n\n"
            else:
                if closing:
                    yield f"data: {closing}\n\n"

        super().__init__(lines(), status_code, {"x-accel-buffering": "no"})
