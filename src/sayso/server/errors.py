"""What went wrong, in the shape that each protocol's clients read."""

import logging
import math
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sayso.errors import ContextError, SaysoError

SYSTEM_ONE = "/v1/systemone"

log = logging.getLogger("sayso.server")

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error", 500: "server_error"}


class RequestError(SaysoError):
    """A request that is not answered. `where` is the path to the fault within its body."""

    def __init__(
        self,
        message: str,
        status: int = 400,
        code: str | None = None,
        where: Sequence[str | int] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.where, self.headers = status, code, where, dict(headers or {})


def invalid(message: str, *where: str | int, code: str = "value_error") -> RequestError:
    """A fault at one place in a body."""
    return RequestError(message, 422, code, where)


def busy(seconds: float) -> RequestError:
    wait = min(max(math.ceil(seconds), 1), 60)
    message = f"The server has all the work that it can take. Try again in {wait} s."
    return RequestError(message, 429, "server_busy", headers={"retry-after": str(wait)})


def explain(error: BaseException, public_names: Mapping[str, str]) -> RequestError:
    """What a client may be told. `public_names` has a name to show for each of the server's paths."""
    if not isinstance(error, SaysoError):
        # An exception's message may quote a user's text, so only its type and its frames are logged.
        frames = traceback.extract_tb(error.__traceback__)
        places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-9:-1])
        log.error("%s at %s", type(error).__name__, places)
        return RequestError("The server failed on this request. Its log says where.", 500, "internal_error")
    message = str(error)
    for path in sorted(public_names, key=len, reverse=True):
        message = message.replace(path, public_names[path])
    if isinstance(error, RequestError):
        return RequestError(message, error.status, error.code, error.where, error.headers)
    return RequestError(message, code="context_length_exceeded" if isinstance(error, ContextError) else None)


def shaped(error: RequestError, path: str) -> tuple[int, dict[str, Any]]:
    """The status and body of an error at `path`. sayso's own routes use OpenAI's shape."""
    if path == SYSTEM_ONE:
        if error.status == 422:
            return 422, {"detail": [{"loc": ["body", *error.where], "msg": str(error), "type": error.code}]}
        too_long = error.code == "context_length_exceeded"
        kind = "max_tokens_exceeded" if too_long else _TYPES.get(error.status, "api_usage_error")
        return error.status, {"detail": {"error_type": kind, "message": str(error)}}
    param = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.where)[1:]
    body = {
        "message": f"{param}: {error}" if param else str(error),
        "type": _TYPES.get(error.status, "invalid_request_error"),
        "param": param or None,
        "code": error.code,
    }
    return 400 if error.status == 422 else error.status, {"error": body}
