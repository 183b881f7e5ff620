"""What deciding returns."""

import json
import math
from collections.abc import Collection, Generator, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from sayso.messages import show, show_all
from sayso.notebook import Convertible, Grid, Tabular
from sayso.runtime.driver import Usage
from sayso.schema import Schema, Tags, Value
from sayso.schema.questions import tag_name

T = TypeVar("T")


def answer_named(answers: Mapping[str, T], name: str) -> T:
    if name not in answers:
        raise KeyError(f"There is no field {show(name)}. The fields are {show_all(list(answers))}.")
    return answers[name]


@dataclass(frozen=True)
class Answer:
    """One field's answer, and the probability of each option."""

    value: Value
    """The likeliest option, unless a fit puts a rare one first, or one whose recall it promises."""
    probabilities: dict[Value, float]
    """Every option, in the schema's order. They sum to 1."""
    calibrated: bool = False
    """Whether the probabilities come from a fit on labelled examples."""
    abstained: bool = False
    """Whether the answer is too unsure to keep a fit's promise. It still has its value and probabilities."""
    log_likelihoods: dict[Value, float] | None = None
    """Each option's log-probability over the whole vocabulary. Only `scoring="likelihood"` computes it."""

    @property
    def probability(self) -> float:
        return self.probabilities[self.value]

    @property
    def log_likelihood(self) -> float | None:
        return None if self.log_likelihoods is None else self.log_likelihoods[self.value]

    def to_dict(self) -> dict[str, Any]:
        return {
            "value": self.value,
            "probability": self.probability,
            "probabilities": dict(
                zip(option_texts(self.probabilities), self.probabilities.values(), strict=True)
            ),
            "calibrated": self.calibrated,
            "abstained": self.abstained,
            "log_likelihood": self.log_likelihood,
        }


@dataclass(frozen=True)
class TagsAnswer(Answer):
    """Its `probabilities` are of each option applying, so they need not sum to 1. It abstains if any option does."""

    value: list[Value]  # type: ignore[assignment]
    """The options that apply, in the schema's order."""
    parts: dict[Value, Answer] = field(default_factory=dict)
    """Each option's own yes or no. Indexing the answer gives these."""

    @classmethod
    def of(cls, parts: dict[Value, Answer]) -> "TagsAnswer":
        return cls(
            [option for option, part in parts.items() if part.value],
            {option: part.probabilities[True] for option, part in parts.items()},
            calibrated=all(part.calibrated for part in parts.values()),
            abstained=any(part.abstained for part in parts.values()),
            parts=parts,
        )

    @property
    def probability(self) -> float:
        """That the whole list is right, were the options independent."""
        return math.prod(part.probability for part in self.parts.values())

    @property
    def log_likelihood(self) -> None:
        """Its `parts` have their own."""

    @property
    def unsure(self) -> list[Value]:
        """The options that are abstained on."""
        return [option for option, part in self.parts.items() if part.abstained]

    def __getitem__(self, option: Value) -> Answer:
        return self.parts[option]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"unsure": self.unsure}


def field_answers(schema: Schema, answers: Mapping[str, Answer]) -> dict[str, Answer]:
    """From an answer for each of `schema.questions`, one for each field."""
    return {
        name: TagsAnswer.of({option: answers[own] for option, own in question.names(name).items()})
        if isinstance(question, Tags)
        else answers[name]
        for name, question in schema.items()
    }


@dataclass(frozen=True)
class Timing:
    """Milliseconds by stage. A pass that was shared with other states counts in full."""

    prepare_ms: float
    """Building the prompt and tokenising."""
    prefix_ms: float
    """Running the schema's prompt; 0 once it is cached."""
    forward_ms: float
    """Running the state and its fields."""
    total_ms: float


@dataclass(frozen=True)
class Decision(Tabular):
    """The answers to one schema about one state. Index it by a field's name."""

    answers: dict[str, Answer]
    timing: Timing
    usage: Usage
    tokens_cut: int = 0
    """How many tokens `truncate=True` cut from the end of the state."""
    unfamiliar: bool = False
    """Whether the state is unlike the examples of the fit that answered. A field with a promise then abstains."""
    windows: int = 1
    """How many windows a long state was read in."""

    @property
    def values(self) -> dict[str, Any]:
        return {name: answer.value for name, answer in self.answers.items()}

    @property
    def by_question(self) -> dict[str, Answer]:
        """An answer for each of `schema.questions`, where an option of a `Tags` goes by topics["price"]."""
        found: dict[str, Answer] = {}
        for name, answer in self.answers.items():
            if isinstance(answer, TagsAnswer):
                found |= {tag_name(name, option): part for option, part in answer.parts.items()}
            else:
                found[name] = answer
        return found

    def __getitem__(self, name: str) -> Answer:
        return answer_named(self.answers, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.answers)

    def __len__(self) -> int:
        return len(self.answers)

    def _grid(self) -> Grid:
        parts = "value", "probability", "calibrated", "abstained"
        rows = [[name, *(getattr(answer, part) for part in parts)] for name, answer in self.answers.items()]
        notes = ["The state is unlike the fit's examples."] if self.unfamiliar else []
        return Grid(("field", *parts), rows, notes)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data."""
        return {
            "values": self.values,
            "answers": {name: answer.to_dict() for name, answer in self.answers.items()},
            "unfamiliar": self.unfamiliar,
            "timing": asdict(self.timing),
            "usage": asdict(self.usage) | {"tokens_cut": self.tokens_cut, "windows": self.windows},
        }


class Decisions(Convertible, Iterator[Decision]):
    """A lazy iterator. Converting it runs the states that are left, and gives a row for each."""

    def __init__(
        self, decisions: Generator[Decision, None, None], fields: Collection[str], fitted: bool
    ) -> None:
        self._decisions, self._fields, self._fitted = decisions, fields, fitted

    def __next__(self) -> Decision:
        return next(self._decisions)

    def close(self) -> None:
        self._decisions.close()

    def _grid(self) -> Grid:
        parts = {"value": "", "probability": "_probability"} | (
            {"abstained": "_abstained"} if self._fitted else {}
        )
        columns = [name + suffix for name in self._fields for suffix in parts.values()]
        rows = [[getattr(found[name], part) for name in self._fields for part in parts] for found in self]
        return Grid(columns, rows)


def option_texts(values: Collection[Value]) -> list[str]:
    """A distinct text for each value. Strings are quoted only where two values would merge, as true and "true"."""
    plain = [value if isinstance(value, str) else json.dumps(value) for value in values]
    return plain if len(set(plain)) == len(plain) else [json.dumps(v, ensure_ascii=False) for v in values]
