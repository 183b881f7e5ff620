"""What extracting returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

from sayso.decide.answers import Answer, Timing, answer_named
from sayso.errors import SaysoError
from sayso.messages import show
from sayso.notebook import Grid, Tabular
from sayso.runtime.driver import Usage
from sayso.schema import Value


class Span(NamedTuple):
    """Where a value was found: it was read from `text[start:end]`, counted in characters."""

    start: int
    end: int


@dataclass(frozen=True)
class Extracted:
    """One field's value, and what is known about it."""

    kind: Literal["closed", "labels", "open", "variant", "object"]
    value: Any
    """None if the field is absent, or has failed."""
    variant: Value = None
    """The name of the variant that a union takes."""
    probability: float | None = None
    """That `value` is right, be it an option, a variant, a whole array or the field's absence. None if it failed."""
    probabilities: dict[Value, float] | None = None
    """Of each option, were the field present. Labels are separate questions, so theirs do not sum to 1."""
    presence: float | None = None
    """The probability that the text gives the field. None for one that must be there."""
    spans: tuple[Span, ...] = ()
    """One for each part of the value that was found in the text, in order."""
    calibrated: bool = False
    abstained: bool = False
    """Whether it needs a person: it has failed, or is too unsure for a fit's error promise."""
    overruled: bool = False
    """Whether a rule changed the answer from the likeliest one."""
    failed: bool = False
    """Whether it has no value though it needs one, which leaves the result incomplete."""
    reason: str | None = None
    """Why it is abstained on."""
    parts: Mapping[int | str, Extracted] = field(default_factory=dict)
    """An open array's items by index, and their fields by key. Indexing an answer gives these."""
    unfinished: bool = False
    """Whether it has failed for want of tokens."""

    @property
    def span(self) -> Span | None:
        """Of a single value that was found in the text."""
        return self.spans[0] if self.spans and not isinstance(self.value, list | dict) else None

    def __getitem__(self, key: int | str) -> Extracted:
        return self.parts[key]

    def to_dict(self) -> dict[str, Any]:
        listed = self.probabilities and Answer(next(iter(self.probabilities)), self.probabilities).to_dict()
        parts = {key: part.to_dict() for key, part in self.parts.items()}
        return vars(self) | {
            "probabilities": listed and listed["probabilities"],
            "span": self.span and list(self.span),
            "spans": [list(span) for span in self.spans],
            "parts": (list(parts.values()) if isinstance(self.value, list) else parts) or None,
        }


@dataclass(frozen=True)
class Extraction(Tabular):
    """What one schema found in one state. Index it by a field's name, such as "order.total"."""

    values: Any
    """JSON data. It validates against the schema if it is `complete`. A field that failed is None."""
    answers: dict[str, Extracted]
    """It leaves out the fields of an absent object, and of a variant that was not chosen."""
    timing: Timing
    usage: Usage
    _instance: Any = field(default=None, repr=False)
    fallback: str | None = None
    """What could not be split into fields, and why."""
    notes: list[str] = field(default_factory=list)
    tokens_cut: int = 0
    unfamiliar: bool = False
    """Whether the state is unlike the examples of a fit that answered some of its fields."""
    windows: int = 1

    @property
    def failures(self) -> dict[str, str]:
        """The fields that have failed, each with the reason."""
        return {name: answer.reason or "" for name, answer in self.answers.items() if answer.failed}

    @property
    def complete(self) -> bool:
        return not self.failures

    @property
    def instance(self) -> Any:
        """`values` as an instance, if the schema was a pydantic class. It raises unless the result is complete."""
        if not self.complete:
            causes = " ".join(f"Field {show(name)}: {reason}" for name, reason in self.failures.items())
            raise SaysoError(f"The result is incomplete. {causes}", "The other fields are in `values`.")
        return self._instance

    @property
    def overruled(self) -> list[str]:
        """The fields whose answers a rule changed."""
        return [name for name, answer in self.answers.items() if answer.overruled]

    def __getitem__(self, name: str) -> Extracted:
        return answer_named(self.answers, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.answers)

    def _grid(self) -> Grid:
        parts = "value", "probability", "abstained", "reason"
        rows = [[name, *(getattr(answer, part) for part in parts)] for name, answer in self.answers.items()]
        return Grid(("field", *parts), rows, self.notes)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data."""
        return {
            "values": self.values,
            "complete": self.complete,
            "answers": {name: answer.to_dict() for name, answer in self.answers.items()},
            "overruled": self.overruled,
            "fallback": self.fallback,
            "notes": self.notes,
            "unfamiliar": self.unfamiliar,
            "timing": asdict(self.timing),
            "usage": asdict(self.usage) | {"tokens_cut": self.tokens_cut, "windows": self.windows},
        }
