"""Chooses the texts whose labels would teach a fit most: unsure, unlike the labelled ones, and of rare options."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from sayso.arrays import Floats, Scores
from sayso.decide.decider import Decider
from sayso.decide.fit import Fit, FittedField
from sayso.decide.head import softmax
from sayso.errors import SaysoError, SchemaError
from sayso.extract.form import Form
from sayso.learn.examples import Progress
from sayso.learn.linear import fit_scaler
from sayso.learn.readings import FieldReadings, StateReader
from sayso.schema import Schema

_NOISE = 0.3  # of a label, beside a text's squared length of 1
_EXPLAINED = 0.25  # only this share of the texts loses by it, or else outliers would be chosen
_CHUNK = 64  # readings that are held at once


@dataclass(frozen=True, eq=False)
class Pool:
    """What a model makes of some texts."""

    probabilities: Sequence[Scores]  # for each question: [texts, options]
    features: Floats  # [texts, blocks, width]

    @classmethod
    def of(
        cls,
        states: StateReader,
        fields: Mapping[str, FittedField],
        readings: Sequence[FieldReadings],
        names: Sequence[str],
    ) -> "Pool":
        """It needs no model, so it can follow each new fit. The features are the mean of the questions'."""
        logits = [states.logits(fields, name, readings) for name in names]
        layers = range(len(states.layers))
        features = [np.mean([found[name].features(layers) for name in names], axis=0) for found in readings]
        return cls(list(map(softmax, logits)), np.stack(features))


def choose_rows(pool: Pool, labelled: Sequence[int]) -> Iterator[int]:
    """The positions of the pool's other texts, best first. Each choice allows for those before it.

    A text's worth is a product: how close its two likeliest options are, how few labels its likely options have, and
    how much of it the labelled texts leave unexplained, which is its variance in a Gaussian process. That
    keeps out the near copies of a text.
    """
    rows = fit_scaler(pool.features)(pool.features) / np.float32(np.sqrt(pool.features.shape[1]))
    unsure = [1 - np.ptp(np.sort(p, axis=1)[:, -2:], axis=1) for p in pool.probabilities]
    counts = [p[list(labelled)].sum(axis=0) for p in pool.probabilities]
    known = rows[list(labelled)]
    cholesky = np.linalg.cholesky(known @ known.T + _NOISE * np.eye(len(known)))
    factors = np.linalg.solve(cholesky, known @ rows.T)  # [labelled, texts]: what each of them explains
    variance = np.square(rows).sum(axis=1) - np.square(factors).sum(axis=0)
    free = ~np.isin(np.arange(len(rows)), labelled)
    new = np.quantile(variance[free], _EXPLAINED) if free.any() else 0.0
    while free.any():
        worth = sum(
            u * (p @ (1 / (n + 1))) for u, p, n in zip(unsure, pool.probabilities, counts, strict=True)
        )
        best = int(np.where(free, worth * np.minimum(variance, new), -np.inf).argmax())
        yield best
        free[best] = False
        counts = [n + p[best] for n, p in zip(counts, pool.probabilities, strict=True)]
        factor = (rows @ rows[best] - factors[:, best] @ factors) / np.sqrt(variance[best] + _NOISE)
        factors, variance = np.vstack([factors, factor]), variance - np.square(factor)


def choose_texts(
    decider: Decider,
    schema: Schema | Form,
    texts: Sequence[str],
    labelled: Sequence[str],
    count: int,
    progress: Progress | None = None,
) -> list[int]:
    """The positions of `count` of the `texts`, by the decider's fit. One that is too long to fit on is passed over."""
    everything, groups = [*texts, *labelled], _question_groups(decider, schema)
    kept = [i for i, text in enumerate(everything) if all(states.fits(text) for states, _, _ in groups)]
    chunks: list[Pool] = []
    for start in range(0, len(kept), _CHUNK):
        chunk = [everything[i] for i in kept[start : start + _CHUNK]]
        parts = [
            Pool.of(states, fit.fields if fit else {}, list(states.read(chunk)), names)
            for states, fit, names in groups
        ]
        chunks.append(Pool([p for part in parts for p in part.probabilities], parts[0].features))
        if progress is not None:
            progress(start + len(chunk), len(kept))
    if not chunks:
        return []
    probabilities = [np.concatenate(parts) for parts in zip(*(c.probabilities for c in chunks), strict=True)]
    pool = Pool(probabilities, np.concatenate([chunk.features for chunk in chunks]))
    picks = choose_rows(pool, [position for position, i in enumerate(kept) if i >= len(texts)])
    return [kept[pick] for pick in islice(picks, count)]


def random_count(fit: Fit, size: int) -> int:
    """How many of so many new rows are drawn at random: only those give figures, and test a promise."""
    return -(-size // (2 if any(field.promised for field in fit.fields.values()) else 10))


def _question_groups(
    decider: Decider, schema: Schema | Form
) -> list[tuple[StateReader, Fit | None, list[str]]]:
    """The questions that the fit knows are read in its prompt, and those of a changed schema in a new one."""
    fit, known, new = decider.fit, dict[str, None](), {}
    for name, question in schema.questions.items():
        match = None
        with suppress(SchemaError):  # it has changed
            match = fit.match(name, question) if fit else None
        if match is not None:
            known[match] = None
        elif decider.reader.traits.reads_questions:
            new[name] = question
    groups: list[tuple[StateReader, Fit | None, list[str]]] = []
    if fit and known:
        groups.append((StateReader.of_fit(decider.reader, fit), fit, list(known)))
    if new:
        groups.append((StateReader(decider.reader, Schema(new)), None, list(new)))
    if not groups:
        raise SaysoError("The model can answer none of the schema's questions.", "Leave out --model.")
    return groups
