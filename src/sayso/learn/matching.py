"""Scoring a field by whether its value is exactly its label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sayso.extract.validation import is_valid
from sayso.learn.form_examples import FormExample
from sayso.learn.metrics import wilson

_MISMATCHES = 10


@dataclass(frozen=True)
class Mismatch:
    where: str
    state: str
    gold: Any
    value: Any


@dataclass(frozen=True)
class MatchEvaluation:
    """For a field that is open, an array or optional. Case and spacing count; 2 and 2.0 are equal."""

    rows: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    """Wilson's 95% interval."""
    absent: int
    """The rows whose label says that the field is absent."""
    invented: int
    """Those of them that were given a value."""
    missed: int
    """The other rows that were given none."""
    mistakes: Sequence[Mismatch]
    """The first ten."""


def match_field(name: str, answers: Sequence[tuple[FormExample, Any]]) -> MatchEvaluation:
    pairs = [Mismatch(example.where, example.text, example.gold[name], value) for example, value in answers]
    wrong = [pair for pair in pairs if not is_valid(pair.value, {"const": pair.gold})]
    right = len(pairs) - len(wrong)
    return MatchEvaluation(
        rows=len(pairs),
        accuracy=right / len(pairs),
        accuracy_interval=wilson(right, len(pairs)),
        absent=sum(pair.gold is None for pair in pairs),
        invented=sum(pair.gold is None for pair in wrong),
        missed=sum(pair.value is None for pair in wrong),
        mistakes=wrong[:_MISMATCHES],
    )
