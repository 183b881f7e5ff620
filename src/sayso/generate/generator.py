"""From a prompt and settings to a generation."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import Any
from weakref import WeakKeyDictionary

from sayso.checkpoint.source import DEFAULT_MODEL
from sayso.errors import SaysoError, SchemaError
from sayso.generate import json_schema
from sayso.generate.backtracking import backtrack
from sayso.generate.beams import search
from sayso.generate.constraint import Constraint, DeadEndError
from sayso.generate.guide import Guide
from sayso.generate.hypothesis import Hypothesis
from sayso.generate.logprobs import Piece, TokenLogprob
from sayso.generate.loop import write
from sayso.generate.prompts import Prompt, check_tokens, prompt_tokens
from sayso.generate.results import Generation, GenerationTiming
from sayso.generate.session import Session
from sayso.generate.settings import GenerateSettings
from sayso.generate.vocabulary import Vocabulary
from sayso.runtime.driver import Job
from sayso.runtime.engine import Engine

_vocabularies: WeakKeyDictionary[Engine, Vocabulary] = WeakKeyDictionary()
_MISSING: Any = object()


class TextGenerator:
    """Generates with one engine. Generators on the same engine share its compiled constraints."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def check(self) -> None:
        """Refuse a model that cannot write."""
        if not (info := self.engine.runtime.info).generates:
            raise SaysoError(
                f"{self.engine.checkpoint.name} is {info.description}, which can decide but not generate.",
                f"Load a language model, such as {DEFAULT_MODEL}.",
            )

    @property
    def vocabulary(self) -> Vocabulary:
        self.check()
        if self.engine not in _vocabularies:
            _vocabularies[self.engine] = Vocabulary(self.engine.tokenizer)
        return _vocabularies[self.engine]

    def constraint(self, settings: GenerateSettings) -> Constraint | None:
        if settings.constraint is not None or not settings.constraints:
            return settings.constraint
        if settings.json_schema is not None:
            return self.vocabulary.grammars.named(settings.json_schema)
        return self.vocabulary.constraint(**{kind: getattr(settings, kind) for kind in settings.constraints})

    def job(
        self,
        prompt: Prompt,
        settings: GenerateSettings,
        emit: Callable[[Piece], None] = lambda piece: None,
        *,
        reusable: int | None = None,
    ) -> Job[Generation]:
        """`emit` gets the text piece by piece; all at the end, if it may change until then.

        For `reusable`, see `Session`.
        """
        began = time.perf_counter()
        self.check()
        info = self.engine.runtime.info
        check_tokens(info, settings.logit_bias or ())
        session = Session(self.engine, prompt_tokens(self.engine, prompt), reusable)
        guide = Guide(self.constraint(settings), self.vocabulary).fork()
        budget = min(settings.max_tokens, info.context - (len(session.prompt) if info.causal else 1))
        start = Hypothesis(guide, settings.stop_strings, budget)
        output = None
        if settings.json_schema is not None:
            output = json_schema.output_schema(json_schema.schema_text(settings.json_schema))
        streams = settings.beams == 1 and not guide.backtracks and not (output and output.rewrites)
        logprobs: list[TokenLogprob] = []

        def written(piece: Piece) -> None:
            logprobs.extend(piece.logprobs)
            if streams:
                emit(piece)

        if guide.backtracks:
            if settings.logprobs is not None:
                raise SaysoError("A constraint that backtracks gives no logprobs.", "Leave them out.")
            hypotheses = yield from _search_or_backtrack(session, start, settings)
        elif settings.beams == 1:
            hypotheses = [(yield from write(session, start, settings, written))]
        else:
            hypotheses = yield from search(session, start, settings)
        if output is not None:
            hypotheses = _validated(hypotheses, output)
        if not streams:
            emit(Piece(hypotheses[0].text, logprobs))
        timing = generation_timing(session, guide, began, len(hypotheses[0].tokens))
        best, *others = (_generation(d, session, settings, timing) for d in hypotheses[: settings.results])
        return replace(best, alternatives=others, logprobs=None if settings.logprobs is None else logprobs)

    def jobs(
        self,
        prompts: Iterable[Prompt],
        settings: GenerateSettings,
        constraints: Iterable[Constraint | None] | None,
    ) -> Iterator[Job[Generation]]:
        if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
            raise SaysoError("generate_many takes a list of prompts. For one, use generate.")
        if constraints is None:
            return (self.job(prompt, settings) for prompt in prompts)
        if settings.constraints:
            raise SaysoError(f"Give constraints or {settings.constraints[0]}, not both.")

        def job(prompt: Prompt, constraint: Constraint | None) -> Job[Generation]:
            if prompt is _MISSING or constraint is _MISSING:
                raise SaysoError("There must be as many constraints as prompts.")
            return (yield from self.job(prompt, replace(settings, constraint=constraint)))

        return (job(*pair) for pair in zip_longest(prompts, constraints, fillvalue=_MISSING))


def _search_or_backtrack(
    session: Session, start: Hypothesis, settings: GenerateSettings
) -> Job[list[Hypothesis]]:
    hypotheses: list[Hypothesis] = []
    if settings.beams > 1:
        with suppress(DeadEndError):
            hypotheses = yield from search(session, start, settings)
    if not hypotheses or hypotheses[0].finish_reason != "stop":
        hypotheses = [(yield from backtrack(session, start, settings))]
    return [replace(hypothesis, text=hypothesis.guide.trim(hypothesis.text)) for hypothesis in hypotheses]


def _validated(hypotheses: list[Hypothesis], output: json_schema.OutputSchema) -> list[Hypothesis]:
    """Those that validate once they are mended, and those that were cut."""
    kept, faults = [], []
    for each in hypotheses:
        try:
            kept.append(
                replace(each, text=output.finish(each.text)) if each.finish_reason == "stop" else each
            )
        except SchemaError as fault:
            faults.append(fault)
    if not kept:
        raise faults[0]
    return kept


def _generation(
    hypothesis: Hypothesis, session: Session, settings: GenerateSettings, timing: GenerationTiming
) -> Generation:
    assert hypothesis.finish_reason is not None
    whole_json = settings.json_schema is not None and hypothesis.finish_reason == "stop"
    return Generation(
        hypothesis.text,
        hypothesis.tokens,
        hypothesis.finish_reason,
        timing,
        session.usage,
        len(session.prompt),
        hypothesis.stop_string,
        json_schema.parse(settings.json_schema, hypothesis.text) if whole_json else None,
        hypothesis.score,
    )


def generation_timing(session: Session, guide: Guide, began: float, tokens: int) -> GenerationTiming:
    """Of a text of so many `tokens`, which has just ended."""
    ended = time.perf_counter()
    first = session.prefilled_at or ended
    return GenerationTiming(
        first_token_ms=1000 * (first - began),
        total_ms=1000 * (ended - began),
        constraint_ms=1000 * guide.stopwatch.seconds,
        prefill_tokens_per_second=_rate(session.prefill_tokens, session.prefill_seconds),
        decode_tokens_per_second=_rate(tokens - 1, ended - first),
    )


def _rate(tokens: int, seconds: float) -> float:
    return tokens / seconds if tokens > 0 and seconds > 0 else 0.0
