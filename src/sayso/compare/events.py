"""What a race reports as it goes. Each event is plain data: `dataclasses.asdict` makes it JSON."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Way = Literal["free", "constrained", "decide"]


@dataclass(frozen=True)
class Started:
    way: Way
    type: str = field(default="started", init=False)


@dataclass(frozen=True)
class Text:
    """The next piece of a way's JSON."""

    way: Way
    text: str
    type: str = field(default="text", init=False)


@dataclass(frozen=True)
class Finished:
    way: Way
    text: str
    milliseconds: float
    forward_passes: int
    tokens_run: int
    tokens_written: int
    cut: bool
    """Whether it ran out of tokens."""
    parsed: bool
    """Whether the text, less a code fence around it, is JSON."""
    matches_schema: bool
    problem: str | None
    """Why it does not parse or match."""
    values: dict[str, Any]
    """The fields to which it gave an allowed answer, in the form of `Decision.values`."""
    type: str = field(default="finished", init=False)


@dataclass(frozen=True)
class Comparison:
    """The last event."""

    ways: dict[str, Finished]
    disagreements: dict[str, dict[str, Any]]
    """Each field on which the ways differ, with the value from every way that gave an allowed one."""
    type: str = field(default="comparison", init=False)


Event: TypeAlias = Started | Text | Finished | Comparison
