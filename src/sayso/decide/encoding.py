"""The jobs that run one state through an encoder: a marker encoder, or a sentence encoder."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np

from sayso.arrays import Floats, Scores
from sayso.checkpoint.markers import read_markers
from sayso.decide.marker_layout import MarkerLayout
from sayso.decide.prompt import Branch
from sayso.decide.reading import Reading, Readings
from sayso.decide.states import state_tokens
from sayso.errors import ContextError
from sayso.messages import show
from sayso.runtime.driver import Job, Reply, Usage
from sayso.runtime.engine import Engine
from sayso.runtime.logits import check_finite
from sayso.runtime.protocol import Request
from sayso.runtime.tree import Tree

SHARPNESS = 20.0  # from a cosine to a logit, as sentence encoders are trained. Stored fits rely on it.
_KEPT_OPTIONS = 20_000


@dataclass(frozen=True, eq=False)
class Group:
    """Questions that are read together. All of them are, however few are `asked`, so that no score moves."""

    branches: tuple[Branch, ...]
    asked: tuple[int, ...]
    isolate: bool = False
    layers: tuple[int, ...] = ()


class Reader(Protocol):
    def tokens(self, branch: Branch) -> list[list[int]]:
        """What the model reads of a question."""

    def state(self, groups: Sequence[Group], text: str, truncate: bool) -> tuple[list[int], int]:
        """The state's tokens, and how many were cut."""

    def read(self, groups: Sequence[Group], text: str, truncate: bool = False) -> Job[Readings]:
        """A reading of one field for each branch that is asked, group by group."""


def make_reader(engine: Engine) -> Reader:
    return MarkerReader(engine) if engine.runtime.info.kind == "marker" else SentenceReader(engine)


class MarkerReader:
    """An option's score is the head's at its marker. A field's cue is its question marker."""

    def __init__(self, engine: Engine) -> None:
        self._layout = MarkerLayout(
            engine.tokenizer, read_markers(engine.checkpoint), engine.runtime.info.context
        )
        self._marked = lru_cache(maxsize=32)(lambda group: list(map(self._layout.mark, group.branches)))

    def tokens(self, branch: Branch) -> list[list[int]]:
        marked = self._layout.mark(branch)
        return [list(tokens) for tokens in (marked.question, *marked.options)]

    def state(self, groups: Sequence[Group], text: str, truncate: bool) -> tuple[list[int], int]:
        return self._layout.state(text, [q for group in groups for q in self._marked(group)], truncate)

    def read(self, groups: Sequence[Group], text: str, truncate: bool = False) -> Job[Readings]:
        state, cut = self.state(groups, text, truncate)
        first = len(self._layout.tokenizer.before)
        passes = [
            (group, each)
            for group in groups
            for each in self._layout.passes(state, self._marked(group), group.isolate)
            if any(part.question in group.asked for part in each.parts)
        ]
        requests = [
            Request(
                Tree.chain(each.tokens),
                logits=[mark for part in each.parts for mark in part.marks],
                hidden=[*(p.start for p in each.parts), *range(first, first + len(state))]
                * bool(group.layers),
                layers=group.layers,
            )
            for group, each in passes
        ]
        reply = yield requests
        scores: dict[tuple[Group, int], list[Floats]] = {}
        states: dict[tuple[Group, int], tuple[Floats, Floats]] = {}
        for (group, each), result in zip(passes, reply.results, strict=True):
            hidden = _finite(result.hidden) if group.layers else np.zeros((0, 0, 0), np.float32)
            mean = hidden[:, len(each.parts) :].sum(axis=1) / np.float32(max(len(state), 1))
            ends = np.cumsum([len(part.marks) for part in each.parts])
            for index, found in enumerate(np.split(_finite(result.logits[:, 0]), ends[:-1])):
                key = group, each.parts[index].question
                scores.setdefault(key, []).append(found)
                states.setdefault(key, (hidden[:, index : index + 1].copy(), mean))
        readings = [
            Reading([_log_odds(np.concatenate(scores[group, index]))], *states[group, index])
            for group in groups
            for index in group.asked
        ]
        return Readings(readings, _usage(requests, reply), 0.0, reply.seconds, cut)


