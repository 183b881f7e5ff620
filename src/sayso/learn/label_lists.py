"""Reads a label that names several options, as people type it and as labelling tools export it."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from sayso.schema import Option

_SEPARATOR = re.compile(r"([,;#|/+\n\t\uff0c\uff1b\u3001])")
_QUOTED = re.compile(r""" '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" """, re.VERBOSE)
_MAX_LITERAL = 100_000  # characters; Python's parser takes far more memory than its input


def parsed(text: str) -> Any:
    """The value that a cell spells in JSON, or as pandas saves a list or a dict; else the text itself."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_constant=str)
    text = text.strip()
    if not text.startswith(("[", "{", "(")) or len(text) > _MAX_LITERAL:
        return text
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a backslash that begins no escape
        if text.startswith("[") and not _QUOTED.sub("", text).strip("[] \n"):  # NumPy prints no commas
            return [ast.literal_eval(item) for item in _QUOTED.findall(text)]
        return ast.literal_eval(text)
    return text


def split_options(text: str, options: Sequence[Option], find: Callable[[str], Option | None]) -> list[str]:
    """Splits at as few separators as leave only options, so `C#` and `food, hot` stay whole."""
    if (text := text.strip())[:1] + text[-1:] in ("[]", "{}") and not find(_SEPARATOR.split(text)[0]):
        text = text[1:-1]
    parts = _SEPARATOR.split(text)  # pieces at the even places, and the separators between them
    longest = max(len(_SEPARATOR.split(str(option.shown))) for option in options)
    best: dict[int, list[str]] = {0: []}  # by the place of the next piece
    for start in range(0, len(parts), 2):
        for stop in range(start + 1, min(start + longest, len(parts)) + 1, 2) if start in best else ():
            item = "".join(parts[start:stop]).strip()
            shorter = stop + 1 not in best or len(best[start]) + 1 < len(best[stop + 1])
            if shorter and (not item or find(item)):
                best[stop + 1] = [*best[start], item]
    # Where there is no such split, the piece at which it failed is the one to report.
    return best.get(len(parts) + 1) or [*best[max(best)], *parts[max(best) :: 2]]
