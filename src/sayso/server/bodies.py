"""A request's body as JSON data, within limits however it was compressed."""

import asyncio
import gzip
import io
import json
import math
import sys
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from sayso.messages import describe_error, show
from sayso.server.errors import RequestError, invalid, overloaded

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

T = TypeVar("T")

MAX_BYTES = 4 << 20
MAX_VALUES = 100_000
LARGE_BYTES = 32 << 10  # from here on, preparing a request can take long enough to be noticed
UPLOAD_SECONDS = 30.0

_BUDGET_BODIES = 32  # large bodies may hold this many times the limit on one
_VALUE_BYTES = 100  # what a parsed value takes
_MAX_DIGITS = 100  # reading or writing an integer takes quadratic time
_ZSTD_WINDOW_BITS = 25  # a frame's header says how much memory to set aside

# Parsing holds the GIL, so more threads would only take more turns from the event loop.
_large_bodies = ThreadPoolExecutor(1, "sayso-bodies")


async def off_loop(work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(_large_bodies, work, *arguments)


class BodyReader:
    """Reads bodies within a limit on each, and a budget for all the large ones. It belongs to the event loop."""

    def __init__(self, limit: int) -> None:
        self._limit, self._free = limit, _BUDGET_BODIES * max(limit, MAX_BYTES)

    @asynccontextmanager
    async def read(self, receive: Receive, headers: Mapping[str, str]) -> AsyncIterator[bytes]:
        """The uncompressed body. It counts against the budget until the block ends."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            if size > LARGE_BYTES:
                if size - held > self._free:
                    raise overloaded(1)
                self._free, held = self._free + held - size, size

        encoding = headers.get("content-encoding", "identity").strip().lower()
        if encoding not in ("identity", "gzip", "zstd"):
            cause = f"The Content-Encoding {show(encoding)} is not supported."
            raise RequestError(cause, "Use gzip, zstd or none.", 415, "unsupported_encoding")
        self._check_size(int(headers.get("content-length", 0)))
        try:
            body = await self._receive(receive, hold)
            if encoding != "identity":
                packed = body
                if (
                    len(packed) > LARGE_BYTES
                    or len(body := _decompress(packed, encoding, LARGE_BYTES)) > LARGE_BYTES
                ):
                    hold(self._limit)
                    body = await off_loop(_decompress, packed, encoding, self._limit)
                self._check_size(len(body))
            if len(body) > LARGE_BYTES:
                hold(len(body) + _VALUE_BYTES * min(body.count(b","), MAX_VALUES))
            yield body
        finally:
            self._free += held

    async def _receive(self, receive: Receive, hold: Callable[[int], None]) -> bytes:
        body, more = bytearray(), True
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                while more:
                    part = await receive()
                    if part["type"] == "http.disconnect":
                        raise ClientDisconnect
                    body += part.get("body", b"")
                    more = part.get("more_body", False)
                    self._check_size(len(body))
                    hold(len(body))
        except TimeoutError:
            cause = f"The body did not arrive within {UPLOAD_SECONDS:g} s."
            raise RequestError(
                cause, "Send it again.", 408, "timeout", headers={"connection": "close"}
            ) from None
        return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            cause = f"The body, uncompressed, is over {self._limit:,} bytes."
            raise RequestError(cause, "Send less.", 413, "body_too_large")


def parse_json(body: bytes, content_type: str) -> Any:
    """Stricter than `json.loads`, which would silently drop one of two questions with the same name."""
    kind = content_type.partition(";")[0].strip().lower()
    if kind != "application/json":
        cause = "Images and files are not supported." if "multipart/" in kind else "The body is not JSON."
        fix = "Send JSON, with 'Content-Type: application/json'."
        raise RequestError(cause, fix, 415, "unsupported_type")
    try:
        text = body.decode(json.detect_encoding(body), "surrogatepass")
        check_values(text)
        data = json.loads(
            text, object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite, parse_int=_integer
        )
    except ValueError as error:
        cause = f"The body is not JSON ({describe_error(error)})."
        raise invalid(cause, "Correct it.", code="json_invalid") from None
    except RecursionError:
        raise invalid("The body is nested too deeply.", "Flatten it.", code="json_invalid") from None
    if not isinstance(data, dict):
        raise invalid("The body is not a JSON object.", "Send one.", code="json_invalid")
    return data


def check_values(text: str) -> None:
    """Counts commas and brackets outside strings. Parsing a million lists would hold the GIL for a second."""
    if len(text) <= MAX_VALUES:
        return
    most_quotes = 4 * MAX_VALUES  # a value and its key have two each
    pieces = text.replace("\\\\", "").replace('\\"', "").split('"', most_quotes)
    if len(pieces) > most_quotes or sum(map("".join(pieces[::2]).count, ",[{")) > MAX_VALUES:
        cause = f"The body has over {MAX_VALUES:,} JSON values."
        raise RequestError(cause, "Send fewer, or send a large state as text.", 413, "body_too_large")


def _decompress(body: bytes, encoding: str, limit: int) -> bytes:
    """At most a byte more than `limit`."""
    packed, window = io.BytesIO(body), {zstd.DecompressionParameter.window_log_max.value: _ZSTD_WINDOW_BITS}
    try:
        with gzip.open(packed) if encoding == "gzip" else zstd.ZstdFile(packed, options=window) as file:
            return file.read(limit + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        cause = f"The body cannot be read as {encoding}."
        raise RequestError(cause, "Check its Content-Encoding.", code="invalid_encoding") from None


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


def _integer(text: str) -> int:
    if len(text) > _MAX_DIGITS:
        raise ValueError(f"an integer has over {_MAX_DIGITS:,} digits")
    return int(text)
