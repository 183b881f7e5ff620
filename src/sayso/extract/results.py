"""What extracting returns."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

from sayso.decide.answers import Answer, Timing
from sayso.runtime.driver import Usage
from sayso.schema import Value


class Span(NamedTuple):
    """Where a verbatim text lies: it is `text[start:end]`, counted in characters."""

    start: int
    end: int


@dataclass(frozen=True)
class Extracted:
    """One field's value, and what is known about it."""

    kind: Literal["closed", "labels", "open", "variant", "object"]
    value: Any
    """None if the field is absent."""
    variant: Value = None
    """The name of the variant that a union takes."""
    probability: float | None = None
    """Of a closed field's option, or of a variant."""
    probabilities: dict[Value, float] | None = None
    """Of each option, were the field present. Labels are separate questions, so theirs do not sum to 1."""
    presence: float | None = None
    """The probability that the text gives the field. None for one that must be there."""
    spans: tuple[Span, ...] = ()
    """One for each verbatim text in the value, in order."""
    calibrated: bool = False
    abstained: bool = False
    overruled: bool = False
    """Whether a rule changed the answer from the likeliest one."""

    @property
    def span(self) -> Span | None:
        """Of a value that is one verbatim text."""
        return self.spans[0] if self.spans and isinstance(self.value, str) else None

    def to_dict(self) -> dict[str, Any]:
        listed = self.probabilities and Answer(next(iter(self.probabilities)), self.probabilities).to_dict()
        spans = [list(span) for span in self.spans]
        return vars(self) | {"probabilities": listed and listed["probabilities"], "spans": spans}


@dataclass(frozen=True)
class Extraction:
    """What one schema found in one state. Index it by a field's name, such as "order.total"."""

    values: Any
    """JSON data that validates against the schema."""
    answers: dict[str, Extracted]
    """It leaves out the fields of an absent object, and of a variant that was not chosen."""
    timing: Timing
    usage: Usage
    instance: Any = None
    """`values` as an instance, if the schema was a pydantic class."""
    fallback: str | None = None
    """What could not be split into fields, and why."""
    notes: list[str] = field(default_factory=list)
    tokens_cut: int = 0

    @property
    def overruled(self) -> list[str]:
        """The fields whose answers a rule changed."""
        return [name for name, answer in self.answers.items() if answer.overruled]

    def __getitem__(self, name: str) -> Extracted:
        return self.answers[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.answers)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data."""
        return {
            "values": self.values,
            "answers": {name: answer.to_dict() for name, answer in self.answers.items()},
            "overruled": self.overruled,
            "fallback": self.fallback,
            "notes": self.notes,
            "timing": asdict(self.timing),
            "usage": asdict(self.usage) | {"tokens_cut": self.tokens_cut},
        }
