"""Users' regexes: how large one may be, what of it a mask can follow, and matching without stalling."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache

from sayso.errors import SchemaError
from sayso.messages import describe_error, show

MAX_PATTERN = 50_000  # characters, in a JSON Schema
MAX_RUN = 2_000  # repeats in a row: llguidance's time grows with the square of a run such as a?a?a?
MAX_REPEATS = 10_000  # in all the alternatives
MAX_GROWTH = 100_000  # characters that counts such as {1000} add, once they are written out
_SECONDS = 0.25

# Each closing bracket is optional, so that no search fails late and starts again.
_TOKEN = re.compile(
    r"\\[pPxuU]\{[^}]*+\}?|\\.|\[\^?\]?(?:\\.|\[:\w++:\]|[^\]\\])*+\]?|\{[\d\s,]++\}?|\(\?(?:<?[=!]|[\w-]*+:)|.",
    re.DOTALL,
)
_LOOK_AROUND = ("(?=", "(?!", "(?<=", "(?<!")


def regex_size(pattern: str) -> int:
    """Its length with every count written out. Refuses one that is past a limit."""
    return written_size(_TOKEN.findall(pattern), f"the regex {show(pattern)}", len(pattern))


def written_size(tokens: Iterable[str | int], what: str, length: int) -> int:
    """A token is an operator, a character, or the size of a part. `length` is that of the source."""
    groups, last, repeats, run = [0], 0, 0, 0
    runs = [(0, 0)]  # for each open group: the run before it, and the longest through its alternatives so far
    for token in tokens:
        if isinstance(token, str) and token[0] == "(":
            groups.append(last := 0)
            runs.append((run, run))
        elif token == "|":
            before, longest = runs.pop()
            runs.append((before, max(longest, run)))
            run, last = before, 0
        elif token == ")" and len(groups) > 1:
            last, run = groups.pop(), max(run, runs.pop()[1])
            groups[-1] += last
        elif isinstance(token, str) and token[0] in "?*+{&":
            least = re.match(r"\{[\s0]*+([0-9]{1,12})", token)
            times, repeats, run = int(least[1]) if least else 1, repeats + 1, run + 1
            groups[-1], last = groups[-1] + last * (times - 1), last * times
        else:
            last = token if isinstance(token, int) else 1
            groups[-1] += last
        if groups[-1] > length + MAX_GROWTH:
            cause = f"{what} grows by more than {MAX_GROWTH:,} characters when its counts are written out."
            raise SchemaError(cause, "Use smaller counts, or + for any number.")
        if run > MAX_RUN or repeats > MAX_REPEATS:
            cause = f"{what} has more than {MAX_RUN:,} repeats in a row, or {MAX_REPEATS:,} in all."
            raise SchemaError(cause, "Simplify it.")
    return sum(groups)


def check_pattern(pattern: str) -> None:
    if len(pattern) > MAX_PATTERN:
        raise SchemaError(f"a 'pattern' is longer than {MAX_PATTERN:,} characters.", "Shorten it.")
    regex_size(pattern)


def looks_around(pattern: str) -> bool:
    return any(token in _LOOK_AROUND for token in _TOKEN.findall(pattern))


def loosened(pattern: str, *, whole: bool) -> str:
    """`pattern` without its look-arounds and word boundaries, which no mask can follow.

    What is written under it must still be matched with `pattern`. Unless it is for the `whole` text, a boundary
    at either end becomes the rule that no letter stands there.
    """
    tokens, kept, depth = _TOKEN.findall(pattern), [], 0
    for index, token in enumerate(tokens):
        if depth or token in _LOOK_AROUND:
            depth += token.startswith("(") - (token == ")")
        elif re.fullmatch(r"\\[1-9k]", token):
            raise SchemaError(f"the regex {show(pattern)} refers back to a group.", "Write the group out.")
        elif token not in (r"\b", r"\B"):
            kept.append("$" if token == r"\Z" else token)
        elif token == r"\b" and not whole and index in (0, len(tokens) - 1):
            kept.append(r"(?:\W.*)?$" if index else r"^(?:.*\W)?")
    return "".join(kept)


@lru_cache(maxsize=128)
def compiled_pattern(pattern: str) -> Callable[[str], bool]:
    """Whether a text holds a match. Python's `re` can take for ever on a pattern such as (a+)+$.

    The `regex` package has a time limit. Where that runs out, Rust's engine takes over, which never backtracks, but
    cannot look around, and holds the GIL for most of a second to compile a pattern such as \\w{255}.
    """
    import regex  # type: ignore[import-untyped]

    check_pattern(pattern)
    try:
        compiled = regex.compile(pattern, cache_pattern=False)
    except Exception as error:  # its parser also lets out KeyError, ValueError and RecursionError
        return _linear(pattern, f"is not a regex ({describe_error(error)})")
    stalled = False

    def matches(text: str) -> bool:
        nonlocal stalled
        if not stalled:
            with suppress(TimeoutError, MemoryError):
                return compiled.search(text, timeout=_SECONDS, concurrent=True) is not None
        linear, stalled = _linear(pattern, f"takes over {_SECONDS} s to match"), True
        return linear(text)

    return matches


@lru_cache(maxsize=8)
def _linear(pattern: str, otherwise: str) -> Callable[[str], bool]:
    import pydantic_core

    try:
        return pydantic_core.SchemaValidator(
            pydantic_core.core_schema.str_schema(pattern=pattern)
        ).isinstance_python
    except (pydantic_core.SchemaError, UnicodeError):
        raise SchemaError(f"the 'pattern' {show(pattern)} {otherwise}.", "Rewrite it.") from None
