"""JSON and server-sent events."""

import json
from collections.abc import AsyncIterator, Mapping
from typing import Any

from starlette.responses import JSONResponse, StreamingResponse

from sayso.server.errors import error_response


def _encode(data: Any) -> str:
    """ASCII, so that even half a surrogate pair, echoed from a request, can be sent."""
    return json.dumps(data, allow_nan=False, separators=(",", ":"))


class JsonResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        return _encode(content).encode()


class EventStream(StreamingResponse):
    """One `data:` line per event. A failure on the way is a last event, `{"error": ...}`."""

    media_type = "text/event-stream"

    def __init__(
        self,
        events: AsyncIterator[Any],
        public_names: Mapping[str, str],
        closing: str = "",
        status_code: int = 200,  # FastAPI reads the default for its OpenAPI document
    ) -> None:
        async def lines() -> AsyncIterator[str]:
            try:
                async for event in events:
                    yield f"data: {_encode(event)}\n\n"
            except Exception as error:
                yield f"data: {_encode(error_response(error, public_names)[0])}\n\n"
            else:
                if closing:
                    yield f"data: {closing}\n\n"

        super().__init__(lines(), status_code, {"x-accel-buffering": "no"})
