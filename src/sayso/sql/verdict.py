"""What the checker says about a text."""

from dataclasses import dataclass
from typing import Literal

Mode = Literal["lex", "parse", "guards", "types"]


@dataclass(frozen=True)
class Verdict:
    """`partial` can still become a query, `complete` is one, and `rejected` cannot become one.

    The other fields are set on a rejection only. Positions count characters from the start of the text.
    """

    status: Literal["partial", "complete", "rejected"]
    reason: str = ""
    position: int | None = None  # of the offending token, which may lie far before the end
    tables: tuple[str, ...] = ()  # for a column that is out of scope: the tables that have it
    from_position: int | None = None  # with `tables`: the FROM that lacks them, if there is one


@dataclass(frozen=True)
class Diagnostic:
    """A rejection on its way to becoming a verdict."""

    reason: str
    position: int
    syntax: bool = False
    column: str | None = None  # the folded name, if it is a column that was not found
    unfinished: bool = False  # `column` is only the start of a name
    from_position: int | None = None
    allowed: frozenset[str] = frozenset()  # if the last token is at fault: the names that could stand there


class DiagnosticError(Exception):
    """Carries the first diagnostic out of a walk over a query."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        self.diagnostic = diagnostic


def excerpt(text: str, limit: int = 60) -> str:
    """`text` as it can stand in a one-line message."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return f"{shown}..." if len(text) > limit else shown


def excerpts(names: list[str], most: int) -> str:
    shown = ", ".join(map(excerpt, names[:most]))
    return f"{shown}, ..." if len(names) > most else shown
