from itertools import islice

import numpy as np

from sayso.learn.active_learning import Pool, choose_rows, choose_texts
from sayso.learn.linear import fit_scaler
from sayso.schema import read_schema
from tests.learn.tickets import SCHEMA


def features(rows, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, 2, 16)).astype(np.float32)


def test_it_matches_solving_afresh_for_each_choice():
    rng = np.random.default_rng(1)
    pool = Pool([rng.dirichlet(np.ones(options), 40) for options in (2, 5)], features(40))
    rows = fit_scaler(pool.features)(pool.features).astype(np.float64)
    gram, labelled = rows @ rows.T / 2, [3, 7]

    def variance(i):
        inner = gram[np.ix_(labelled, labelled)] + 0.3 * np.eye(len(labelled))
        return gram[i, i] - gram[i, labelled] @ np.linalg.solve(inner, gram[labelled, i])

    most = np.quantile([variance(i) for i in range(40) if i not in labelled], 0.25)

    def worth(i):
        gaps = [sorted(p[i])[-1] - sorted(p[i])[-2] for p in pool.probabilities]
        needs = [sum(p[i] / (p[labelled].sum(axis=0) + 1)) for p in pool.probabilities]
        return min(variance(i), most) * sum((1 - gap) * need for gap, need in zip(gaps, needs, strict=True))

    picks = list(choose_rows(pool, [3, 7]))
    for pick in picks[:15]:
        assert pick == max(set(range(40)) - set(labelled), key=worth)
        labelled.append(pick)
    assert sorted(picks) == sorted(set(range(40)) - {3, 7})


def test_it_looks_for_an_option_that_has_no_labels():
    probabilities = np.tile([0.5, 0.499, 0.001], (200, 1))
    probabilities[[120, 150, 180]] = 0.7, 0.05, 0.25
    assert set(islice(choose_rows(Pool([probabilities], features(200)), range(100)), 3)) == {120, 150, 180}


def test_a_copy_of_a_chosen_text_waits():
    twins = np.repeat(features(10), 2, axis=0)
    picks = islice(choose_rows(Pool([np.full((20, 2), 0.5)], twins), []), 10)
    assert len({pick // 2 for pick in picks}) == 10


def test_a_text_that_no_fit_could_read_is_passed_over(tiny_model):
    texts = ["late", "word " * 20_000, "charged"]
    assert sorted(choose_texts(tiny_model.jobs.decider, read_schema(SCHEMA), texts, ["lost"], 3)) == [0, 2]
