"""A request's body as JSON data, within limits however it was compressed."""

import asyncio
import gzip
import io
import json
import math
import sys
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from sayso.messages import describe_error, show
from sayso.server.errors import RequestError, invalid

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BYTES = 4 << 20
LARGE_BYTES = 32 << 10  # from here on, preparing a request can take long enough to be noticed

_UPLOAD_SECONDS = 30
_ZSTD_WINDOW_BITS = 25  # a frame's header says how much memory to set aside


async def read_body(receive: Receive, headers: Mapping[str, str], limit: int) -> bytes:
    encoding = headers.get("content-encoding", "identity").strip().lower()
    if encoding not in ("identity", "gzip", "zstd"):
        cause = f"The Content-Encoding {show(encoding)} is not supported."
        raise RequestError(cause, "Use gzip, zstd or none.", 415, "unsupported_encoding")
    if int(headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    body, more = bytearray(), True
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            while more:
                part = await receive()
                if part["type"] == "http.disconnect":
                    raise ClientDisconnect
                body += part.get("body", b"")
                more = part.get("more_body", False)
                if len(body) > limit:
                    raise _too_large(limit)
    except TimeoutError:
        cause = f"The body did not arrive within {_UPLOAD_SECONDS} s."
        raise RequestError(cause, "Send it again.", 408, "timeout") from None
    if encoding == "identity":
        return bytes(body)
    return await asyncio.to_thread(_decompress, bytes(body), encoding, limit)


def parse_json(body: bytes, content_type: str) -> Any:
    """Stricter than `json.loads`, which would silently drop one of two questions with the same name."""
    kind = content_type.partition(";")[0].strip().lower()
    if kind != "application/json":
        cause = "Images and files are not supported." if "multipart/" in kind else "The body is not JSON."
        fix = "Send JSON, with 'Content-Type: application/json'."
        raise RequestError(cause, fix, 415, "unsupported_type")
    try:
        data = json.loads(body, object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite)
    except ValueError as error:
        reason = describe_error(error).partition("; use sys")[0]  # the rest is advice for a Python programmer
        raise invalid(f"The body is not JSON ({reason}).", "Correct it.", code="json_invalid") from None
    except RecursionError:
        raise invalid("The body is nested too deeply.", "Flatten it.", code="json_invalid") from None
    if not isinstance(data, dict):
        raise invalid("The body is not a JSON object.", "Send one.", code="json_invalid")
    return data


def _decompress(body: bytes, encoding: str, limit: int) -> bytes:
    packed, window = io.BytesIO(body), {zstd.DecompressionParameter.window_log_max.value: _ZSTD_WINDOW_BITS}
    try:
        with gzip.open(packed) if encoding == "gzip" else zstd.ZstdFile(packed, options=window) as file:
            data = file.read(limit + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        cause = f"The body cannot be read as {encoding}."
        raise RequestError(cause, "Check its Content-Encoding.", code="invalid_encoding") from None
    if len(data) > limit:
        raise _too_large(limit)
    return data


def _too_large(limit: int) -> RequestError:
    return RequestError(
        f"The body, uncompressed, is over {limit:,} bytes.", "Send less.", 413, "body_too_large"
    )


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {show(key)} appears twice in one object")
    return data


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{show(text)} is not a finite number")
    return number
