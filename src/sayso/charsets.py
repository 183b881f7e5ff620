"""Turns a user's bytes into text."""

from sayso.errors import SaysoError
from sayso.messages import with_setting

# Offered every encoding that it knows, the library takes short Windows-1252 files for others.
_DETECTED = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def detect_encoding(data: bytes, name: str) -> str:
    """A Unicode form or Windows-1252. Any other encoding has to be named by the user."""
    import charset_normalizer

    match = charset_normalizer.from_bytes(data, cp_isolation=_DETECTED).best()
    if match is None:
        fix = with_setting("Save it as UTF-8, or pass {}.", "encoding=", "--encoding", "Save it as UTF-8.")
        raise SaysoError(f"{name} is not text in an encoding that can be recognised.", fix)
    return match.encoding


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """The text, without its byte-order mark. `name` is the file's, for errors."""
    try:
        return data.decode(encoding or detect_encoding(data, name)).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise SaysoError(f"Cannot read {name} as {encoding}: {error}.", "Name its real encoding.") from None
