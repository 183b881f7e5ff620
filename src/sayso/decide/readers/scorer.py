"""Reads a state with an exported scorer: a causal model with no cache, that scores a batch of options in a call."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from sayso.backends.bundle import Candidate, ScorerRequest
from sayso.checkpoint.bundle import Bundle
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide.adapter.plan import trunk_tokens
from sayso.decide.adapter.prompt import CuePrompt, write_cue_prompt
from sayso.decide.plan import branch_paths, make_plan
from sayso.decide.prompt import Branch, Prompt
from sayso.decide.readers.reader import FieldGroup, Reader, Reading, Readings, Traits
from sayso.decide.states import state_tokens
from sayso.errors import ContextError, SaysoError
from sayso.messages import show
from sayso.runtime.driver import Job, Usage
from sayso.runtime.engine import Engine
from sayso.runtime.prefix_cache import Tokens, shared_length
from sayso.runtime.tree import Tree
from sayso.schema import Schema


@dataclass(frozen=True)
class ScorerUsage(Usage):
    branches: int = 0
    """The options that were scored."""
    model_calls: int = 0


@dataclass(frozen=True, eq=False)
class _Call:
    tail: Tokens  # the context's end, after the state
    candidates: Sequence[Candidate]
    fields: Sequence[int]  # per candidate


@dataclass(frozen=True, eq=False)
class _Calls:
    prefix: Tokens
    calls: Sequence[_Call]
    names: Sequence[str]  # of the fields
    separator: str | None  # a `CuePrompt`'s


class ScorerReader(Reader[_Calls]):
    """Its scores are those of its source with `scoring="likelihood"`, whichever scoring is asked for."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._manifest = cast(Bundle, engine.checkpoint).manifest
        # Format 1's buckets were chosen for the JSON prompts, so it keeps those, and their default layout.
        self._cues = self._manifest.bundle_format > 1
        self.traits = Traits(identity="+likelihood", takes_fit=False, isolates=self._cues)

    def write_prompt(self, schema: Schema, isolate: bool) -> Prompt:
        if isolate and self._cues:
            return write_cue_prompt(self.engine, None, schema, isolate)
        return super().write_prompt(schema, isolate)

    def prompt_tokens(self, plan: _Calls) -> list[Any]:
        return [plan.prefix, *([c.tail, *(o.given + o.tokens for o in c.candidates)] for c in plan.calls)]

    def read(self, plans: Sequence[_Calls], text: str, truncate: bool = False) -> Job[Readings]:
        (plan,) = plans  # only a fit makes a second group
        tokens, cut = self.state_tokens(plans, text, truncate)
        requests = [
            ScorerRequest(Tree.chain([*plan.prefix, *tokens, *call.tail]), candidates=call.candidates)
            for call in plan.calls
        ]
        reply = yield requests
        scores = np.concatenate([result.logits[:, 0] for result in reply.results]).astype(np.float64)
        if not np.isfinite(scores).all():
            raise SaysoError("The model's output is not finite.", "Export it again in fp32.")
        fields = np.concatenate([call.fields for call in plan.calls])
        by_field = {name: scores[fields == field] for field, name in enumerate(plan.names)}
        readings = {name: Reading(own, log_likelihoods=own) for name, own in by_field.items()}
        run = sum(len(r.tree) + sum(len(c.given + c.tokens) for c in r.candidates) for r in requests)
        usage = ScorerUsage(run, 0, len(requests), branches=len(scores), model_calls=len(requests))
        return Readings([readings], usage, 0.0, reply.seconds, cut)

    def state_tokens(self, plans: Sequence[_Calls], text: str, truncate: bool) -> tuple[list[int], int]:
        prompt = max(len(plan.prefix) + len(call.tail) for plan in plans for call in plan.calls)
        m, largest = self._manifest, self.engine.runtime.info.context
        tokenizer, separator = self.engine.tokenizer, plans[0].separator

        def within(context: int, text: str, truncate: bool) -> tuple[list[int], int]:
            if separator is None:
                return state_tokens(tokenizer, text, context, prompt, truncate)
            return trunk_tokens(tokenizer, text, separator, context, prompt, truncate)

        if truncate and prompt + len(tokenizer.encode_rest(separator or "")) < largest:
            return within(largest, text, truncate=True)
        # Measured against the largest bucket that there could be, since no export helps an input past that.
        tokens, _ = within(m.longest, "a" if truncate else text, truncate=False)
        if (length := prompt + len(tokens)) > largest:
            raise m.overflow(self.engine.checkpoint.name, length)
        return tokens, 0

    def plan(self, group: FieldGroup) -> _Calls:
        """Fields whose cues fit in a candidate share their calls. Any other has its cue in the context."""
        m, tokenizer = self._manifest, self.engine.tokenizer
        prompt, separator = group.prompt, None
        if isinstance(cued := prompt, CuePrompt):
            prompt, separator = cued.with_answers(tokenizer, likelihood=True), cued.separator
        plan = make_plan(tokenizer, prompt, likelihood=True)  # refuses what the source would
        stems, options = zip(*(_options(tokenizer, branch) for branch in prompt.branches), strict=True)
        shared = min(shared_length(stems[0], stem) for stem in stems)
        by_tail: dict[Tokens, list[tuple[Candidate, int]]] = {}
        for field, (branch, stem, own) in enumerate(zip(prompt.branches, stems, options, strict=True)):
            longest = max(len(option.tokens) for option in own)
            if longest > m.option_tokens:
                command = m.command(self.engine.checkpoint.name, option_tokens=longest)
                raise ContextError(
                    f"Field {show(branch.name)}: an option takes {longest:,} tokens, and the bundle scores up to "
                    f"{m.option_tokens:,}.",
                    f"Shorten it, or run: {command}" if longest <= m.longest_option else "Shorten it.",
                )
            split = shared if len(stem) - shared + longest <= m.option_tokens else len(stem)
            candidates = [(Candidate(stem[split:], option.tokens, option.endings), field) for option in own]
            by_tail.setdefault(stem[:split], []).extend(candidates)
        return _Calls(
            plan.prefix, list(_batches(by_tail, m.batch)), [b.name for b in prompt.branches], separator
        )


def _batches(by_tail: dict[Tokens, list[tuple[Candidate, int]]], batch: int) -> Iterator[_Call]:
    for tail, candidates in by_tail.items():
        for start in range(0, len(candidates), batch):
            yield _Call(tail, *zip(*candidates[start : start + batch], strict=True))


def _options(tokenizer: Tokenizer, branch: Branch) -> tuple[Tokens, list[Candidate]]:
    stem, found = branch_paths(tokenizer, branch)
    paths = list(map(tuple, found))
    onward: dict[Tokens, list[int]] = {path: [] for path in paths}  # a token that leads on ends nothing
    for path in paths:
        for length, token in enumerate(path):
            onward.get(path[:length], []).append(token)
    return tuple(stem), [
        Candidate((), path, np.setdiff1d(tokenizer.beginning_with(ends), onward[path]).astype(np.int64))
        for path, ends in zip(paths, branch.delimiters, strict=True)
    ]
