"""Listening on a port, until a signal says to stop."""

import logging
import signal
import socket
import sys

import uvicorn
from fastapi import FastAPI

from sayso.errors import SaysoError
from sayso.messages import Wording, describe_error
from sayso.server.errors import log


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
    # Connections inherit this. Without it, a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def uvicorn_server(app: FastAPI) -> uvicorn.Server:
    # uvicorn's access log has paths and queries, which are users' text; the middleware keeps its own.
    return uvicorn.Server(
        uvicorn.Config(app, lifespan="on", ws="none", access_log=False, log_config=None, server_header=False)
    )


def run(app: FastAPI, listener: socket.socket, *, quiet: bool) -> None:
    """SIGTERM or Ctrl-C finishes the requests in flight. A second Ctrl-C does not wait."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    # The model's thread releases the GIL many times a pass. Each time, a thread that is preparing
    # a huge request would otherwise keep it for 5 ms.
    sys.setswitchinterval(0.0002)
    server = uvicorn_server(app)
    # uvicorn raises the signal again once it has stopped, which would turn a clean stop into a failure.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    server.run([listener])
