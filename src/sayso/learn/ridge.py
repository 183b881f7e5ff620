"""Ridge regression from features to labels, with its exact leave-one-out predictions."""

from dataclasses import dataclass

import numpy as np

from sayso.decide.head import Scaler
from sayso.decide.plan import Scores
from sayso.runtime.tree import Floats, Ints

_PENALTIES = np.geomspace(0.01, 10, 10)  # beside a row's squared length of 1
_INTERCEPT = 100.0  # a constant feature so large that it goes unpenalised


@dataclass(frozen=True, eq=False)
class Ridge:
    """Predicts how far a row's one-hot label is from the mean: weights @ scaler(features) + offset."""

    scaler: Scaler
    penalty: float
    weights: Scores  # [options, blocks * width]
    offset: Scores  # [options]
    left_out: Scores  # [rows, options]: each row's prediction when its whole group is left out


def fit_ridge(features: Floats, targets: Scores, groups: Ints) -> Ridge:
    """[rows, blocks, width] and [rows, options]. The penalty is the one that predicts left-out rows best."""
    variance = features.var(axis=0)
    floor = np.median(variance, axis=1, keepdims=True) / 10 + np.float32(1e-12)
    scaler = Scaler(features.mean(axis=0), np.sqrt(variance + floor))
    rows, blocks = scaler(features), features.shape[1]
    values, vectors = np.linalg.eigh((rows @ rows.T).astype(np.float64) / blocks + _INTERCEPT)
    centred = targets - targets.mean(axis=0)
    turned, squares = vectors.T @ centred, np.square(vectors)
    shared = [np.flatnonzero(groups == group) for group in np.flatnonzero(np.bincount(groups) > 1)]
    sizes = np.bincount(groups)[groups, None]
    sums = centred.copy()
    for members in shared:
        sums[members] = centred[members].sum(axis=0)
    others = -sums / (len(rows) - sizes)  # the mean of the other groups

    def solve(penalty: float) -> tuple[float, Scores, Scores]:
        inverse = 1 / (values.clip(min=0) + penalty)
        dual = vectors @ (inverse[:, None] * turned)
        misses = dual / (squares @ inverse)[:, None]
        for members in shared:
            misses[members] = np.linalg.solve(
                (vectors[members] * inverse) @ vectors[members].T, dual[members]
            )
        return penalty, dual, centred - misses - others

    def agreement(solution: tuple[float, Scores, Scores]) -> float:
        """Whatever their scale, which calibration sets later."""
        return float((solution[2] * centred).sum() / (np.linalg.norm(solution[2]) + 1e-12))

    penalty, dual, left_out = max(map(solve, _PENALTIES.tolist()), key=agreement)
    weights = (dual.T.astype(np.float32) @ rows).astype(np.float64) / blocks
    return Ridge(scaler, penalty, weights, _INTERCEPT * dual.sum(axis=0), left_out)
