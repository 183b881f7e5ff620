"""Joins a Ray cluster, or starts an instance that keeps to this machine."""

import functools
import importlib.util
import ipaddress
import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from sayso.errors import SaysoError, missing_extra
from sayso.messages import describe_error, show

LOCAL = "local"

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DATA_USAGE_DISABLED": "1"}
# Ray's switch for a machine on its own. Without it, Ray listens on every interface, and finds its
# own address by opening a socket to a public name server.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@functools.cache
def _own_token() -> str:
    """One for the process, since Ray remembers the first that it sees."""
    return secrets.token_hex(32)


@contextmanager
def ray_session(address: str) -> Iterator[Any]:
    """The `ray` module, connected to `address`: "local", "auto" or HOST:PORT. An open connection is used as is."""
    if not all(map(importlib.util.find_spec, ("ray", "pandas"))):
        raise missing_extra("ray", "--ray")
    alone = address == LOCAL or (address != "auto" and _is_loopback(address))
    defaults = {"RAY_BACKEND_LOG_LEVEL": "fatal"}  # Ray Data's ordinary use of actors is logged as an error
    if address == LOCAL and "RAY_AUTH_TOKEN_PATH" not in os.environ:
        defaults["RAY_AUTH_TOKEN"] = _own_token()  # or Ray would leave one in the user's home folder
    environment = defaults | dict(os.environ) | _QUIET | (_LOOPBACK if alone else {})
    settings: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, environment))
        import ray

        if ray.is_initialized():
            yield ray
            return
        if alone:  # Ray reads that switch only on import, which the caller may have done already
            _patch_private(stack, ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
        if address == LOCAL:
            # Ray 2.61 has no public setting for this. With `include_dashboard=False` it still starts its API
            # server, whose UsageStatsHead asks the metadata services of three clouds where it is, and only
            # then looks whether statistics are off. Nothing here needs that server.
            _patch_private(stack, ray._private.node.Node, "start_api_server", lambda *_, **__: None)
            settings |= {"include_dashboard": False, "resources": {"TPU": 0}}  # detecting TPUs asks Google
        stack.callback(ray.shutdown)
        try:
            # Ray's handler would end the process without a word, in place of the command's own.
            with patch.object(ray._private.utils, "set_sigterm_handler", create=True):
                ray.init(address, **settings)
        except Exception as error:  # Ray has no one class for these
            verb = "start Ray" if address == LOCAL else f"join the Ray cluster at {address}"
            raise SaysoError(
                f"Cannot {verb}: {describe_error(error)}.", "Check it with: ray status"
            ) from None
        yield ray


def _patch_private(stack: ExitStack, owner: Any, name: str, value: Any) -> None:
    if not hasattr(owner, name):
        raise SaysoError(
            "This release of Ray cannot be kept off the network.",
            "Start it yourself with `ray start --head`, and pass --ray auto.",
        )
    stack.enter_context(patch.object(owner, name, value))


def _is_loopback(address: str) -> bool:
    """Connects to find out, which also refuses a wrong address at once. Ray would try it for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address:
        raise SaysoError(
            "Ray Data does not run through Ray Client.", "Run on a machine of the cluster, with --ray auto."
        )
    if not host or not (port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 65536):
        raise SaysoError(f"{show(address)} is not a Ray address.", "Give HOST:PORT, auto or local.")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout=10) as connection:
            return ipaddress.ip_address(connection.getpeername()[0]).is_loopback
    except (OSError, UnicodeError) as error:
        raise SaysoError(
            f"No Ray cluster answers at {address}: {describe_error(error)}.", "Check the address."
        ) from None
