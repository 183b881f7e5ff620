"""Schema errors that know their field or line."""

from collections.abc import Iterator
from contextlib import contextmanager

from sayso.errors import SchemaError
from sayso.messages import joined, show


class FieldError(SchemaError):
    """A fault in one field. It keeps the field's name, so that a file's reader can add the line."""

    def __init__(self, field: object, fault: str, fix: str = "") -> None:
        super().__init__(joined(f"Field {show(field)}: ", fault), fix)
        self.field, self.fault = field, fault


class LineError(SchemaError):
    """A fault at one line of a document."""

    def __init__(self, line: int, fault: str, fix: str = "") -> None:
        super().__init__(joined(f"line {line}: ", fault), fix)
        self.line, self.fault = line, fault


@contextmanager
def in_field(name: object) -> Iterator[None]:
    """Name the field in any schema error raised within."""
    try:
        yield
    except SchemaError as error:
        raise FieldError(name, error.cause, error.fix) from None


@contextmanager
def at_pointer(where: str) -> Iterator[None]:
    """Name the place in a JSON Schema, as a JSON Pointer, in any schema error raised within."""
    try:
        yield
    except SchemaError as error:
        raise SchemaError(joined(f"At {where}, ", error.cause), error.fix) from None
