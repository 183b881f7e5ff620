"""A fit, and which of its fields a question is."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sayso.arrays import Flags, Ints, Scores
from sayso.backends.loader import NATIVE_PRECISIONS, has_openvino
from sayso.checkpoint.adapter import Adapter
from sayso.checkpoint.bundle import Bundle
from sayso.checkpoint.interface import Checkpoint
from sayso.decide.adapter.loading import check_adapter
from sayso.decide.adapter.prompt import CuePrompt
from sayso.decide.digests import text_digest
from sayso.decide.familiarity import Familiarity
from sayso.decide.guard import Guard
from sayso.decide.head import Head
from sayso.decide.prompt import Prompt
from sayso.errors import SaysoError, SchemaError
from sayso.messages import show
from sayso.runtime.engine import Engine
from sayso.schema import Question, Schema, Value


@dataclass(frozen=True)
class Base:
    """The model that a fit was made on, and what ran it."""

    name: str
    revision: str | None
    fingerprint: str
    precision: str
    runtime: str | None = None  # unknown in fit format 1
    digest: str | None = None  # of the whole weights, where the fingerprint has samples of them

    @classmethod
    def of(cls, engine: Engine) -> "Base":
        checkpoint, info = engine.checkpoint, engine.runtime.info
        weights = checkpoint.name, checkpoint.revision, checkpoint.fingerprint
        return cls(*weights, info.precision, info.name, digest=checkpoint.digest)

    def matches(self, checkpoint: Checkpoint) -> bool:
        if self.fingerprint != checkpoint.fingerprint:
            return False
        return self.digest is None or checkpoint.digest in (None, self.digest)

    def drift_warning(self, name: str, engine: Engine) -> str | None:
        """What to tell the user of the fit called `name`, if it runs at another precision or on another runtime.

        A bundle's runtime does not count: it is never the fit's, and exporting compared the two.
        """
        info = engine.runtime.info
        fitted, running = f"at {self.precision}", f"at {info.precision}"
        if self.runtime not in (None, info.name) and not isinstance(engine.checkpoint, Bundle):
            fitted, running = f"{fitted} on {self.runtime}", f"{running} on {info.name}"
        if fitted == running:
            return None
        return f"{name} was fitted {fitted} and runs {running}, so its probabilities may drift."

    def usual_precision(self, runtime: object, device: str | None) -> str:
        """What "auto" means for a fitted model: the precision of its fit, if that can run here."""
        on_cpu = device in (None, "cpu")
        eight_bits = on_cpu and runtime != "torch"
        if self.precision in NATIVE_PRECISIONS:
            return self.precision if eight_bits and isinstance(runtime, str) else "auto"
        runs = {"fp32": True, "bf16": on_cpu, "int8": eight_bits and has_openvino()}
        if not has_openvino() and find_spec("torch") is None:  # only the native runtime is here
            return "auto"
        has_choice = isinstance(runtime, str) and runtime != "native"
        return self.precision if has_choice and runs.get(self.precision) else "auto"


@dataclass(frozen=True, eq=False)
class FittedField:
    head: Head
    layers: tuple[int, ...]  # whose hidden states the head reads
    threshold: float | None  # the least probability that is answered; None without an error promise
    guard: Guard = field(default_factory=Guard)

    @property
    def promised(self) -> bool:
        return self.threshold is not None or bool(self.guard.flagged)

    @property
    def reads_scores(self) -> bool:
        return self.head.scale != 0 or self.guard.reads_scores

    def answers(self, scores: Scores, logits: Scores) -> tuple[Ints, Flags]:
        """Each row's option, and whether it is abstained on, from the model's own scores and the head's logits."""
        chosen, confidence, contested = self.guard.choose(scores, logits)
        return chosen, contested if self.threshold is None else confidence < self.threshold


@dataclass(frozen=True)
class OpenFit:
    """For a field that is extracted: Platt scaling of its probability, and the least raw one that is answered."""

    digest: str  # of its schema and its words
    slope: float | None  # None leaves the probability as it is
    bias: float
    threshold: float | None

    def calibrate(self, probability: float) -> float:
        if self.slope is None:
            return probability
        return 0.5 + 0.5 * math.tanh((self.slope * platt_logit(probability) + self.bias) / 2)


