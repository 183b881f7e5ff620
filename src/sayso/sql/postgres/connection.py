"""A connection to PostgreSQL that only ever works in a read-only transaction, which it rolls back.

Settings are local to that transaction, so none stays behind on a pooler's shared connection.
"""

import contextlib
import json
import select
import ssl
from collections import defaultdict
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from pg8000 import core
from pg8000.exceptions import DatabaseError, InterfaceError

_BEGIN = """BEGIN READ ONLY; SET LOCAL statement_timeout = {}; SET LOCAL standard_conforming_strings = on;
    SET LOCAL DateStyle = ISO; SET LOCAL bytea_output = hex; SET LOCAL extra_float_digits = 3; {}"""
# By the type's OID. Any other value stays the server's text.
_READERS: dict[int, Callable[[str], object]] = {
    16: lambda text: text == "t",
    17: lambda text: bytes.fromhex(text[2:]),
    **dict.fromkeys((20, 21, 23), int),
    **dict.fromkeys((700, 701), float),
    1700: Decimal,
}


class Connection(core.CoreConnection):  # type: ignore[misc]
    """pg8000 has no public way to parse without running, or to stream rows, so this uses its messages."""

    on_row: Callable[[Any], None] | None = None

    def __init__(self, login: dict[str, Any], timeout: float) -> None:
        self._needs_binding, self._is_bound = login["channel_binding"] == "require", False
        is_socket = login["host"].startswith("/")
        super().__init__(
            login["user"],
            login["host"],
            login["dbname"],
            login["port"],
            login["password"] or "",
            unix_sock=f"{login['host']}/.s.PGSQL.{login['port']}" if is_socket else None,
            ssl_context=False if is_socket else _ssl_context(login),
            timeout=min(timeout, int(login["connect_timeout"]) or timeout),
            application_name=login["application_name"],
            startup_params={"client_encoding": "UTF8", "options": login["options"] or None},
        )
        self.pg_types = defaultdict(lambda: str, _READERS)

    def handle_AUTHENTICATION_REQUEST(self, data: bytes, context: Any) -> None:
        if data[3] == 10:  # the server lists its SASL mechanisms
            self._is_bound = bool(self.channel_binding) and b"-PLUS" in data
        if self._needs_binding and not (self._is_bound and data[3] in (0, 10, 11, 12)):
            raise InterfaceError("the server offers no channel binding")
        super().handle_AUTHENTICATION_REQUEST(data, context)

    def handle_DATA_ROW(self, data: bytes, context: Any) -> None:
        super().handle_DATA_ROW(data, context)
        if self.on_row:
            self.on_row(context)

    def was_closed(self) -> bool:
        """Whether the server has ended it while it was idle, as a restart does. Nothing else would be sent then."""
        return bool(select.select([self._usock], [], [], 0)[0])

    def _begin(self, seconds: float, settings: str) -> None:
        self._usock.settimeout(seconds + 0.5)  # a server that is there stops sooner by itself
        self.send_QUERY(_BEGIN.format(max(round(seconds * 1000), 1), settings))

    def _replies(self, count: int) -> None:
        """Waits for all of them, and raises the first error."""
        core._flush(self._sock)
        errors = []
        for _ in range(count):
            try:
                self.handle_messages(core.Context("ROLLBACK"))
            except DatabaseError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _send_parse(self, sql: str) -> None:
        """Unlike a query, this message runs nothing, and takes only one statement."""
        self.send_PARSE(core.NULL_BYTE, sql)
        core._write(self._sock, core.SYNC_MSG)

    def parse(self, sql: str) -> None:
        self._send_parse(sql)
        self._replies(1)

    def parse_alone(self, sql: str, seconds: float, settings: str) -> None:
        """`parse` in a transaction of its own, in one round trip."""
        self._begin(seconds, settings)
        self._send_parse(sql)
        self.send_QUERY("ROLLBACK")
        self._replies(3)

    @contextlib.contextmanager
    def transaction(self, seconds: float, settings: str = "") -> Iterator[None]:
        """After any error but the server's own, the connection is unfit for use."""
        try:
            self._begin(seconds, settings)
            self._replies(1)
            yield
        except DatabaseError:
            self.execute_simple("ROLLBACK")
            raise
        self.execute_simple("ROLLBACK")

    def json_rows(self, sql: str) -> list[dict[str, Any]]:
        """The rows of one of sayso's own queries."""
        rows = self.execute_simple(f"SELECT pg_catalog.row_to_json(found) FROM ({sql}) AS found").rows
        return [json.loads(text) for (text,) in rows]


def _ssl_context(login: dict[str, Any]) -> ssl.SSLContext | bool | None:
    """As in libpq, `require` checks the server's certificate only if there is a root to check it by."""
    mode, root = login["sslmode"], login["sslrootcert"]
    if mode == "disable":
        return False
    if mode in ("allow", "prefer") and not login["sslcert"] and root != "system":
        return None
    if not root and (usual := Path("~/.postgresql/root.crt").expanduser()).is_file():
        root = str(usual)
    context = ssl.create_default_context(cafile=None if root in ("", "system") else root)
    context.check_hostname = mode == "verify-full" or root == "system"
    if not root and not mode.startswith("verify"):
        context.verify_mode = ssl.CERT_NONE
    if login["sslcert"]:
        context.load_cert_chain(login["sslcert"], login["sslkey"] or None, password="")
    return context
