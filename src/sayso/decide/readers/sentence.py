"""Reads a state with a sentence encoder, such as all-MiniLM-L6-v2."""

from collections.abc import Sequence

import numpy as np

from sayso.arrays import Floats
from sayso.decide.prompt import Branch
from sayso.decide.readers.encoder import EncoderReader, log_probabilities
from sayso.decide.readers.reader import FieldGroup, Reading, Readings, Traits
from sayso.decide.states import state_tokens
from sayso.errors import ContextError
from sayso.fork_safety import ForkSafeLock
from sayso.messages import show
from sayso.runtime.driver import Job
from sayso.runtime.engine import Engine
from sayso.runtime.logits import check_finite
from sayso.runtime.meter import Meter
from sayso.runtime.protocol import Request
from sayso.runtime.tree import Tree

SHARPNESS = 20.0  # from a cosine to a logit, as sentence encoders are trained. Stored fits rely on it.
_CACHED_OPTIONS = 20_000


class SentenceReader(EncoderReader):
    """The state runs alone. An option's score is its embedding's cosine with the state's.

    Every field's cue is the first token.
    """

    traits = Traits(reads_questions=False, stops_early=False, isolates=False, windowed=False)

    def __init__(self, engine: Engine, context: int) -> None:
        super().__init__(engine)
        self._tokenizer, self._context = engine.tokenizer, context
        self._embeddings: dict[tuple[str, ...], Floats] = {}  # by a field's options: [options, width]
        self._lock = ForkSafeLock()

    def branch_tokens(self, branch: Branch) -> list[list[int]]:
        options = [self._framed(self._tokenizer.encode(text)) for text in branch.options]
        if (longest := max(map(len, options))) > self._context:
            raise ContextError(
                f"Field {show(branch.name)}: an option has {longest:,} tokens, and the model's context is "
                f"{self._context:,}.",
                "Shorten its description.",
            )
        return options

    def state_tokens(self, plans: Sequence[FieldGroup], text: str, truncate: bool) -> tuple[list[int], int]:
        return state_tokens(self._tokenizer, text, self._context, len(self._framed([])), truncate)

    def read(self, plans: Sequence[FieldGroup], text: str, truncate: bool = False) -> Job[Readings]:
        state, cut = self.state_tokens(plans, text, truncate)
        last, schema, forward = self.engine.runtime.info.layers, Meter(), Meter()

        # First, embed the options that are not cached.
        asked = {branch.options: branch for group in plans for branch in group.branches}
        known = {options: found for options in asked if (found := self._embeddings.get(options)) is not None}
        missing = [branch for options, branch in asked.items() if options not in known]
        requests = [_whole(tokens, [last]) for branch in missing for tokens in self.branch_tokens(branch)]
        results = iter((yield from schema.request(requests)).results)
        for branch in missing:
            means = np.stack([next(results).hidden[0].mean(axis=0) for _ in branch.options])
            known[branch.options] = _unit(means)
            self._cache(branch.options, known[branch.options])

        # Then run the state.
        layers = sorted({last, *(layer for group in plans for layer in group.layers)})
        (result,) = (yield from forward.request([_whole(self._framed(state), layers)])).results
        check_finite(hidden := result.hidden)
        mean = hidden.mean(axis=1)

        def reading(group: FieldGroup, branch: Branch) -> Reading:
            # einsum, since BLAS would wake a second pool of threads to spin beside the runtime's.
            cosines = np.einsum("ow,w->o", known[branch.options], _unit(mean[-1]))
            own = [layers.index(layer) for layer in group.layers]
            return Reading(log_probabilities(SHARPNESS * cosines), hidden[own, 0], mean[own])

        readings = [{branch.name: reading(group, branch) for branch in group.branches} for group in plans]
        return Readings(readings, schema.usage + forward.usage, schema.seconds, forward.seconds, cut)

    def _framed(self, tokens: list[int]) -> list[int]:
        return [*self._tokenizer.before, *tokens, *self._tokenizer.after]

    def _cache(self, options: tuple[str, ...], embeddings: Floats) -> None:
        with self._lock:
            self._embeddings[options] = embeddings
            while len(self._embeddings) > 1 and sum(map(len, self._embeddings)) > _CACHED_OPTIONS:
                del self._embeddings[next(iter(self._embeddings))]


def _whole(tokens: list[int], layers: list[int]) -> Request:
    return Request(Tree.chain(tokens), hidden=range(len(tokens)), layers=layers)


def _unit(vectors: Floats) -> Floats:
    check_finite(vectors)
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-12)))
