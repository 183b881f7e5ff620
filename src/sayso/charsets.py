"""Turns a user's bytes into text."""

import io
import re
from functools import partial
from itertools import islice
from typing import IO

from sayso.errors import SaysoError
from sayso.messages import describe_error, with_setting

ENCODING_FIX = with_setting("Save it as UTF-8, or pass {}.", "encoding=", "--encoding", "Save it as UTF-8.")

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
# These are offered so that other languages are not taken for Windows-1252. A short text does not tell them
# from each other, so the user has to name one. Windows-1251 is left out: chardet prefers it for Italian.
_OTHERS = ["cp1250", "cp1254", "cp932", "gb18030", "big5hkscs"]


def detect_encoding(stream: IO[bytes], most_lines: int | None = None) -> str:
    """A Unicode form or Windows-1252. Anything else is called UTF-8, so that decoding it fails."""
    import chardet

    # chardet judges by its first 16 KB, so it gets only the lines that are more than plain ASCII.
    lines = islice(iter(partial(stream.readline, 1024), b""), most_lines)
    sample = b"".join(islice((line for line in lines if not line.isascii() or b"\0" in line), 200))
    found = chardet.detect(sample, include_encodings=[*_UNICODE, "cp1252", *_OTHERS], compat_names=False)
    encoding = found["encoding"] or "utf-8"
    if encoding in _UNICODE:
        return encoding
    western = sample.decode(encoding, "replace") == sample.decode("cp1252", "replace")
    return "cp1252" if western and not _would_garble(sample) else "utf-8"


def _would_garble(data: bytes) -> bool:
    """What chardet calls Windows-1252 may be damaged Unicode, or whole words in another alphabet."""
    high = len(data) - len(data.decode("ascii", "ignore"))
    stray = len(data) - len(data.decode(errors="ignore").encode())
    in_words = sum(map(len, re.findall(rb"[\xa1-\xff]{3,}", data)))
    return b"\0" in data[:64] or 25 * (high - stray) >= stray or 3 * in_words > high


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """The text, without its byte-order mark. `name` is the file's, for errors."""
    encoding = encoding or detect_encoding(io.BytesIO(data))
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except (LookupError, ValueError) as error:
        raise SaysoError(
            f"Cannot read {name} as {encoding}: {describe_error(error)}.", ENCODING_FIX
        ) from None
    if "\0" in text:
        raise SaysoError(f"{name} is not text in an encoding that can be recognised.", ENCODING_FIX)
    return text
