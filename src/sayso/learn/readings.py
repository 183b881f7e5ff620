"""What the model makes of each text under one schema: all that a fit needs of it, read once and then cached."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sayso.arrays import Flags, Floats, Scores
from sayso.decide.fit import Fit, FittedField
from sayso.decide.prompt import Prompt
from sayso.decide.readers.reader import FieldGroup, Reader, Reading
from sayso.errors import ContextError
from sayso.learn.examples import Example, Progress, at_row, run_examples
from sayso.learn.familiarity import other_texts
from sayso.learn.reading_cache import ReadingCache
from sayso.runtime.driver import Job
from sayso.runtime.packing import results_in_order, run_packed
from sayso.schema import Schema, YesNo

FieldReadings = Mapping[str, Reading]
"""One text's, by field."""

_DEPTHS = (0.1, 0.6, 0.75, 1.0)  # of the layers that heads read; all but the last allow an early stop
_ANY = Schema({"any": YesNo("?")})
_PROBE = "Is it 42?"


def head_layers(layers: int) -> tuple[int, ...]:
    return tuple(sorted({max(1, round(layers * depth)) for depth in _DEPTHS}))


class StateReader:
    """Without `heads`, a fit can only calibrate the model's own scores."""

    def __init__(
        self,
        reader: Reader[Any],
        schema: Schema,
        isolate: bool | None = None,
        *,
        heads: bool = True,
        truncate: bool = False,
        prompt: Prompt | None = None,
    ) -> None:
        info, isolate = reader.engine.runtime.info, reader.traits.layout(isolate)
        self.reader, self.schema, self.isolate, self.heads = reader, schema.questions, isolate, heads
        self.fields = schema
        """As it was given, where `schema` has a question for each option of a `Tags`."""
        layers, self._language = head_layers(info.layers), info.kind == "language"
        # An encoder's is its last layer, which every bundle gives.
        self.familiarity_layers = (layers[:-1][:2] if self._language else ()) or layers[-1:]
        self.layers = layers if heads else self.familiarity_layers
        self.prompt, self._truncate = prompt or reader.write_prompt(self.schema, isolate), truncate
        self._plans = [reader.plan(FieldGroup(self.prompt, frozenset(self.schema), isolate, self.layers))]
        # What a runtime of the user's own depends on, only the user knows.
        built_in = type(reader.engine.runtime).__module__.startswith("sayso.backends.")
        self._cache = ReadingCache() if built_in else None

    @classmethod
    def of_fit(cls, reader: Reader[Any], fit: Fit) -> "StateReader":
        """Reads in the fit's own prompt, which an earlier release may have written."""
        return cls(reader, fit.schema, fit.isolate, prompt=fit.prompt)

    def read(self, texts: Sequence[str], progress: Progress | None = None) -> Iterator[FieldReadings]:
        """Each text's readings, lazily, in order and in shared passes."""
        tasks = run_packed(self.reader.engine.driver(), map(self.job, texts))
        for done, found in enumerate(results_in_order(tasks, "texts"), 1):
            if progress is not None:
                progress(done, len(texts))
            yield found

    def read_examples(
        self, rows: Sequence[Example], progress: Progress | None = None
    ) -> dict[str, FieldReadings]:
        """By text. A state that is too long is refused at once, and not after minutes of work."""
        # The states are sorted, so that the order of the rows changes nothing, not even which of them share a pass.
        distinct = sorted({row.text: row for row in reversed(rows)}.values(), key=lambda row: row.text)
        for row in distinct:
            try:
                self.reader.state_tokens(self._plans, row.text, self._truncate)
            except ContextError as error:
                with at_row(row.where):
                    raise ContextError(error.cause, "Shorten it or leave it out.") from None
        read = run_examples(self.reader.engine, distinct, lambda row: self.job(row.text), progress)
        return {row.text: found for row, found in zip(distinct, read, strict=True)}

    def fits(self, text: str) -> bool:
        """Whether the text is short enough to read."""
        try:
            self.reader.state_tokens(self._plans, text, self._truncate)
        except ContextError:
            return False
        return True

    def job(self, text: str) -> Job[FieldReadings]:
        """It yields no request if the text is in the cache."""
        if self._cache is None:
            return (yield from self._run(text))
        tokens, _ = self.reader.state_tokens(self._plans, text, self._truncate)
        key = hashlib.sha256(self._key + json.dumps(tokens).encode()).hexdigest()[:40]
        if (arrays := self._cache.get(key)) is not None:
            return self._from_arrays(arrays)
        found = yield from self._run(text)
        self._cache.put(key, self._to_arrays(found))
        return found

    def logits(
        self, fields: Mapping[str, FittedField], name: str, readings: Iterable[FieldReadings]
    ) -> Scores:
        """[rows, options], in the canonical order. They are the model's own if a fit's `fields` lack it."""
        own = [found[name] for found in readings]
        scores = np.stack([reading.scores for reading in own])
        if (fitted := fields.get(name)) is None:
            return scores
        layers = list(map(self.layers.index, fitted.layers))
        return fitted.head.logits(scores, np.stack([reading.features(layers) for reading in own]))

    def unfamiliar(self, fit: Fit, readings: Iterable[FieldReadings]) -> Flags:
        """Which of these texts are unlike the fit's examples."""
        if (usual := fit.familiarity) is None:
            return np.zeros(len(list(readings)), bool)
        return usual.unfamiliar(self.means(readings, usual.layers))

    def means(self, readings: Iterable[FieldReadings], layers: Sequence[int]) -> Floats:
        """[texts, layers, width]"""
        name, positions = self.prompt.branches[0].name, list(map(self.layers.index, layers))
        return np.stack([found[name].mean[positions] for found in readings])

    @cached_property
    def other_means(self) -> Floats:
        """Of `other_texts`. Where a state comes before its questions, every schema shares them."""
        schema = _ANY if self._language and self.isolate else self.schema
        states = StateReader(self.reader, schema, self.isolate, heads=False, truncate=True)
        return states.means(states.read(other_texts()), self.familiarity_layers)

    def _run(self, text: str, truncate: bool = False) -> Job[FieldReadings]:
        return (yield from self.reader.read(self._plans, text, truncate or self._truncate)).groups[0]

    @cached_property
    def _key(self) -> bytes:
        """All that a reading depends on, besides its state's tokens.

        The reading of one fixed text stands for what has no name, such as the kernels and the adapter's weights.
        """
        engine = self.reader.engine
        checkpoint, info = engine.checkpoint, engine.runtime.info
        model = checkpoint.fingerprint, checkpoint.digest, checkpoint.config, self.reader.traits.identity
        runtime = info.name, info.precision, info.device, info.context
        asked = self.prompt, self.reader.prompt_tokens(self._plans[0]), self.isolate, self.layers
        digest = hashlib.sha256(repr((model, runtime, asked)).encode())
        for array in self._to_arrays(engine.finish(self._run(_PROBE, truncate=True))).values():
            digest.update(array.tobytes())
        return digest.digest()

    def _to_arrays(self, readings: FieldReadings) -> dict[str, Any]:
        """Fields mostly share their mean, which is then kept once."""
        arrays: dict[str, Any] = {}
        for index, branch in enumerate(self.prompt.branches):
            reading = readings[branch.name]
            arrays |= {f"{index}.scores": reading.scores, f"{index}.cue": reading.cue}
            if not index or not np.array_equal(reading.mean, arrays["0.mean"]):
                arrays[f"{index}.mean"] = reading.mean
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}

    def _from_arrays(self, arrays: Mapping[str, Any]) -> FieldReadings:
        return {
            branch.name: Reading(
                arrays[f"{i}.scores"], arrays[f"{i}.cue"], arrays.get(f"{i}.mean", arrays["0.mean"])
            )
            for i, branch in enumerate(self.prompt.branches)
        }
