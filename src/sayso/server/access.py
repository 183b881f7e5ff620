"""Access control: the Host header, the Origin header and the API key."""

import ipaddress
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from sayso.server.errors import RequestError

_PUBLIC = re.compile(r"/|/health|/docs|/openapi\.json|/page/[\w-]+\.(?:js|css|svg)")
_AUTHORITY = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::[0-9]{1,5})?")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def host_name(authority: str) -> str:
    """The host in `host:port`, or nothing if it is malformed."""
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match["address"] or match["name"]) if match else ""


@dataclass(frozen=True)
class AccessPolicy:
    api_key: str | None = field(default=None, repr=False)
    loopback: bool = True
    hosts: frozenset[str] = frozenset()
    """Other names that the server goes by, such as a proxy's."""

    def check(self, path: str, headers: Mapping[str, str]) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # DNS rebinding: any site can point its own name at 127.0.0.1, and then shares this server's origin.
        checks_host = self.loopback or bool(self.hosts)
        if checks_host and not (is_loopback(host_name(host)) or host_name(host) in self.hosts):
            cause = "The Host header does not name this server."
            raise RequestError(
                cause, "Use localhost, or add the name to its allowed hosts.", 403, "host_not_allowed"
            )
        if origin is not None and (checks_host or self.api_key is None):
            site = origin.lower().partition("://")[2]
            if not site or (site != host and host_name(site) not in self.hosts):
                cause = "Pages of other sites may not use this server."
                raise RequestError(cause, "Call it from a program instead.", 403, "origin_not_allowed")
        if self.api_key is not None and not _PUBLIC.fullmatch(path):
            scheme, _, key = headers.get("authorization", "").partition(" ")
            right = secrets.compare_digest(key.strip().encode("latin-1"), self.api_key.encode())
            if scheme.lower() != "bearer" or not right:
                cause, fix = "The API key is missing or wrong.", "Send it as 'Authorization: Bearer KEY'."
                raise RequestError(cause, fix, 401, "invalid_api_key", headers={"www-authenticate": "Bearer"})
