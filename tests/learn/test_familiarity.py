import numpy as np
import pytest

from sayso.learn.familiarity import estimate_familiarity, other_texts

RNG = np.random.default_rng(0)
KINDS = RNG.normal(size=(40, 2, 64))
OTHERS = (KINDS[2 + np.arange(130) % 38] + RNG.normal(size=(130, 2, 64))).astype(np.float32)


def texts(kind, count, seed):
    return (0.6 * KINDS[kind] + np.random.default_rng(seed).normal(size=(count, 2, 64))).astype(np.float32)


@pytest.mark.parametrize("count", [20, 80, 600])
def test_few_texts_of_the_same_kind_are_unfamiliar_and_most_others_are(count):
    fits = [
        estimate_familiarity((1, 2), texts(0, count, seed), OTHERS, np.zeros(count, bool))
        for seed in range(5)
    ]
    own, other = (np.mean([fit.unfamiliar(texts(kind, 1000, 9)) for fit, _ in fits]) for kind in (0, 1))
    assert own < 0.05 < 0.8 < other
    assert np.mean([unlike for _, unlike in fits]) <= 0.03
    assert fits[0][0].unfamiliar(np.zeros((1, 2, 64), np.float32))


def test_chosen_oddities_do_not_loosen_the_limit():
    means, chosen = np.concatenate([texts(0, 100, 0), OTHERS[:20] + 0.1]), np.arange(120) >= 100
    marked, unmarked = (
        estimate_familiarity((1, 2), means, OTHERS, flags)[0] for flags in (chosen, chosen & False)
    )
    assert marked.limit < unmarked.limit - 0.1


def test_the_other_texts_are_distinct():
    assert len(set(other_texts())) == len(other_texts()) > 100
