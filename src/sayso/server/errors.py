"""Error responses, in the shape that each protocol's clients read."""

import logging
import math
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sayso.errors import ContextError, SaysoError
from sayso.sql.sandbox import UnavailableError

SYSTEM_ONE = "/v1/systemone"

log = logging.getLogger("sayso.server")

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
    500: "server_error",
    503: "server_error",
}


class RequestError(SaysoError):
    """A request that is not answered. `where` is the path to the fault within its body."""

    def __init__(
        self,
        cause: str,
        fix: str = "",
        status: int = 400,
        code: str | None = None,
        where: Sequence[str | int] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(cause, fix)
        self.status, self.code, self.where, self.headers = status, code, where, dict(headers or {})


def invalid(cause: str, fix: str, *where: str | int, code: str = "value_error") -> RequestError:
    """A fault at one place in a body."""
    return RequestError(cause, fix, 422, code, where)


def overloaded(seconds: float) -> RequestError:
    """Backpressure: a 429 that says when to retry."""
    wait = min(max(math.ceil(seconds), 1), 60)
    cause, fix = "The server has all the work that it can take.", f"Try again in {wait} s."
    return RequestError(cause, fix, 429, "server_busy", headers={"retry-after": str(wait)})


def _as_request_error(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, UnavailableError):
        return RequestError(error.cause, error.fix, 503, "database_unavailable")
    if isinstance(error, SaysoError):
        code = "context_length_exceeded" if isinstance(error, ContextError) else None
        return RequestError(error.cause, error.fix, code=code)
    # An exception's message may quote a user's text, so only its type and its frames are logged.
    frames = traceback.extract_tb(error.__traceback__)
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-9:-1])
    log.error("%s at %s", type(error).__name__, places)
    return RequestError("The server failed on this request.", "Its log says where.", 500, "internal_error")


def error_response(
    raised: Exception, public_names: Mapping[str, str], path: str = ""
) -> tuple[dict[str, Any], int, Mapping[str, str]]:
    """The body, status and headers for an error at `path`. sayso's own routes use OpenAI's shape.

    `public_names` has a name to show in place of each of the server's file paths.
    """
    error = _as_request_error(raised)
    message = error.message("server")
    for private in sorted(public_names, key=len, reverse=True):
        message = message.replace(private, public_names[private])
    if path == SYSTEM_ONE:
        if error.status == 422:
            return {"detail": [{"loc": ["body", *error.where], "msg": message, "type": error.code}]}, 422, {}
        too_long = error.code == "context_length_exceeded"
        kind = "max_tokens_exceeded" if too_long else _TYPES.get(error.status, "api_usage_error")
        return {"detail": {"error_type": kind, "message": message}}, error.status, error.headers
    param = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.where)[1:]
    body = {
        "message": f"{param}: {message}" if param else message,
        "type": _TYPES.get(error.status, "invalid_request_error"),
        "param": param or None,
        "code": error.code,
    }
    return {"error": body}, 400 if error.status == 422 else error.status, error.headers
