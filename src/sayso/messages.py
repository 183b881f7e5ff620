"""The parts that errors and notes are made of."""

import reprlib
from collections.abc import Iterable, Sequence
from typing import Literal, Self

Audience = Literal["python", "command", "server"]


class Wording(str):
    """A sentence that names a keyword to a Python caller, a flag to a command's user, and neither on a server.

    As a string it is the Python caller's. An f-string keeps only that one, so combine them with `joined`.
    """

    command: str
    server: str

    def __new__(cls, python: str, command: str = "", server: str = "") -> Self:
        wording = super().__new__(cls, python)
        wording.command, wording.server = command, server
        return wording


def with_setting(template: str, keyword: str, flag: str, otherwise: str = "") -> Wording:
    """`template` with the keyword or the flag for its last `{}`. A server's client reads `otherwise`."""
    before, _, after = template.rpartition("{}")
    return Wording(before + keyword + after, before + flag + after, otherwise)


def worded_for(text: str, audience: Audience) -> str:
    if isinstance(text, Wording) and audience != "python":
        return text.command if audience == "command" else text.server
    return str(text)


def joined(*parts: str) -> Wording:
    """The parts end to end, for each audience."""
    audiences: tuple[Audience, ...] = "python", "command", "server"
    return Wording(*("".join(worded_for(part, audience) for part in parts) for audience in audiences))


def show(value: object) -> str:
    """A user's value, short and on one line whatever it holds."""
    short = reprlib.Repr()
    short.maxstring, short.maxother, short.maxlevel = 100, 60, 2
    try:
        return " ".join(short.repr(value).splitlines())
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "a huge number"


def show_all(values: Sequence[object], most: int = 12) -> str:
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(show, values[:most])) + rest


def quantity(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def describe_error(error: BaseException) -> str:
    """A library's error, short and on one line."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split())[:200].rstrip(".")


def did_you_mean(word: object, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest known word; or nothing."""
    from difflib import get_close_matches

    near = get_close_matches(word[:200].lower(), list(known), n=1) if isinstance(word, str) else []
    return f" Did you mean {show(near[0])}?" if near else ""
