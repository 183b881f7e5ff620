"""What a user asks a fit to promise."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sayso.decide.prompt import canonical_options
from sayso.errors import SaysoError
from sayso.learn.labels import LabelReader, UnknownLabelError
from sayso.messages import did_you_mean, joined, show, show_all, with_setting
from sayso.schema import Question, Schema, Tags, YesNo
from sayso.schema.questions import tag_name

RISK = 0.1

MAX_ERROR = with_setting("{}", "max_error", "--max-error")
MIN_RECALL = with_setting("{}", "min_recall", "--min-recall")

MinRecall = Mapping[str, float | Mapping[Any, float]]
"""By field: a share for a yes/no field's yes, or a share for each of some options."""


@dataclass(frozen=True)
class Promise:
    """What is asked of one field."""

    max_error: float | None = None
    min_recall: Mapping[int, float] = field(default_factory=dict)  # by position among the canonical options
    risk: float = RISK
    """The chance that each part may fail. Whoever tests again and again, and stops on a pass, must share it out."""

    def __bool__(self) -> bool:
        return self.max_error is not None or bool(self.min_recall)


def field_promises(
    schema: Schema, max_error: float | None, min_recall: MinRecall | None = None
) -> dict[str, Promise]:
    """One for each of `schema.questions`."""
    check_max_error(max_error)
    if not isinstance(min_recall := {} if min_recall is None else min_recall, Mapping):
        raise SaysoError(
            f"min_recall is {show(min_recall)}, which names no field.", "Give one such as {'fraud': 0.9}."
        )
    if unknown := [name for name in min_recall if name not in schema]:
        raise SaysoError(
            joined(MIN_RECALL, f" names {show(unknown[0])}, which is no closed field."),
            f"{did_you_mean(unknown[0], schema)} Choose from {show_all(list(schema))}.".strip(),
        )
    promises = {}
    for name, question in schema.items():
        shares = _recalls(name, question, min_recall.get(name, {}))
        if not isinstance(question, Tags):
            promises[name] = Promise(max_error, shares)
            continue
        for position, option in enumerate(canonical_options(question)):
            own = tag_name(name, option.value)
            found = _recalls(own, schema.questions[own], shares.get(position, {}))
            promises[own] = Promise(max_error, found)
    return promises


def check_max_error(max_error: object) -> None:
    if max_error is not None:
        _check_share(MAX_ERROR, max_error, "0.05 for 5%")


def _check_share(setting: str, share: object, example: str) -> None:
    if not (isinstance(share, float) and 1e-6 <= share <= 1 - 1e-6):
        raise SaysoError(
            joined(setting, f" must be a share between 0 and 1, not {show(share)}."),
            f"Give one such as {example}.",
        )


def _recalls(name: str, question: Question, asked: float | Mapping[Any, float]) -> dict[int, float]:
    reader, options, shares = LabelReader(question), canonical_options(question), dict[int, float]()
    if not isinstance(asked, Mapping):
        if not isinstance(question, YesNo):
            first = question.options[0].shown
            raise SaysoError(
                joined(MIN_RECALL, f" does not say which option of {show(name)} must be found."),
                with_setting("Name it, as in {}.", repr({name: {first: 0.9}}), f"{name}.{first}=0.9"),
            )
        asked = {True: asked}
    for label, share in asked.items():
        _check_share(MIN_RECALL, share, "0.9 for 90%")
        try:
            if (option := reader.read(label)) is None:
                raise UnknownLabelError("is not an option")
            if (position := options.index(option)) in shares:
                raise UnknownLabelError("is there twice")
        except UnknownLabelError as error:
            raise SaysoError(
                joined(MIN_RECALL, f": {show(label)} for {show(name)} {error.fault}."),
                f"It takes {reader.allowed}.",
            ) from None
        shares[position] = share
    return shares
