"""Turns a user's bytes into text."""

from sayso.errors import SaysoError
from sayso.messages import describe_error, with_setting

ENCODING_FIX = with_setting("Save it as UTF-8, or pass {}.", "encoding=", "--encoding", "Save it as UTF-8.")


def candidate_encodings(data: bytes) -> list[str]:
    """What the library may choose from, likeliest first.

    The library ranks by how natural a text looks, so it takes even valid UTF-8, such as "the £c", for
    UTF-16 or Windows-1252. The first is therefore offered only where zeros fill every other byte, and the
    second only where nearly nothing is valid UTF-8.
    """
    skew = data[0::2].count(0) - data[1::2].count(0)
    utf8 = data.decode(errors="ignore")
    valid, invalid = len(utf8) - len(utf8.encode("ascii", "ignore")), len(data) - len(utf8.encode())
    return (
        ["utf_16_be" if skew > 0 else "utf_16_le", "utf_16", "utf_32"]
        if abs(skew) > max(1, len(data) // 16)
        else ["utf_8", "utf_16", "utf_32", *(["cp1252"] if valid * 50 < invalid else [])]
    )


def detect_encoding(data: bytes, name: str) -> str:
    """A Unicode form or Windows-1252. Any other encoding has to be named by the user."""
    from charset_normalizer import from_bytes

    # With its default, longer chunks, the library refuses a column of prices in euros.
    match = from_bytes(data, steps=8, chunk_size=64, cp_isolation=candidate_encodings(data)).best()
    if match is None:
        raise SaysoError(f"{name} is not text in an encoding that can be recognised.", ENCODING_FIX)
    return match.encoding


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """The text, without its byte-order mark. `name` is the file's, for errors."""
    encoding = encoding or detect_encoding(data, name)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except (LookupError, ValueError) as error:
        raise SaysoError(
            f"Cannot read {name} as {encoding}: {describe_error(error)}.", ENCODING_FIX
        ) from None
