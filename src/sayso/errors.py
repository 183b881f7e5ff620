"""The errors that a user can cause."""

import copy
from typing import Any, Self

from sayso.messages import Audience, joined, worded_for


class SaysoError(Exception):
    """Something the caller can fix. Its message is one line: the `cause`, then the `fix`."""

    def __init__(self, cause: str, fix: str = "") -> None:
        """Either may be a `messages.Wording`, where it names a keyword that a command spells as a flag."""
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    def __str__(self) -> str:
        return self.message("python")

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles whole, whatever arguments a subclass takes."""
        return Exception.__new__, (type(self), *self.args), vars(self)

    def message(self, audience: Audience) -> str:
        return f"{worded_for(self.cause, audience)} {worded_for(self.fix, audience)}".strip()

    def within(self, place: str) -> Self:
        """The same error, with where it happened in front."""
        located = copy.copy(self)
        located.cause = joined(place, ": ", self.cause)
        return located


class SchemaError(SaysoError):
    """A schema, question or constraint is malformed, unsupported or past a limit."""


class ContextError(SaysoError):
    """An input has more tokens than the model can read."""


def missing_extra(extra: str, purpose: str) -> SaysoError:
    """The error for a feature whose optional dependencies are not installed."""
    return SaysoError(
        f"{purpose} needs the '{extra}' extra.",
        f'If sayso came from a git URL, run: pip install "sayso[{extra}] @ git+URL". '
        f'If from a clone or a wheel: pip install "path/to/sayso[{extra}]"',
    )
