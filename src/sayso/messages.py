"""The parts that errors and notes are made of."""

import reprlib
from collections.abc import Iterable


def show(value: object) -> str:
    """A user's value, short and on one line whatever it holds."""
    short = reprlib.Repr()
    short.maxstring, short.maxother, short.maxlevel = 100, 60, 2
    try:
        return " ".join(short.repr(value).splitlines())
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "a huge number"


def did_you_mean(word: object, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest known word; or nothing."""
    from difflib import get_close_matches

    near = get_close_matches(word[:200].lower(), list(known), n=1) if isinstance(word, str) else []
    return f" Did you mean {show(near[0])}?" if near else ""
