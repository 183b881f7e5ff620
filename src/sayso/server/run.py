"""Listening on a port, until a signal says to stop."""

import logging
import signal
import socket
import sys
import threading
import warnings
from functools import partial
from typing import Any

import uvicorn
from fastapi import FastAPI

from sayso.errors import SaysoError
from sayso.messages import Wording, describe_error
from sayso.schema.jsonschema.normalise import KeywordWarning
from sayso.server.connections import ACCEPT_BATCH, WatchedConnection, connection_limit
from sayso.server.errors import log

_BACKLOG = 2048
_SEND_BUFFER_BYTES = 128 << 10  # the default grows to megabytes, and hides a client that has stopped reading
_STACK_BYTES = 32 << 20  # more than the trial's process has, so a grammar that passes there has room here


def listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        listener = socket.create_server(address, family=family)
    except (OSError, ValueError) as error:
        cause = f"Cannot listen on {host}:{port}: {describe_error(error).partition(' (while')[0]}."
        raise SaysoError(
            cause, Wording("Choose another host or port.", "Choose another --host or --port.")
        ) from None
    # Connections inherit both options. Without the first, a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class HttpServer(uvicorn.Server):
    """On a stop, the requests in flight have `grace` seconds to finish."""

    def __init__(self, app: FastAPI, grace: int) -> None:
        connection: Any = partial(WatchedConnection, limit=connection_limit())
        config = uvicorn.Config(
            app,
            http=connection,
            loop="asyncio",
            backlog=ACCEPT_BATCH,
            timeout_graceful_shutdown=grace,
            lifespan="on",
            ws="none",
            access_log=False,  # it has paths and queries, which are users' text; the middleware keeps its own
            log_config=None,
            server_header=False,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():  # asyncio has one number for this queue and for a batch of accepts
            listener.listen(_BACKLOG)


def run(app: FastAPI, listener: socket.socket, *, quiet: bool, grace: int) -> None:
    """SIGTERM or Ctrl-C finishes the requests in flight. A second Ctrl-C does not wait."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    warnings.simplefilter("ignore", KeywordWarning)  # it quotes a client, who gets it as a notice
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    # The model's thread releases the GIL many times a pass. Each time, a thread that is preparing
    # a huge request would otherwise keep it for 5 ms.
    sys.setswitchinterval(0.0002)
    threading.stack_size(_STACK_BYTES)
    server = HttpServer(app, grace)
    # uvicorn raises the signal again once it has stopped, which would turn a clean stop into a failure.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    server.run([listener])
