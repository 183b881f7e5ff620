"""What generating returns."""

from dataclasses import dataclass, field
from typing import Any

from sayso.generate.hypothesis import FinishReason
from sayso.generate.logprobs import TokenLogprob
from sayso.runtime.driver import Usage


@dataclass(frozen=True)
class GenerationTiming:
    first_token_ms: float
    total_ms: float
    constraint_ms: float
    """The part of the total that went to judging tokens."""
    prefill_tokens_per_second: float
    """Over the prompt's tokens that were not cached."""
    decode_tokens_per_second: float
    """Over the tokens after the first; 0 if there were none."""


@dataclass(frozen=True)
class Generation:
    text: str
    """Exactly as it was written: not stripped, and without a stop string."""
    token_ids: list[int]
    """Every token that was written, including an end token or those of a stop string."""
    finish_reason: FinishReason
    """"stop": an end token, a stop string or the constraint ended it. "length": it was cut."""
    timing: GenerationTiming
    usage: Usage
    prompt_tokens: int
    stop_string: str | None = None
    parsed: Any = None
    """With `json_schema`, and unless it was cut: the data, or an instance of the pydantic model."""
    score: float | None = None
    """With beams: the log-probability, divided by the length to the power of `length_penalty`."""
    alternatives: list["Generation"] = field(default_factory=list)
    """With `results` above 1: the runners-up, best first."""
    logprobs: list[TokenLogprob] | None = None
    """If they were asked for: one for each token of `text`."""
