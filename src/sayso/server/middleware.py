"""ASGI middleware for every request: access control, body limits, errors, logging and client disconnects."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPMethod

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sayso.server.access import AccessPolicy
from sayso.server.bodies import BodyReader
from sayso.server.errors import RequestError, error_response, log
from sayso.server.metrics import Metrics
from sayso.server.responses import JsonResponse

_CLIENT_CLOSED = 499  # as nginx logs it
_STOPPING = RequestError("The server is stopping.", "Send it again.", 503, "server_stopping")
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class _ResponseSender:
    """Sends one response, and remembers how far it got."""

    def __init__(self, send: Send) -> None:
        self.id = f"req_{secrets.token_hex(12)}"
        self.status: int | None = None
        self.finished = False
        self._send = send

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            ids = {"x-request-id": self.id, "x-typesafe-request-id": self.id}
            MutableHeaders(scope=message).update(_HEADERS | ids)
        else:
            self.finished = not message.get("more_body", False)
        await self._send(message)


@dataclass(frozen=True)
class RequestMiddleware:
    app: ASGIApp
    access: AccessPolicy
    bodies: BodyReader
    metrics: Metrics
    public_names: Mapping[str, str]
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        began, sender, headers = time.perf_counter(), _ResponseSender(send), Headers(scope=scope)
        try:
            self.access.check(scope["path"], headers)
            async with self.bodies.read(receive, headers) as body:
                if body:
                    # A burst starts one request at a time, so that /health does not wait behind all of it.
                    async with self._turn:
                        await asyncio.sleep(0)
                await self._run_route(scope, body, receive, sender)
        except ClientDisconnect:
            sender.status = _CLIENT_CLOSED
        except (Exception, asyncio.CancelledError) as error:  # uvicorn cancels what outlasts a stop's grace
            told = error if isinstance(error, Exception) else _STOPPING
            response = JsonResponse(*error_response(told, self.public_names, scope["path"]))
            if sender.status is None:
                await response(scope, receive, sender)
        # A path, a query and even a method are the client's own text, so only known ones are recorded.
        route = getattr(scope.get("route"), "path", "-")
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "-"
        seconds = time.perf_counter() - began
        self.metrics.requests.labels(route, sender.status or 500).inc()
        if sender.status == 200:
            self.metrics.seconds.labels(route).observe(seconds)
        log.info("%s %s %s %.0f ms %s", method, route, sender.status, 1000 * seconds, sender.id)

    async def _run_route(self, scope: Scope, body: bytes, receive: Receive, sender: _ResponseSender) -> None:
        """Run the route as a task of its own. Ending that task aborts its job (see `Scheduler.submit`)."""
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})
        route = asyncio.ensure_future(self.app(scope, messages.get, sender))
        disconnect = asyncio.ensure_future(receive())  # after the body, only a disconnect can come
        try:
            await asyncio.wait((route, disconnect), return_when=asyncio.FIRST_COMPLETED)
            if not (route.done() or sender.finished):
                raise ClientDisconnect
            await route
        finally:
            route.cancel()
            disconnect.cancel()
