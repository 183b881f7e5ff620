"""The errors that a user can cause."""


class SaysoError(Exception):
    """Something the caller can fix. The message is one line that names the cause and the fix."""


class SchemaError(SaysoError):
    """A schema, question or constraint is malformed, unsupported or past a limit."""


class ContextError(SaysoError):
    """An input has more tokens than the model can read."""


def missing_extra(extra: str, purpose: str) -> SaysoError:
    """The error for a feature whose optional dependencies are not installed."""
    return SaysoError(
        f"{purpose} needs the '{extra}' extra. In your copy of sayso, run: pip install '.[{extra}]'"
    )
