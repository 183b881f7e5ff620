"""Connections that do no work are closed, and there are never more than the process has descriptors for."""

import asyncio
import sys
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

IDLE_SECONDS = 10.0  # for a request's headers to arrive, or for a client to read more of its response
MAX_CONNECTIONS = 1024
ACCEPT_BATCH = 16  # asyncio accepts this many at a time, and a few batches are open before any is counted

_SPARE_DESCRIPTORS = 256  # for those batches, databases and child processes


def connection_limit() -> int:
    """How many connections may be open. It first raises the soft limit on descriptors as far as they need."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    wanted = MAX_CONNECTIONS + _SPARE_DESCRIPTORS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return MAX_CONNECTIONS
    soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return max(soft - _SPARE_DESCRIPTORS, soft // 4)


class WatchedConnection(H11Protocol):
    """uvicorn times only the silence after a response, and a single byte stops that clock."""

    def __init__(self, *arguments: Any, limit: int, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._limit, self._unsent = limit, 0
        self._last_progress = self.loop.time()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(IDLE_SECONDS / 10, self._watch)
        if len(self.connections) > self._limit:
            # Refusing the newcomer would let idle connections lock everyone out.
            idle = (c for c in self.connections if isinstance(c, WatchedConnection) and not c._answering)
            min(idle, key=lambda connection: connection._last_progress)._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._last_progress = self.loop.time()
        super().on_response_complete()

    @property
    def _in_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    @property
    def _answering(self) -> bool:
        return self._in_request and not self.cycle.more_body

    def _watch(self) -> None:
        now, unsent = self.loop.time(), self.transport.get_write_buffer_size()
        if unsent < self._unsent or (self._answering and not unsent):
            self._last_progress = now
        self._unsent = unsent
        uploading = self._in_request and not self._answering and not unsent  # `BodyReader` times that
        if now - self._last_progress > IDLE_SECONDS and not uploading:
            self._drop()
        else:
            self._timer = self.loop.call_later(IDLE_SECONDS / 10, self._watch)

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()  # `close` would wait for the client to read what is unsent
