"""A place in a text where a value is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sayso.extract.results import Span


@dataclass(frozen=True)
class Mention:
    span: Span
    values: Mapping[Any, float]  # what it may mean, each with a probability; none if it lacks a part
    spellings: Sequence[str]  # how a model may write it, as the text does first
    lacks: str = ""  # the part, such as "year"
