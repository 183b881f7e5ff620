"""Reads a state with a marker encoder, which `sayso train` makes."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from sayso.arrays import Floats
from sayso.checkpoint.markers import read_markers
from sayso.decide.marker_layout import MarkerLayout
from sayso.decide.prompt import Branch
from sayso.decide.readers.encoder import EncoderReader, log_probabilities
from sayso.decide.readers.reader import FieldGroup, Reading, Readings, Traits, mean_pool
from sayso.runtime.driver import Job
from sayso.runtime.engine import Engine
from sayso.runtime.logits import check_finite
from sayso.runtime.meter import Meter
from sayso.runtime.protocol import Request
from sayso.runtime.tree import Tree


class MarkerReader(EncoderReader):
    """An option's score is the head's at its marker. A field's cue is its question marker.

    Questions attend to each other, so all of a prompt's are laid out, however few are asked.
    """

    def __init__(self, engine: Engine, context: int) -> None:
        super().__init__(engine)
        markers = read_markers(engine.checkpoint)
        identity = "".join(f"+{kind}={number}" for kind, number in sorted(markers.temperatures.items()))
        self.traits = Traits(
            identity, markers.temperatures, stops_early=False, isolates=False, windowed=False
        )
        self._layout = layout = MarkerLayout(engine.tokenizer, markers, context)
        self._marked = lru_cache(maxsize=32)(lambda group: list(map(layout.mark, group.prompt.branches)))

    def branch_tokens(self, branch: Branch) -> list[list[int]]:
        marked = self._layout.mark(branch)
        return [list(tokens) for tokens in (marked.question, *marked.options)]

    def state_tokens(self, plans: Sequence[FieldGroup], text: str, truncate: bool) -> tuple[list[int], int]:
        return self._layout.state(text, [q for group in plans for q in self._marked(group)], truncate)

    def read(self, plans: Sequence[FieldGroup], text: str, truncate: bool = False) -> Job[Readings]:
        state, cut = self.state_tokens(plans, text, truncate)
        first = len(self._layout.tokenizer.before)
        passes = [
            (group, each)
            for group in plans
            for each in self._layout.passes(state, self._marked(group), group.isolate)
            if any(group.prompt.branches[part.question].name in group.asked for part in each.parts)
        ]
        requests = [
            Request(
                Tree.chain(each.tokens),
                logits=[mark for part in each.parts for mark in part.marks],
                hidden=[*(p.start for p in each.parts), *range(first, first + len(state))]
                if group.layers
                else (),
                layers=group.layers,
            )
            for group, each in passes
        ]
        meter = Meter()
        reply = yield from meter.request(requests)
        # A long question's options span several passes.
        logits: dict[tuple[FieldGroup, str], list[Floats]] = {}
        states: dict[tuple[FieldGroup, str], tuple[Floats, Floats]] = {}
        for (group, each), result in zip(passes, reply.results, strict=True):
            hidden = result.hidden if group.layers else np.zeros((0, len(each.parts), 0), np.float32)
            check_finite(hidden)
            mean = mean_pool(hidden[:, len(each.parts) :])
            ends = np.cumsum([len(part.marks) for part in each.parts])
            for index, found in enumerate(np.split(result.logits[:, 0], ends[:-1])):
                key = group, group.prompt.branches[each.parts[index].question].name
                logits.setdefault(key, []).append(found)
                states.setdefault(key, (hidden[:, index].copy(), mean))
        readings = [
            {
                name: Reading(log_probabilities(np.concatenate(logits[group, name])), *states[group, name])
                for name in group.asked
            }
            for group in plans
        ]
        return Readings(readings, meter.usage, 0.0, meter.seconds, cut)
