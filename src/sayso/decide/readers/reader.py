"""What deciding and fitting ask of a model, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from sayso.arrays import Floats, Scores
from sayso.checkpoint.markers import question_type
from sayso.decide.prompt import Branch, Prompt, write_prompt
from sayso.runtime.driver import Job, Usage
from sayso.runtime.engine import Engine
from sayso.runtime.prefix_cache import Tokens
from sayso.runtime.protocol import Prefix
from sayso.schema import Question, Schema

Planned = TypeVar("Planned")

Held = Mapping[Tokens, Prefix]
"""The bare model's KV cache of a prompt as far as its cues, by its tokens."""


@dataclass(frozen=True, eq=False)
class FieldGroup:
    """Fields that are read in one prompt, and what is wanted of them."""

    prompt: Prompt
    asked: frozenset[str]  # of the prompt's branches; a fit's prompt may have more
    isolate: bool = False
    layers: tuple[int, ...] = ()  # whose hidden states a head needs
    scored: bool = True  # without scores, a language model's pass can stop at the deepest of the layers
    likelihood: bool = False

    @property
    def branches(self) -> tuple[Branch, ...]:
        return tuple(branch for branch in self.prompt.branches if branch.name in self.asked)


def mean_pool(hidden: Floats) -> Floats:
    """[layers, tokens, width] -> [layers, width]. An empty state's is 0."""
    mean: Floats = hidden.sum(axis=1) / np.float32(max(hidden.shape[1], 1))
    return mean


def _no_layers() -> Floats:
    return np.zeros((0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class Reading:
    """What the model made of a state for one field. Its options are in the order of its branch."""

    scores: Scores  # [options]: log-probabilities among the options
    cue: Floats = field(default_factory=_no_layers)  # [layers, width]: the hidden state at its cue
    mean: Floats = field(default_factory=_no_layers)  # [layers, width]: the mean over the state's tokens
    log_likelihoods: Scores | None = None  # [options], among all text

    def features(self, layers: Iterable[int]) -> Floats:
        """[2 * layers, width]: what a head reads at these positions among the group's layers."""
        blocks = [block[layer] for layer in layers for block in (self.cue, self.mean)]
        return np.stack(blocks) if blocks else _no_layers()


@dataclass(frozen=True)
class Readings:
    groups: list[dict[str, Reading]]  # for each group, by field
    usage: Usage
    prefix_seconds: float
    forward_seconds: float
    tokens_cut: int


@dataclass(frozen=True)
class Traits:
    """How one kind of model differs from a language model, as far as deciding and fitting care."""

    identity: str = ""  # what its answers depend on, beside the weights
    temperatures: Mapping[str, float] | None = None  # by type of question, if training has calibrated it
    reads_questions: bool = True  # if not, it can answer only fitted fields
    stops_early: bool = True  # whether hidden states come cheaper than scores
    takes_fit: bool = True
    windowed: bool = True  # whether a long text is read in windows even where it fits the context
    isolates: bool = True  # by default. An encoder is trained on a schema's questions together

    def layout(self, isolate: bool | None) -> bool:
        """Whether questions are isolated, where None leaves it to the model."""
        return self.isolates if isolate is None else bool(isolate)

    def temperature(self, question: Question) -> float:
        return (self.temperatures or {}).get(question_type(question), 1.0)


class Reader(ABC, Generic[Planned]):
    """Turns groups of fields into requests, and the results into a reading for each field."""

    traits = Traits()

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @property
    def bare(self) -> "Reader[Any]":
        """The reader that asks for the model's own answers, with no adapter. This one can read its prompts."""
        return self

    @property
    def before_adapters(self) -> "Reader[Any]":
        """The reader that finishes a run which was begun before there were adapters, in the words of that time."""
        return self

    def write_prompt(self, schema: Schema, isolate: bool) -> Prompt:
        """The words for a schema that no fit has stored."""
        return write_prompt(self.engine.chat, self.engine.tokenizer, schema, isolate=isolate)

    @abstractmethod
    def plan(self, group: FieldGroup) -> Planned:
        """All the work on a group that does not depend on the state. The caller caches it."""

    @abstractmethod
    def prompt_tokens(self, plan: Planned) -> list[Any]:
        """What the model reads beside a state, as plain data. Resume files hold its digest."""

    @abstractmethod
    def state_tokens(self, plans: Sequence[Planned], text: str, truncate: bool) -> tuple[list[int], int]:
        """The state's tokens, and how many were cut. Raises `ContextError` if it does not fit."""

    @abstractmethod
    def read(self, plans: Sequence[Planned], text: str, truncate: bool = False) -> Job[Readings]: ...

    def read_held(self, plans: Sequence[Planned], text: str, truncate: bool, held: Held) -> Job[Readings]:
        """`read`, which may skip the tokens that the caller has run already."""
        return self.read(plans, text, truncate)