class SentenceReader:
    """The state runs alone. An option's score is how like the state it is, and every cue is the first token."""

    def __init__(self, engine: Engine) -> None:
        self._tokenizer, self._info = engine.tokenizer, engine.runtime.info
        self._frame = len(self._tokenizer.before) + len(self._tokenizer.after)
        self._options: dict[tuple[str, ...], Floats] = {}  # each [options, width]
        self._lock = threading.Lock()

    def tokens(self, branch: Branch) -> list[list[int]]:
        options = [self._framed(self._tokenizer.encode(text)) for text in branch.options]
        if (longest := max(map(len, options))) > self._info.context:
            raise ContextError(
                f"Field {show(branch.name)}: an option has {longest:,} tokens, and the model's context is "
                f"{self._info.context:,}. Shorten its description."
            )
        return options

    def state(self, groups: Sequence[Group], text: str, truncate: bool) -> tuple[list[int], int]:
        return state_tokens(self._tokenizer, text, self._info.context, self._frame, truncate)

    def read(self, groups: Sequence[Group], text: str, truncate: bool = False) -> Job[Readings]:
        state, cut = self.state(groups, text, truncate)
        asked = [(group, group.branches[index]) for group in groups for index in group.asked]
        known = {b.options: found for _, b in asked if (found := self._options.get(b.options)) is not None}
        missing = {branch.options: branch for _, branch in asked if branch.options not in known}
        last = self._info.layers
        early = [_whole(tokens, [last]) for branch in missing.values() for tokens in self.tokens(branch)]
        first = yield early
        results = iter(first.results)
        for options in missing:
            known[options] = _unit(np.stack([next(results).hidden[0].mean(axis=0) for _ in options]))
            self._keep(options, known[options])

        layers = sorted({last, *(layer for group in groups for layer in group.layers)})
        request = _whole(self._framed(state), layers)
        second = yield [request]
        hidden = _finite(second.results[0].hidden)
        mean = hidden.mean(axis=1)
        readings = []
        for group, branch in asked:
            # einsum, since BLAS would wake a second pool of threads to spin beside the runtime's.
            cosines = np.einsum("ow,w->o", known[branch.options], _unit(mean[-1]))
            own = [layers.index(layer) for layer in group.layers]
            readings.append(Reading([_log_odds(SHARPNESS * cosines)], hidden[own, :1], mean[own]))
        usage = _usage(early, first) + _usage([request], second)
        return Readings(readings, usage, first.seconds, second.seconds, cut)

    def _framed(self, tokens: list[int]) -> list[int]:
        return [*self._tokenizer.before, *tokens, *self._tokenizer.after]

    def _keep(self, options: tuple[str, ...], embeddings: Floats) -> None:
        with self._lock:
            self._options[options] = embeddings
            while len(self._options) > 1 and sum(map(len, self._options)) > _KEPT_OPTIONS:
                del self._options[next(iter(self._options))]


def _whole(tokens: list[int], layers: list[int]) -> Request:
    return Request(Tree.chain(tokens), hidden=range(len(tokens)), layers=layers)


def _unit(vectors: Floats) -> Floats:
    return np.asarray(
        _finite(vectors) / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-12))
    )


def _log_odds(logits: Floats) -> Scores:
    wide = logits.astype(np.float64)
    return np.asarray(wide - np.logaddexp.reduce(wide))


def _finite(numbers: Floats) -> Floats:
    check_finite(numbers)
    return numbers


def _usage(requests: Sequence[Request], reply: Reply) -> Usage:
    return Usage(tokens_run=sum(len(request.tree) for request in requests), forward_passes=reply.passes)
