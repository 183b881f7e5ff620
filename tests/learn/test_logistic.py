import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from sayso.learn.logistic import Prior, solve_logistic


@pytest.mark.parametrize(("rows", "options", "size"), [(0, 2, 1), (5, 2, 30), (200, 7, 1), (40, 1, 1)])
def test_newtons_method_finds_what_a_general_optimiser_does(rows, options, size):
    rng = np.random.default_rng(rows)
    labels = rng.integers(options, size=rows)
    # The last term points away from the labels, so its weight ends at its bound.
    signal = np.array([1, 0.3, -1])[:, None, None] * np.eye(options)[labels]
    terms = size * (signal + rng.normal(size=(3, rows, options)))
    prior = Prior(*np.array([(1, 0.3, 0.02), (0, 5, -np.inf), (3, 5, 0), *[(0, 0.8, -np.inf)] * options]).T)

    def loss(at):
        logits = np.einsum("t,tro->ro", at[:3], terms) + at[3:]
        likelihood = log_softmax(logits, axis=1)[np.arange(rows), labels].sum()
        return np.square((at - prior.mean) / prior.deviation).sum() / 2 - likelihood

    slow = minimize(loss, prior.mean, bounds=[(least, None) for least in prior.minimum], tol=1e-10)
    found = solve_logistic(terms, labels, prior)
    assert (found >= prior.minimum).all()
    assert loss(found) < slow.fun + 0.01
