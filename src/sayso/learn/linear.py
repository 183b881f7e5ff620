"""Two linear predictors of a row's label, each with its predictions for rows that it has not seen.

Both are solved in the dual, through the rows' Gram matrix, since there are fewer rows than features.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats, Ints, Scores
from sayso.decide.head import Scaler

# These stand beside a row's squared length of 1.
_PENALTIES = np.geomspace(0.01, 10, 10)
_SHRINKAGE = 0.3
_INTERCEPT = 100.0  # a constant feature so large that it goes unpenalised


@dataclass(frozen=True, eq=False)
class ScaledFeatures:
    scaler: Scaler
    rows: Floats  # [rows, blocks * width]
    gram: Scores  # [rows, rows]

    def weights(self, dual: Scores) -> Floats:
        """[rows, options] -> [options, blocks * width]"""
        return np.asarray((dual.T / len(self.scaler.centre)).astype(np.float32) @ self.rows)


@dataclass(frozen=True, eq=False)
class Predictor:
    """A row's prediction is its dot product with each of the rows @ dual + offset."""

    dual: Scores  # [rows, options]
    offset: Scores  # [options]
    left_out: Scores  # [rows, options]: each row's prediction when its whole group is left out

    def mixed(self, mix: Scores) -> "Predictor":
        return Predictor(self.dual @ mix, self.offset @ mix, self.left_out @ mix)


def scale_features(features: Floats) -> ScaledFeatures:
    """`features` is [rows, blocks, width]."""
    variance = features.var(axis=0)
    floor = np.median(variance, axis=1, keepdims=True) / 10 + np.float32(1e-12)
    scaler = Scaler(features.mean(axis=0), np.sqrt(variance + floor))
    rows = scaler(features)
    return ScaledFeatures(scaler, rows, (rows @ rows.T).astype(np.float64) / features.shape[1])


def folds(groups: Ints, count: int = 5) -> Iterator[tuple[Ints, Ints]]:
    """The rows to train on and the rows to test on. There are none for a single group."""
    fold = np.unique(groups, return_inverse=True)[1] % count
    for index in range(fold.max() + 1 if fold.any() else 0):
        yield np.flatnonzero(fold != index), np.flatnonzero(fold == index)


def fit_ridge(gram: Scores, targets: Scores, groups: Ints, penalties: Scores = _PENALTIES) -> Predictor:
    """Predicts how far a one-hot label is from the mean, at the penalty that does best on left-out rows."""
    values, vectors = np.linalg.eigh(gram + _INTERCEPT)
    centred = targets - targets.mean(axis=0)
    rotated, squares = vectors.T @ centred, np.square(vectors)
    shared = [np.flatnonzero(groups == group) for group in np.flatnonzero(np.bincount(groups) > 1)]
    sums = centred.copy()
    for members in shared:
        sums[members] = centred[members].sum(axis=0)
    others = -sums / (len(groups) - np.bincount(groups)[groups, None])  # the mean of the other groups

    def solve(penalty: float) -> Predictor:
        inverse = 1 / (values.clip(min=0) + penalty)
        dual = vectors @ (inverse[:, None] * rotated)
        residuals = dual / (squares @ inverse)[:, None]
        for members in shared:
            block = (vectors[members] * inverse) @ vectors[members].T
            residuals[members] = np.linalg.solve(block, dual[members])
        return Predictor(dual, _INTERCEPT * dual.sum(axis=0), centred - residuals - others)

    def agreement(ridge: Predictor) -> float:
        """Whatever the scale, which calibration sets later."""
        return float((ridge.left_out * centred).sum() / (np.linalg.norm(ridge.left_out) + 1e-12))

    return max(map(solve, penalties.tolist()), key=agreement)


def fit_discriminant(gram: Scores, targets: Scores, groups: Ints) -> Predictor:
    """Compares a row with the direction of each option's mean, once the spread within options is whitened.

    Unlike a regression, it is as ready to give an option that has three labels as one that has thirty.
    """

    def solve(rows: Ints) -> Scores:
        seen, inner = targets[rows].any(axis=0), gram[np.ix_(rows, rows)]
        members = targets[rows][:, seen]
        total = np.linalg.solve(inner + _SHRINKAGE * np.eye(len(rows)), members)
        means = (inner @ members / members.sum(axis=0)).T
        # Woodbury's identity takes the spread between options out of the total.
        within = total @ np.linalg.inv(np.eye(len(means)) - means @ total)
        lengths = np.einsum("or,ro->o", means, within) * members.sum(axis=0)
        dual = np.zeros((len(rows), targets.shape[1]))
        dual[:, seen] = within / np.sqrt(lengths.clip(min=1e-6))
        return dual

    left_out = np.zeros_like(targets)
    for inside, outside in folds(groups, 10 if len(groups) < 2000 else 4):
        left_out[outside] = gram[np.ix_(outside, inside)] @ solve(inside)
    return Predictor(solve(np.arange(len(groups))), np.zeros(targets.shape[1]), left_out)