def platt_logit(probability: float) -> float:
    """Smoothed, so that a probability of 0 or 1 cannot rule the line. Stored fits rely on this arithmetic."""
    return math.log((probability + 1e-4) / (1 - probability + 1e-4))


NEVER = 2.0
"""The threshold of a field that abstains on everything."""


@dataclass(frozen=True, eq=False)
class Fit:
    """Everything that turns a base model into a fitted one."""

    base: Base
    schema: Schema
    prompt: Prompt  # with a branch for each of `schema.questions`
    isolate: bool
    values: Mapping[str, tuple[Value, ...]]  # per field, in the order of its branch's options
    fields: Mapping[str, FittedField]  # those that had labels
    summary: Mapping[str, Any]  # plain JSON, for people; it changes no answer
    lenient: bool = False  # on a marker encoder, where a changed question is simply a new one
    inputs: tuple[Path, ...] = ()  # what it was made or read from; its folder is no more open than these
    columns: tuple[str, ...] = ()  # where its examples' tables had their text
    seen: frozenset[bytes] | None = None  # its examples' `text_digest`s; unknown in format 1
    familiarity: Familiarity | None = None
    open: Mapping[str, OpenFit] = field(default_factory=dict)  # by field
    form: Mapping[str, Any] | None = None  # the JSON Schema of those fields

    def has_seen(self, text: str) -> bool:
        return text_digest(text) in (self.seen or ())

    @property
    def adapter(self) -> Adapter | None:
        """Its own copy of the one that it was made with, so that it outlives a change of adapter."""
        return self.prompt.adapter if isinstance(self.prompt, CuePrompt) else None

    def check(self, engine: Engine) -> None:
        """Raise unless the engine has the fit's weights, and can apply its adapter."""
        if not self.base.matches(running := engine.checkpoint):
            raise SaysoError(
                f"This fit was made on {self.base.name}, and {running.name} has other weights.",
                "Use the model that it was made on, or fit again.",
            )
        if self.adapter is not None:
            check_adapter(engine, self.adapter)

    @cached_property
    def _by_question(self) -> dict[Hashable, list[str]]:
        names: dict[Hashable, list[str]] = {}
        for name, question in self.schema.questions.items():
            names.setdefault(question_key(name, question), []).append(name)
        return names

    def match(self, name: str, question: Question) -> str | None:
        """The field of the fit's schema that asks the same, whatever its name."""
        same = self._by_question.get(question_key(name, question), [])
        # The fit may have read an enum's values, where the question now has its names.
        if not same and question.unnamed:
            same = self._by_question.get(question_key(name, question.unnamed), [])
        fitted = [other for other in same if other in self.fields]
        if name in same:
            return name
        if self.lenient:
            return same[0] if len(same) == 1 else None
        if len(fitted) > 1:
            raise SchemaError(
                f"Field {show(name)}: the fitted fields {show(fitted[0])} and {show(fitted[1])} both ask "
                "this question.",
                "Give it the name of the one you mean.",
            )
        if not fitted and name in self.fields:
            raise SchemaError(
                f"Field {show(name)} is not the question that was fitted: "
                f"{_difference(self.schema.questions[name], question)}.",
                "Ask it as it was fitted (leave out the schema), fit again, or rename the field to get raw "
                "probabilities.",
            )
        return next(iter(fitted or same), None)


def question_key(name: str, question: Question) -> Hashable:
    """Equal for questions that ask the same. Where there is no wording, the field's name is all there is."""
    options = question.options if question.ordered else frozenset(question.options)
    return type(question).__name__, question.instructions.strip() or (name,), options


def _difference(fitted: Question, asked: Question) -> str:
    if type(fitted) is not type(asked):
        return f"that was a {type(fitted).__name__}"
    if fitted.instructions.strip() != asked.instructions.strip():
        return f"its wording was {show(fitted.instructions)}"
    was, now = ([o.shown for o in q.options] for q in (fitted, asked))
    for these, others, change in ((now, was, "new"), (was, now, "missing")):
        known = set(map(repr, others))
        if changed := [option for option in these if repr(option) not in known]:
            return f"the option {show(changed[0])} is {change}"
    same_order = fitted.ordered == asked.ordered and (was == now or not fitted.ordered)
    return "its options' descriptions differ" if same_order else "the order of its scale differs"
