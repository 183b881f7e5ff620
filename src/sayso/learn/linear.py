"""Two linear predictors of a row's label, each with its predictions for rows that it has not seen.

Both are solved through a factor of the rows' Gram matrix whose rank is bounded, so their time is linear in the
rows. The factor is exact where the rows or the features are few. Otherwise it is a Nystrom approximation, and
serves as the preconditioner for conjugate gradients.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from sayso.arrays import Floats, Ints, Scores
from sayso.decide.head import Scaler

MAX_EXACT, _RANK = 1200, 512  # of an exact factor, and of an approximate one

# These stand beside a row's squared length of 1.
_PENALTIES = np.geomspace(0.01, 10, 10)
_SHRINKAGE = 0.3
_INTERCEPT = 100.0  # a constant feature so large that it goes unpenalised
_JITTER = 1e-4  # keeps a Gram matrix that was rounded to fp32 positive definite
_TOLERANCE, _MAX_STEPS = 0.03, 20  # of conjugate gradients
_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class ScaledFeatures:
    scaler: Scaler
    rows: Floats  # [rows, blocks * width]
    factor: Scores  # [rows, rank]: factor @ factor.T is about rows @ rows.T / blocks
    tail: float = 0.0  # about the largest eigenvalue that the factor leaves out; 0 if it is exact

    def solve(self, rows: Ints, targets: Scores, penalty: float) -> Scores:
        """(gram + penalty)^-1 @ targets among these rows."""
        factor, shift = self.factor[rows], penalty + self.tail
        inner = factor.T @ factor + shift * np.eye(factor.shape[1])
        if self.tail == 0:
            return np.asarray((targets - factor @ np.linalg.solve(inner, factor.T @ targets)) / penalty)
        inverse = np.linalg.inv(inner)

        def woodbury(flat: Scores) -> Scores:
            dual = flat.reshape(targets.shape)
            return np.asarray((dual - factor @ (inverse @ (factor.T @ dual))) / shift)

        def multiply(flat: Scores) -> Scores:
            dual = flat.reshape(targets.shape)
            return (self.rows @ self.weights(dual, rows).T)[rows] + penalty * dual

        system, preconditioner = (
            LinearOperator((targets.size,) * 2, f, dtype=float) for f in (multiply, woodbury)
        )
        solved, _ = cg(system, targets.ravel(), rtol=_TOLERANCE, maxiter=_MAX_STEPS, M=preconditioner)
        return np.asarray(solved.reshape(targets.shape))

    def by_folds(self, fit: Callable[[Ints], Scores], groups: Ints) -> "Predictor":
        """`fit` gives the dual coefficients of the rows that it is given."""
        dual = fit(np.arange(len(groups)))
        left_out = np.zeros_like(dual)
        for inside, outside in folds(groups, 10):
            left_out[outside] = self.rows[outside] @ self.weights(fit(inside), inside).T
        return Predictor(dual, np.zeros(dual.shape[1]), left_out)

    def weights(self, dual: Scores, rows: Ints | slice = _ALL) -> Floats:
        """[rows, options] -> [options, blocks * width]"""
        padded = np.zeros((len(self.rows), dual.shape[1]), np.float32)  # cheaper than copying the rows
        padded[rows] = dual / len(self.scaler.centre)
        return np.asarray(padded.T @ self.rows)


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
    rows, blocks = scaler(features), features.shape[1]
    if rows.shape[1] <= min(len(rows), MAX_EXACT):
        return ScaledFeatures(scaler, rows, rows.astype(np.float64) / np.sqrt(blocks))
    if len(rows) <= MAX_EXACT:
        gram = (rows @ rows.T).astype(np.float64) / blocks
        return ScaledFeatures(scaler, rows, np.linalg.cholesky(gram + _JITTER * np.eye(len(rows))))
    # A sample of the rows, turned towards the principal directions by one step of subspace iteration.
    sample = rows[np.linspace(0, len(rows) - 1, _RANK).astype(int)]
    spanned = _orthonormal((rows @ sample.T).T)
    factor = (rows @ _orthonormal(spanned @ rows).T).astype(np.float64) / np.sqrt(blocks)
    return ScaledFeatures(scaler, rows, factor, max(float(np.linalg.eigvalsh(factor.T @ factor)[0]), 1e-9))


def _orthonormal(vectors: Floats) -> Floats:
    """Orthonormal rows with the same span, by Cholesky QR. A row that adds nothing to it shrinks to 0."""
    wide = vectors.astype(np.float64)
    inner = wide @ wide.T
    inner += (1e-9 * inner.diagonal().mean() + 1e-30) * np.eye(len(inner))
    return np.asarray(np.linalg.inv(np.linalg.cholesky(inner)) @ wide, np.float32)


def folds(groups: Ints, count: int = 5) -> Iterator[tuple[Ints, Ints]]:
    """The rows to train on and the rows to test on. There are none for a single group."""
    fold = np.unique(groups, return_inverse=True)[1] % count
    for index in range(fold.max() + 1 if fold.any() else 0):
        yield np.flatnonzero(fold != index), np.flatnonzero(fold == index)


def fit_ridge(
    scaled: ScaledFeatures, targets: Scores, groups: Ints, penalties: Scores = _PENALTIES
) -> Predictor:
    """Predicts how far a one-hot label is from the mean, at the penalty that does best on left-out rows."""
    if scaled.tail:
        return _ridge_by_folds(scaled, targets, groups, penalties)
    factor = np.c_[scaled.factor, np.full(len(groups), np.sqrt(_INTERCEPT))]
    values, vectors = np.linalg.eigh(factor.T @ factor)
    components, centred = factor @ vectors, targets - targets.mean(axis=0)
    rotated, squares = components.T @ centred, np.square(components)
    shared = [np.flatnonzero(groups == group) for group in np.flatnonzero(np.bincount(groups) > 1)]
    sums = centred.copy()
    for members in shared:
        sums[members] = centred[members].sum(axis=0)
    others = -sums / (len(groups) - np.bincount(groups)[groups, None])  # the mean of the other groups

    def solve(penalty: float) -> Predictor:
        inverse = 1 / (values.clip(min=0) + penalty)
        errors = centred - components @ (inverse[:, None] * rotated)
        dual, residuals = errors / penalty, errors / (1 - squares @ inverse)[:, None]
        for members in shared:
            leverage = (components[members] * inverse) @ components[members].T
            residuals[members] = np.linalg.solve(np.eye(len(members)) - leverage, errors[members])
        return Predictor(dual, _INTERCEPT * dual.sum(axis=0), centred - residuals - others)

    return max(map(solve, penalties.tolist()), key=lambda ridge: _agreement(ridge.left_out, centred))


def _ridge_by_folds(scaled: ScaledFeatures, targets: Scores, groups: Ints, penalties: Scores) -> Predictor:
    """Leaving out one row at a time has a closed form only for an exact factor. The rows' mean is about 0."""

    def fit(penalty: float, rows: Ints) -> Scores:
        return scaled.solve(rows, targets[rows] - targets[rows].mean(axis=0), penalty)

    inside, outside = next(folds(groups))
    centred, best, chosen = targets[outside] - targets.mean(axis=0), -np.inf, 0.0
    for penalty in penalties[::-2].tolist():  # downwards, since a smaller one takes more steps
        found = _agreement(scaled.rows[outside] @ scaled.weights(fit(penalty, inside), inside).T, centred)
        if found <= best:
            break
        best, chosen = found, penalty
    return scaled.by_folds(partial(fit, chosen), groups)


def _agreement(predictions: Scores | Floats, centred: Scores) -> float:
    """Whatever the scale, which calibration sets later."""
    return float((predictions * centred).sum() / (np.linalg.norm(predictions) + 1e-12))


def fit_discriminant(scaled: ScaledFeatures, targets: Scores, groups: Ints) -> Predictor:
    """Compares a row with the direction of each option's mean, once the spread within options is whitened.

    Unlike a regression, it is as ready to give an option that has three labels as one that has thirty.
    """

    def fit(rows: Ints) -> Scores:
        seen = targets[rows].any(axis=0)
        members = targets[rows][:, seen]
        counts, total = members.sum(axis=0), scaled.solve(rows, members, _SHRINKAGE)
        # Woodbury's identity takes the spread between options out of the total.
        correction = np.linalg.inv(_SHRINKAGE * (members / counts).T @ total)
        lengths = (correction.diagonal() - 1) * counts
        dual = np.zeros((len(rows), targets.shape[1]))
        dual[:, seen] = total @ correction / np.sqrt(lengths.clip(min=1e-6))
        return dual

    return scaled.by_folds(fit, groups)
