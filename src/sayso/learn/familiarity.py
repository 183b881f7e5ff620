"""Estimates what a fit's texts are like, and how far from them a text of the same kind may lie."""

from dataclasses import replace

import numpy as np

from sayso.arrays import Flags, Floats, Scores
from sayso.decide.familiarity import Familiarity, signs
from sayso.learn.linear import folds

FALSE_ALARMS = 0.03
"""The share of texts like the examples that is expected to be called unfamiliar."""

_MIN_TEXTS, _MAX_TEXTS = 12, 400
_RANK = 8  # features for each direction that is kept
_NEAR = 0.3  # a distance that is never drift, however alike the examples are
_SHRINKAGE = 0.1  # of the mean variance along a direction


def estimate_familiarity(layer: int, means: Floats, chosen: Flags) -> tuple[Familiarity | None, Flags]:
    """Also which of the texts are unfamiliar when they are left out. `means` is [texts, width], in a random order."""
    if len(means) < _MIN_TEXTS:
        return None, np.zeros(len(means), bool)
    distances = np.zeros(len(means))
    for inside, outside in folds(np.arange(len(means)), 8):
        distances[outside] = _describe(layer, means[inside[:_MAX_TEXTS]]).distances(means[outside])
    limit = max(_limit(distances[~chosen] if (~chosen).sum() >= _MIN_TEXTS else distances), _NEAR)
    return replace(_describe(layer, means[:_MAX_TEXTS]), limit=limit), distances > limit


def _describe(layer: int, means: Floats) -> Familiarity:
    """A distance is then the variance that a Gaussian process with a linear kernel has left at a text."""
    rows = signs(means)
    offsets = rows - (centre := rows.mean(axis=0))
    values, vectors = np.linalg.eigh((offsets @ offsets.T).astype(np.float64))
    rank = max(means.shape[1] // _RANK, 1)
    scale = (values[-rank:].clip(min=0) + _SHRINKAGE * values.mean() + 1e-6) ** -0.5
    return Familiarity(layer, centre, (vectors[:, -rank:] * scale).T.astype(np.float32) @ offsets)


def _limit(distances: Scores) -> float:
    """A conformal quantile or, where the texts are too few to reach it, a normal one."""
    ranked = np.sort(distances)[::-1]
    if rank := int(FALSE_ALARMS * (len(ranked) + 1)):
        return float(ranked[rank - 1])
    return float(max(ranked[0], ranked.mean() + 2 * ranked.std()))
