"""From labelled rows and their readings to one field's arrays."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from sayso.arrays import ints
from sayso.decide.adapter.prompt import CuePrompt
from sayso.decide.digests import text_digest
from sayso.decide.prompt import canonical_options
from sayso.learn.examples import Example
from sayso.learn.heads import ADAPTED, NO_LABEL, RAW, FieldData, Trust
from sayso.learn.readings import FieldReadings, StateReader
from sayso.schema import Question


def field_rows(examples: Sequence[Example], name: str, question: Question) -> list[Example]:
    """One for each distinct state and label, shuffled by a hash of the text. A text once drawn at random is random."""
    positions = {option.value: i for i, option in enumerate(canonical_options(question))}
    rows: dict[tuple[bytes, int], Example] = {}
    drawn = set()
    for example in sorted(examples, key=lambda example: example.text):
        if name in example.gold:
            rows.setdefault((key := text_digest(example.text), positions[example.gold[name]]), example)
            drawn |= set() if example.chosen else {key}
    return [replace(rows[key], chosen=key[0] not in drawn) for key in sorted(rows)]


def field_data(
    states: StateReader,
    rows: Sequence[Example],
    readings: Mapping[str, FieldReadings],
    name: str,
    unfamiliar: Container[bytes] = (),
) -> FieldData:
    """The arrays of some `field_rows`. `unfamiliar` has `text_digest`s."""
    question, traits = states.schema[name], states.reader.traits
    positions = {option.value: i for i, option in enumerate(canonical_options(question))}
    keys, own = [text_digest(row.text) for row in rows], [readings[row.text][name] for row in rows]
    groups = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    layers = range(len(states.layers) if states.heads else 0)
    return FieldData(
        np.stack([reading.scores for reading in own]),
        np.stack([reading.features(layers) for reading in own]),
        ints([positions[row.gold[name]] if name in row.gold else NO_LABEL for row in rows]),
        ints([groups[key] for key in keys]),
        question.ordered,
        early_blocks=2 * len(layers[:-1]) if traits.stops_early else 0,
        trust=_trust(states, question),
        own_answers=traits.reads_questions,
        chosen=np.array([row.chosen for row in rows]),
        unfamiliar=np.array([key in unfamiliar for key in keys]),
    )


def _trust(states: StateReader, question: Question) -> Trust:
    if isinstance(states.prompt, CuePrompt) and states.prompt.adapter:
        return ADAPTED
    traits = states.reader.traits
    return (
        RAW
        if traits.temperatures is None
        else replace(RAW, weight=(1 / traits.temperature(question), RAW.weight[1]))
    )
