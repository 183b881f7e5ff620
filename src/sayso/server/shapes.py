"""The response bodies that library results fill, for the OpenAPI document. A test holds real responses to them."""

from dataclasses import dataclass
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from sayso.compare import Comparison
from sayso.decide.answers import Timing
from sayso.runtime.driver import Usage
from sayso.schema import Value
from sayso.sql.asking import QueryAnswer
from sayso.sql.constraint import Rejection
from sayso.sql.verdict import Verdict


class ErrorDetail(TypedDict):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorResponse(TypedDict):
    error: ErrorDetail


class SystemOneFault(TypedDict):
    loc: list[str | int]
    msg: str
    type: str


class SystemOneRefusal(TypedDict):
    error_type: str
    message: str


class SystemOneError(TypedDict):
    detail: list[SystemOneFault] | SystemOneRefusal


class _Answer(TypedDict):
    calibrated: bool
    abstained: bool


class _HostedAnswer(_Answer):
    choice: NotRequired[str | bool]
    value: NotRequired[bool]
    score: NotRequired[float]
    confidence: NotRequired[float]


class SystemOneAnswer(_HostedAnswer):
    type: Literal["noul", "choice", "score"]
    noul: NotRequired[float]
    legend: NotRequired[dict[str, Any]]
    probabilities: NotRequired[dict[str, float]]


class HostedUsage(TypedDict):
    input_tokens: int
    output_tokens: int
    tokens_cut: NotRequired[int]


class SystemOneResponse(TypedDict):
    model: str
    answers: dict[str, SystemOneAnswer]
    usage: HostedUsage


class OptionProbability(TypedDict):
    value: str | bool | int
    label: NotRequired[str]
    probability: float


class DecisionsAnswer(_HostedAnswer):
    type: Literal["predicate", "choice", "score"]
    name: str | None
    probability: NotRequired[float]
    probabilities: NotRequired[list[OptionProbability]]


class InputDetails(TypedDict):
    cached_tokens: int
    cache_write_tokens: int


class OutputDetails(TypedDict):
    reasoning_tokens: int


class TokenUsage(HostedUsage):
    input_tokens_details: InputDetails
    output_tokens_details: OutputDetails
    total_tokens: int


class DecisionsResponse(TypedDict):
    model: str
    answers: list[DecisionsAnswer]
    usage: TokenUsage


@dataclass(frozen=True)
class StateUsage(Usage):
    """The work behind one result, the tokens that `truncate` cut, and the windows of a long state."""

    tokens_cut: int = 0
    windows: int = 1


class _FieldAnswer(_Answer):
    levels: NotRequired[list[str]]
    order: NotRequired[list[str]]


class DecidedAnswer(_FieldAnswer):
    value: Value | list[Value]
    probability: float
    probabilities: dict[str, float]
    log_likelihood: float | None
    unsure: NotRequired[list[Value]]


class DecideResponse(TypedDict):
    model: str
    values: dict[str, Value | list[Value]]
    answers: dict[str, DecidedAnswer]
    unfamiliar: bool
    timing: Timing
    usage: StateUsage
    notices: NotRequired[list[str]]


class ExtractedAnswer(_FieldAnswer):
    kind: str
    value: Any
    variant: Value
    probability: float | None
    probabilities: dict[str, float] | None
    presence: float | None
    span: tuple[int, int] | None
    spans: list[tuple[int, int]]
    overruled: bool
    failed: bool
    unfinished: bool
    reason: str | None
    parts: "list[ExtractedAnswer] | dict[str, ExtractedAnswer] | None"


class ExtractResponse(TypedDict):
    model: str
    values: Any
    complete: bool
    answers: dict[str, ExtractedAnswer]
    overruled: list[str]
    fallback: str | None
    notes: list[str]
    unfamiliar: bool
    timing: Timing
    usage: StateUsage


@dataclass(frozen=True, kw_only=True)
class ComparisonEvent(Comparison):
    """The last event."""

    notices: list[str]


@dataclass(frozen=True, kw_only=True)
class AskResponse(QueryAnswer):
    """A written query with its result."""

    model: str
    database: str
    rows: list[Any]


@dataclass(frozen=True, kw_only=True)
class AnswerEvent(AskResponse):
    type: Literal["answer"]


@dataclass(frozen=True, kw_only=True)
class RejectedEvent(Rejection):
    type: Literal["rejected"]


class CheckResponse(TypedDict):
    verdicts: list[Verdict]


class OpenAIModel(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class SystemOneModel(TypedDict):
    name: str
    description: str
    release_date: str


class ModelList(TypedDict):
    object: Literal["list"]
    models: list[SystemOneModel]
    data: list[OpenAIModel]


class Health(TypedDict):
    status: Literal["ok"]
    version: str
