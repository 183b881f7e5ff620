"""Solves a small logistic model by Newton's method: a weighted sum of some logits, plus a bias for each option."""

from dataclasses import dataclass

import numpy as np

from sayso.arrays import Ints, Scores

_TOLERANCE = 1e-3  # nats, over all the rows, that another step would gain
_MAX_STEPS = 50


@dataclass(frozen=True, eq=False)
class Prior:
    """A normal prior on each term's weight and then on each option's bias, and the least that each may be."""

    mean: Scores
    deviation: Scores
    minimum: Scores


def solve_logistic(terms: Scores, labels: Ints, prior: Prior, start: Scores | None = None) -> Scores:
    """The maximum a posteriori weights and biases, end to end. `terms` is [terms, rows, options]."""
    count, each, precision = len(terms), np.arange(len(labels)), prior.deviation**-2
    observed = np.r_[terms[:, each, labels].sum(axis=1), np.bincount(labels, minlength=terms.shape[2])]
    terms = np.ascontiguousarray(terms.swapaxes(1, 2))  # NumPy reduces a short last axis slowly
    flat = terms.reshape(count, terms[0].size)

    def loss(at: Scores) -> tuple[float, Scores]:
        logits = (at[:count] @ flat).reshape(terms.shape[1:]) + at[count:, None]
        weights = np.exp(logits - (top := logits.max(axis=0)))
        sums = weights.sum(axis=0)
        total = (np.log(sums) + top).sum() - at @ observed + precision @ np.square(at - prior.mean) / 2
        return float(total), weights / sums

    found = prior.mean if start is None else start
    least, probabilities = loss(found)
    for _ in range(_MAX_STEPS):
        weighted = terms * probabilities
        expected = np.concatenate([weighted.sum(axis=1), probabilities])  # [terms + options, rows]
        gradient = (totals := expected.sum(axis=1)) - observed + precision * (found - prior.mean)
        moments = np.diag(totals)
        moments[:count, :count] = weighted.reshape(flat.shape) @ flat.T
        moments[:count, count:] = weighted.sum(axis=2)
        moments[count:, :count] = moments[:count, count:].T
        hessian = moments - expected @ expected.T + np.diag(precision)
        free, step = (found > prior.minimum) | (gradient < 0), np.zeros(len(found))
        step[free] = np.linalg.solve(hessian[free][:, free], gradient[free])
        while gradient @ step > 2 * _TOLERANCE:
            total, after = loss(tried := np.maximum(found - step, prior.minimum))
            if total < least:
                found, least, probabilities = tried, total, after
                break
            step /= 2
        else:
            break
    return found
