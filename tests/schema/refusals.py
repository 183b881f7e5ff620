"""Shared by the schema tests."""

from typing import Any

import pytest

from sayso.errors import SchemaError
from sayso.schema import Question, read_schema


def refusal(source: Any, **options: Any) -> str:
    """The message with which `source` is refused, which must be one short, printable line."""
    with pytest.raises(SchemaError) as caught:
        read_schema(source, **options)
    message = str(caught.value)
    assert message.isprintable()
    assert len(message) < 700
    return message


def values(question: Question) -> str:
    """The options' values as text, because `[1] == [True]`."""
    return repr([option.value for option in question.options])
