"""Two linear predictors of a row's label, each with its predictions for rows that it has not seen.

Both are solved through a factor of the rows' Gram matrix whose rank is bounded, so their time is linear in the
rows. The factor is exact where the rows or the features are few. Otherwise it is a Nystrom approximation, and
serves as the preconditioner for conjugate gradients.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from sayso.arrays import Flags, Floats, Ints, Scores
from sayso.decide.head import Scaler

MAX_EXACT, _RANK = 1200, 512  # of an exact factor, and of an approximate one

# These stand beside a row's squared length of 1.
_PENALTIES = np.geomspace(0.01, 10, 10)
_SHRINKAGE = 0.3
_INTERCEPT = 100.0  # a constant feature so large that it goes unpenalised
_JITTER = 1e-4  # keeps a Gram matrix that was rounded to fp32 positive definite
_TOLERANCE, _MAX_STEPS = 0.03, 20  # of conjugate gradients
_COLUMNS = 160  # that are solved for at once: enough for a fast matmul, and few enough for memory


@dataclass(frozen=True, eq=False)
class ScaledFeatures:
    scaler: Scaler
    rows: Floats  # [rows, blocks * width]
    factor: Scores  # [rows, rank]: factor @ factor.T is about rows @ rows.T / blocks
    tail: float = 0.0  # about the largest eigenvalue that the factor leaves out; 0 if it is exact

    def weights(self, dual: Scores) -> Floats:
        """[rows, options] -> [options, blocks * width]"""
        return np.asarray((dual.T / len(self.scaler.centre)).astype(np.float32) @ self.rows)

    def predict(self, duals: Scores) -> Scores:
        """The Gram matrix times [rows, ...]."""
        flat = duals.reshape(len(duals), -1)
        found = self.rows @ self.weights(flat).T if self.tail else self.factor @ (self.factor.T @ flat)
        return np.asarray(found, np.float64).reshape(duals.shape)

    def solve(self, targets: Scores, kept: Flags, penalty: float) -> Scores:
        """(gram + penalty)^-1 @ targets, for several subsets of the rows, which share each pass over the features.

        `kept` is [rows, subsets]. The targets and the result are [rows, subsets, options], and 0 outside a subset.
        """
        factor, shift, mask = self.factor, penalty + self.tail, kept[:, :, None]
        whole = self.moments + shift * np.eye(factor.shape[1])
        inner = (whole - (dropped := factor[~rows]).T @ dropped for rows in kept.T)
        # A solve is cheaper than an inverse that is used once.
        solvers = [np.linalg.inv(m).dot if self.tail else partial(np.linalg.solve, m) for m in inner]

        def woodbury(flat: Scores) -> Scores:
            duals = flat.reshape(targets.shape)
            projected = np.tensordot(factor.T, duals, 1)
            solved = np.stack([solve(projected[:, i]) for i, solve in enumerate(solvers)], axis=1)
            return np.asarray(mask * (duals - np.tensordot(factor, solved, 1)) / shift)

        def multiply(flat: Scores) -> Scores:
            duals = flat.reshape(targets.shape)
            return np.asarray(mask * self.predict(duals) + penalty * duals)

        if not self.tail:
            return woodbury(targets)
        system, guess = (LinearOperator((targets.size,) * 2, f, dtype=float) for f in (multiply, woodbury))
        found, _ = cg(system, targets.ravel(), rtol=_TOLERANCE, maxiter=_MAX_STEPS, M=guess)
        return np.asarray(found.reshape(targets.shape))

    @cached_property
    def moments(self) -> Scores:
        return self.factor.T @ self.factor


@dataclass(frozen=True, eq=False)
class Predictor:
    """A row's prediction is its dot product with each of the rows @ dual + offset."""

    dual: Scores  # [rows, options]
    offset: Scores  # [options]
    left_out: Scores  # [rows, options]: each row's prediction when its whole group is left out

    def mixed(self, mix: Scores) -> "Predictor":
        return Predictor(self.dual @ mix, self.offset @ mix, self.left_out @ mix)


def fit_scaler(features: Floats) -> Scaler:
    """`features` is [rows, blocks, width]."""
    variance = features.var(axis=0)
    floor = np.median(variance, axis=1, keepdims=True) / 10 + np.float32(1e-12)
    return Scaler(features.mean(axis=0), np.sqrt(variance + floor))


def scale_features(features: Floats) -> ScaledFeatures:
    scaler = fit_scaler(features)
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


def folds(groups: Ints) -> Iterator[tuple[Ints, Ints]]:
    """The rows to train on and the rows to test on. There are none for a single group."""
    fold = _fold_of(groups, 5)
    for index in range(fold.max() + 1 if fold.any() else 0):
        yield np.flatnonzero(fold != index), np.flatnonzero(fold == index)


def _fold_of(groups: Ints, count: int) -> Ints:
    return np.asarray(np.unique(groups, return_inverse=True)[1] % count)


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

    def fit(penalty: float, kept: Flags) -> Scores:
        means = kept.T @ targets / kept.sum(axis=0)[:, None]
        return scaled.solve(kept[:, :, None] * (targets[:, None] - means), kept, penalty)

    inside, best, chosen = _fold_of(groups, 5) > 0, -np.inf, 0.0
    for penalty in penalties[::-2].tolist():  # downwards, since a smaller one takes more steps
        predictions = scaled.predict(fit(penalty, inside[:, None]))[~inside, 0]
        if (found := _agreement(predictions, targets[~inside] - targets.mean(axis=0))) <= best:
            break
        best, chosen = found, penalty
    return _by_folds(scaled, partial(fit, chosen), groups, targets.shape[1])


def _by_folds(
    scaled: ScaledFeatures, fit: Callable[[Flags], Scores], groups: Ints, options: int
) -> Predictor:
    """`fit` is as `ScaledFeatures.solve`. It gets the rows without each fold in turn, and at last all of them."""
    fold = _fold_of(groups, 10)
    subsets, left_out = np.arange(fold.max() + 2), np.zeros((len(groups), options))
    for batch in np.array_split(subsets, min(-(-len(subsets) * options // _COLUMNS), len(subsets))):
        duals = fit(kept := fold[:, None] != batch)
        left_out += (scaled.predict(duals) * ~kept[:, :, None]).sum(axis=1)
    return Predictor(duals[:, -1], np.zeros(options), left_out)


def _agreement(predictions: Scores, centred: Scores) -> float:
    """Whatever the scale, which calibration sets later."""
    return float((predictions * centred).sum() / (np.linalg.norm(predictions) + 1e-12))


def fit_discriminant(scaled: ScaledFeatures, targets: Scores, groups: Ints) -> Predictor:
    """Compares a row with the direction of each option's mean, once the spread within options is whitened.

    Unlike a regression, it is as ready to give an option that has three labels as one that has thirty.
    """

    def fit(kept: Flags) -> Scores:
        duals = scaled.solve(kept[:, :, None] * targets[:, None], kept, _SHRINKAGE)
        for dual, counts in zip(duals.swapaxes(0, 1), kept.T @ targets, strict=True):
            seen = counts > 0
            total = dual[:, seen]
            # Woodbury's identity takes the spread between options out of the total.
            correction = np.linalg.inv(_SHRINKAGE * (targets[:, seen] / counts[seen]).T @ total)
            lengths = (correction.diagonal() - 1) * counts[seen]
            dual[:, seen] = total @ correction / np.sqrt(lengths.clip(min=1e-6))
        return duals

    return _by_folds(scaled, fit, groups, targets.shape[1])
