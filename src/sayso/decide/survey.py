"""Asks the same questions of each window of a long text, one window at a time."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import partial

from sayso.checkpoint.manifest import BucketError
from sayso.decide.answers import Answer, Timing
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.long_text import MAX_TOKENS, WHOLE_TOKENS, LongText, Passage, is_long
from sayso.errors import ContextError
from sayso.runtime.driver import Instalment, Job, Reply, T, Usage, relayed
from sayso.runtime.protocol import Request
from sayso.schema import Schema

WINDOW_TOKENS = 192  # a small model overlooks a sentence among more than this
PIECE_TOKENS = 64
_LEAST_ROOM = 48


def whole_or_windows(decider: Decider, text: str, truncate: bool, whole: Job[T], windows: Job[T]) -> Job[T]:
    """Runs one of the two jobs. An encoder reads whatever fits its context whole, as it was trained to."""
    cut_short = truncate and decider.engine.runtime.info.context <= WHOLE_TOKENS
    if decider.reader.traits.windowed and not cut_short and is_long(decider.engine.tokenizer, text):
        return (yield from windows)
    try:
        return (yield from whole)
    except ContextError as error:
        if truncate or isinstance(error, BucketError):  # a bundle answers as its source would, or not at all
            raise
        if len(decider.engine.tokenizer.encode(text[: 64 * _LEAST_ROOM])) <= _LEAST_ROOM:
            raise
    return (yield from windows)


@dataclass
class Survey:
    """It keeps only the answers, so memory does not grow with a text's KV cache."""

    decider: Decider
    text: LongText
    schema: Schema
    settings: DecideSettings
    size: int  # of a window
    room: int  # for the longest passage that is asked about
    tokens_cut: int
    began: float
    windows: list[Passage]
    unfamiliar: int = 0  # of the windows
    _usage: Usage = field(default_factory=Usage)
    _timings: list[Timing] = field(default_factory=list)
    _answers: dict[Passage, dict[str, Answer]] = field(default_factory=dict)

    @classmethod
    def of(cls, decider: Decider, text: str, schema: Schema, settings: DecideSettings) -> Survey:
        """With `truncate`, it covers only as much as fits the model's context."""
        began, truncate = time.perf_counter(), settings.truncate
        kept, cut = decider.count_tokens(text if truncate else text[: 64 * WINDOW_TOKENS], schema, settings)
        room = kept if cut else math.inf
        if room < _LEAST_ROOM:
            raise ContextError(
                f"The schema leaves room for only {kept:,} tokens of the state, in the model's context of "
                f"{decider.engine.runtime.info.context:,}.",
                "Use fewer fields or shorter descriptions.",
            )
        most = min(kept, MAX_TOKENS) if truncate and (cut or kept > MAX_TOKENS) else None
        # The rest of the room is for `always`, and for tokens that merge differently in a window.
        size = int(min(WINDOW_TOKENS, room * 0.6))
        long = LongText.of(decider.engine.tokenizer, text, most=most, always=int(min(size, room * 0.25)))
        cut = 0 if most is None else cut + kept - most
        settings = replace(settings, temperature=1.0, truncate=False)
        windows = long.windows(long.whole, size) or [Passage(0, 1)]
        return cls(decider, long, schema, settings, size, int(min(2 * size, room * 0.7)), cut, began, windows)

    @property
    def isolated(self) -> bool:
        return self.decider.reader.traits.layout(self.settings.isolate)

    def read(self) -> Job[list[Mapping[str, Answer]]]:
        """Each window's answers."""
        found = []
        for index, window in enumerate(self.windows, 1):
            ahead = partial(_instalment, later=self.size * (len(self.windows) - index))
            found.append((yield from relayed(self.ask(window), ahead)))
        return found

    def ask(self, passage: Passage, names: Collection[str] | None = None) -> Job[Mapping[str, Answer]]:
        """The answers about one passage. Only `names` are asked, unless the questions see each other."""
        known = self._answers.setdefault(passage, {})
        wanted = self.schema if names is None or not self.isolated else names
        if missing := {name: q for name, q in self.schema.items() if name in wanted and name not in known}:
            schema = self.schema if len(missing) == len(self.schema) else Schema(missing)
            decision = yield from self.decider.job(self.text.shown([passage]), schema, self.settings)
            known |= decision.answers
            self.unfamiliar += decision.unfamiliar and names is None
            self.count(decision.timing, decision.usage)
        return known

    def count(self, timing: Timing, usage: Usage) -> None:
        """Add the cost of a decision or an extraction."""
        self._usage += usage
        self._timings.append(timing)

    def costs(self) -> tuple[Timing, Usage]:
        prepare, prefix, forward, _ = map(sum, zip(*map(astuple, self._timings), strict=True))
        return Timing(prepare, prefix, forward, 1000 * (time.perf_counter() - self.began)), self._usage


def _instalment(requests: Sequence[Request], later: int) -> Job[Reply]:
    return (yield Instalment(requests, later))
