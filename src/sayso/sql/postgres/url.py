"""A PostgreSQL URL, read as libpq reads it, with its environment variables and password file.

No message here shows any part of a URL, since a password with a stray `@` or `/` can end up in any of them.
"""

import contextlib
import getpass
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from sayso.errors import SaysoError

_VARIABLES = {
    "host": "PGHOST",
    "port": "PGPORT",
    "user": "PGUSER",
    "password": "PGPASSWORD",
    "dbname": "PGDATABASE",
    "options": "PGOPTIONS",
    "application_name": "PGAPPNAME",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "channel_binding": "PGCHANNELBINDING",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
    "sslcert": "PGSSLCERT",
    "sslkey": "PGSSLKEY",
}
_CHOICES = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "channel_binding": ("disable", "prefer", "require"),
}
_QUERY = re.compile(rf"\?(?=(?:{'|'.join(_VARIABLES)})=|[^@]*$)")  # any other ? is part of a password
# An @ in a parameter must not name the host that gets the password.
_AFTER_HOST = re.compile(r"[@/].*\?\w+=")
_PLACE = re.compile(r"(?:\[(?P<ipv6>[^]]+)\]|(?P<host>[^:/,]*))(?::(?P<port>\d*))?(?:/(?P<dbname>[^/]*))?")
_FIELD = re.compile(r"((?:[^:\\]|\\.)*):")
_FORM = "Write it as postgresql://user:password@host:5432/database, with %40 for an @ in the password."


@dataclass(frozen=True)
class Login:
    host: str  # or the folder of a socket
    port: int
    user: str
    dbname: str
    password: str | None = field(repr=False)
    options: str = field(default="", repr=False)
    application_name: str = "sayso"
    connect_timeout: str = "10"
    channel_binding: str = "prefer"
    sslmode: str = "prefer"
    sslrootcert: str = ""
    sslcert: str = ""
    sslkey: str = ""


def read_url(address: str) -> Login:
    """`address` is what follows the `://`."""
    found = {key: os.environ.get(variable, "") for key, variable in _VARIABLES.items()}
    found = {key: value for key, value in (found | _given(address)).items() if value}
    for key, choices in _CHOICES.items():
        if found.get(key, "prefer") not in choices:
            raise SaysoError(f"The database's {key} is unknown.", f"Use one of: {', '.join(choices)}.")
    port, timeout = found.pop("port", "5432"), found.get("connect_timeout", "10")
    if not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65535 or not re.fullmatch("[0-9]{1,9}", timeout):
        raise SaysoError("The database's port or connect_timeout is not valid.", _FORM)
    for key in ("sslrootcert", "sslcert", "sslkey"):
        if found.get(key, "system") != "system":
            found[key] = str(Path(found[key]).expanduser().absolute())
    sockets = (each for each in ("/var/run/postgresql", "/tmp") if Path(each, f".s.PGSQL.{port}").exists())
    host, user = (
        found.pop("host", None) or next(sockets, "localhost"),
        found.pop("user", None) or getpass.getuser(),
    )
    dbname = found.pop("dbname", user)
    password = found.pop("password", None) or _stored_password(
        "localhost" if host[0] == "/" else host, port, dbname, user
    )
    return Login(host, int(port), user, dbname, password, **found)


def _given(address: str) -> dict[str, str]:
    address, query = [*_QUERY.split(address, maxsplit=1), ""][:2]
    login, _, rest = address.rpartition("@")
    if _AFTER_HOST.search(login) or not (place := _PLACE.fullmatch(rest)):
        raise SaysoError("The database's URL cannot be read, or names several hosts.", _FORM)
    user, _, password = login.partition(":")
    given = {"host": place["ipv6"] or place["host"], "port": place["port"], "dbname": place["dbname"]}
    given |= {"user": user, "password": password}
    for key, _, value in (pair.partition("=") for pair in query.split("&") if pair):
        if key not in _VARIABLES:
            raise SaysoError(
                "The database's URL has an unknown parameter.", f"Use only {', '.join(_VARIABLES)}."
            )
        given[key] = value
    decoded = {key: unquote(value) for key, value in given.items() if value}
    if not all(value.isprintable() for value in decoded.values()):
        raise SaysoError("The database's URL has a control character.", _FORM)
    return decoded


def _stored_password(*wanted: str) -> str | None:
    default = Path(os.environ["APPDATA"], "postgresql/pgpass.conf") if os.name == "nt" else Path("~/.pgpass")
    with contextlib.suppress(OSError, RuntimeError, UnicodeError):
        file = Path(os.environ.get("PGPASSFILE") or default).expanduser()
        is_private = os.name == "nt" or not file.stat().st_mode & 0o077  # libpq ignores any other
        for line in file.read_text(encoding="utf-8-sig").splitlines() if is_private else ():
            fields = [re.sub(r"\\(.)", r"\1", each) for each in _FIELD.findall(f"{line}:")]
            if len(fields) > 4 and all(
                own in ("*", value) for own, value in zip(fields, wanted, strict=False)
            ):
                return fields[4]
    return None
