"""The parts that schema errors are made of."""

import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sayso.errors import SchemaError


class FieldError(SchemaError):
    """A fault in one field. It keeps the field's name, so that a file's reader can add the line."""

    def __init__(self, field: object, fault: str) -> None:
        super().__init__(field, fault)
        self.field, self.fault = field, fault

    def __str__(self) -> str:
        return f"Field {show(self.field)}: {self.fault}"


class LineError(SchemaError):
    """A fault at one line of a document."""

    def __init__(self, line: int, fault: str) -> None:
        super().__init__(line, fault)
        self.line, self.fault = line, fault

    def __str__(self) -> str:
        return f"line {self.line}: {self.fault}"


@contextmanager
def in_field(name: object) -> Iterator[None]:
    """Name the field in any schema error raised within."""
    try:
        yield
    except SchemaError as error:
        raise FieldError(name, str(error)) from None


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
