"""The keywords of `Model.generate`, checked once."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np

from sayso.errors import SaysoError
from sayso.generate.constraint import Constraint
from sayso.messages import show
from sayso.schema import Value

MAX_BEAMS = 64
MAX_LOGPROBS = 20


class SamplingKeywords(TypedDict, total=False):
    """What `generate` and `chat` both take. See docs/generating.md."""

    json_schema: Any
    """A dict, JSON text, a `Path`, or a type that pydantic knows."""
    regex: str | re.Pattern[str] | None
    grammar: str | None
    max_tokens: int
    """512 by default."""
    temperature: float
    """0, the default, is greedy."""
    top_k: int | None
    """It, `top_p` and `min_p` apply in that order, after the constraint and the temperature."""
    top_p: float
    min_p: float
    repetition_penalty: float
    """Over the prompt and the output, as in transformers."""
    frequency_penalty: float
    """It and `presence_penalty` are OpenAI's: from -2 to 2, over the output."""
    presence_penalty: float
    logit_bias: Mapping[int, float] | None
    """Adds -100 to 100 to a token id's logit."""
    logprobs: int | None
    """How many rivals, from 0 to 20, come with each token's log-probability."""
    seed: int | None
    stop: str | Sequence[str] | None
    """`generate` refuses it beside a constraint, whose text it could cut short."""


class GenerateKeywords(SamplingKeywords, total=False):
    choices: Sequence[Value] | None
    constraint: Constraint | None
    """One from `Vocabulary.constraint`, a `QueryConstraint`, or your own."""
    beams: int
    """Up to 64, and not with a temperature."""
    length_penalty: float
    """A beam's score is its log-probability over its length to this power."""
    results: int
    """How many beams to return. The runners-up are in `alternatives`."""


def given_keywords(settings: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for a dataclass of settings. None stands for a keyword's default."""
    known = [field.name for field in fields(settings)]
    if unknown := keywords.keys() - known:
        raise SaysoError(f"There is no setting {min(unknown)!r}.", f"Choose from {', '.join(known)}.")
    return {name: value for name, value in keywords.items() if value is not None}


@dataclass(frozen=True)
class GenerateSettings:
    json_schema: Any = None
    regex: str | re.Pattern[str] | None = None
    grammar: str | None = None
    choices: Sequence[Value] | None = None
    constraint: Constraint | None = None
    max_tokens: int = 512
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = None
    stop: str | Sequence[str] = ()
    beams: int = 1
    length_penalty: float = 1.0
    results: int = 1
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: Mapping[int, float] | None = None
    logprobs: int | None = None

    @classmethod
    def of(cls, keywords: GenerateKeywords) -> GenerateSettings:
        return cls(**given_keywords(cls, keywords))

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)

    def random(self) -> np.random.Generator:
        return np.random.default_rng(None if self.seed is None else int(self.seed) % 2**64)

    @property
    def constraints(self) -> list[str]:
        """The names of those that were given."""
        kinds = ("json_schema", "regex", "grammar", "choices", "constraint")
        return [kind for kind in kinds if getattr(self, kind) is not None]

    def __post_init__(self) -> None:
        self._check("max_tokens", Integral, 1, math.inf, "a whole number, 1 or more")
        self._check("temperature", Real, 0, 1e6, "a number, 0 or more")
        self._check("top_k", Integral, 0, math.inf, "a whole number, 1 or more")
        self._check("top_p", Real, 0, 1, "from 0 to 1")
        self._check("min_p", Real, 0, 1, "from 0 to 1")
        self._check("repetition_penalty", Real, 1e-6, 1e6, "a number above 0")
        self._check("frequency_penalty", Real, -2, 2, "a number from -2 to 2")
        self._check("presence_penalty", Real, -2, 2, "a number from -2 to 2")
        self._check("logprobs", Integral, 0, MAX_LOGPROBS, f"a whole number from 0 to {MAX_LOGPROBS}")
        self._check("seed", Integral, -math.inf, math.inf, "a whole number")
        self._check("beams", Integral, 1, MAX_BEAMS, f"a whole number from 1 to {MAX_BEAMS}")
        self._check("length_penalty", Real, -10, 10, "a number from -10 to 10")
        self._check("results", Integral, 1, self.beams, f"a whole number from 1 to beams ({self.beams})")
        if not isinstance(self.stop, Sequence) or not all(
            isinstance(s, str) and s for s in self.stop_strings
        ):
            raise SaysoError("stop must be a string or a list of strings, none of them empty.")
        if len(self.constraints) > 1:
            raise SaysoError(f"Give one constraint, not {' and '.join(self.constraints)}.")
        if self.constraints and self.stop:
            raise SaysoError(
                f"A stop string could cut the text short of its {self.constraints[0]}.", "Leave one out."
            )
        if self.constraint is not None and not isinstance(self.constraint, Constraint):
            raise SaysoError("A constraint needs the methods allowed, advance, fork and can_end.")
        if self.beams > 1 and self.temperature:
            raise SaysoError("Beam search does not sample.", "Use beams=1, or temperature=0.")
        if self.beams > 1 and self.logprobs is not None:
            raise SaysoError("Beam search gives no logprobs.", "Use beams=1, or read each beam's score.")
        if self.logit_bias is not None and not (
            isinstance(self.logit_bias, Mapping)
            and all(_within(token, Integral, 0, math.inf) for token in self.logit_bias)
            and all(_within(bias, Real, -100, 100) for bias in self.logit_bias.values())
        ):
            raise SaysoError("logit_bias must map token ids to numbers from -100 to 100.")

    def _check(self, name: str, kind: Any, low: float, high: float, expected: str) -> None:
        value = getattr(self, name)
        if value is not None and not _within(value, kind, low, high):
            raise SaysoError(f"{name} must be {expected}, not {show(value)}.")


def _within(value: Any, kind: Any, low: float, high: float) -> bool:
    return not isinstance(value, bool) and isinstance(value, kind) and low <= value <= high
