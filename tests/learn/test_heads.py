from dataclasses import replace

import numpy as np
import pytest

from sayso.decide.head import softmax
from sayso.learn import linear
from sayso.learn.field_fit import fit_field
from sayso.learn.field_summary import cross_validate
from sayso.learn.heads import ADAPTED, FieldData, estimate_head
from sayso.learn.linear import fit_discriminant, fit_ridge, folds, scale_features


def task(rows, seed=0, *, options=3, sharpness=1.0, bias=0.0, signal=0.0, width=16):
    """The scores are the true log-probabilities, before `sharpness` and `bias`. Only the first block has `signal`."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(options, size=rows)
    logits = 1.5 * (1.5 * np.eye(options)[labels] + rng.normal(size=(rows, options)))
    features = rng.normal(size=(rows, 2, width)).astype(np.float32)
    features[:, 0] += signal * np.eye(width)[labels]
    scores = np.log(softmax(sharpness * logits + bias * np.eye(options)[0]))
    return FieldData(scores, 100 + 10 * features, labels, np.arange(rows))


def accuracy(logits, data):
    return (logits.argmax(axis=1) == data.labels).mean()


def test_left_out_predictions_match_refitting_without_the_group():
    data = task(20, signal=2)
    groups, targets = np.minimum(data.groups, 16), np.eye(3)[data.labels]
    space = scale_features(data.features)
    ridge = fit_ridge(space, targets, groups, np.array([0.3]))
    rows = space.rows.astype(np.float64) / np.sqrt(2)

    def refit(kept):
        x, y = rows[kept] - rows[kept].mean(axis=0), targets[kept] - targets[kept].mean(axis=0)
        return (rows - rows[kept].mean(axis=0)) @ np.linalg.solve(x.T @ x + 0.3 * np.eye(32), x.T @ y)

    for group in range(17):
        assert ridge.left_out[groups == group] == pytest.approx(
            refit(groups != group)[groups == group], abs=2e-3
        )
    whole = space.rows @ space.weights(ridge.dual).T + ridge.offset
    assert whole == pytest.approx(refit(groups >= 0), abs=2e-3)


def test_the_discriminant_matches_whitening_the_features_themselves():
    data = task(20, signal=2)
    space = scale_features(data.features)
    found = fit_discriminant(space, np.eye(4)[data.labels], data.groups)
    rows = space.rows.astype(np.float64) / np.sqrt(2)

    def refit(kept):
        means = np.stack([rows[kept & (data.labels == label)].mean(axis=0) for label in range(3)])
        spread = (rows - means[data.labels])[kept]
        turned = np.linalg.solve(spread.T @ spread + 0.3 * np.eye(32), means.T)
        return np.pad(rows @ turned / np.sqrt(np.diag(means @ turned)), [(0, 0), (0, 1)])

    assert space.rows @ space.weights(found.dual).T == pytest.approx(refit(data.groups >= 0), abs=1e-4)
    assert found.left_out[::10] == pytest.approx(refit(data.groups % 10 > 0)[::10], abs=1e-4)


def test_conjugate_gradients_match_the_exact_solver(monkeypatch):
    train, test = (task(rows, rows, sharpness=0, signal=2.5, width=150) for rows in (400, 1000))
    targets, rows = np.eye(3)[train.labels], np.arange(0, 400, 2)
    exact, expected = scale_features(train.features), softmax(estimate_head(train).apply(test))
    monkeypatch.setattr(linear, "MAX_EXACT", 40)
    monkeypatch.setattr(linear, "_RANK", 30)
    approximate = scale_features(train.features)
    assert approximate.factor.shape == (400, 30)
    kept = np.arange(400)[:, None] % 2 == 0
    gram = exact.rows[rows] @ exact.rows[rows].T / 2
    for space, error in ((exact, 1e-3), (approximate, 0.1)):
        dual = np.linalg.solve(gram + 0.3 * np.eye(200), targets[rows])
        solved = space.solve((kept * targets)[:, None], kept, 0.3)[:, 0]
        assert np.linalg.norm(solved[rows] - dual) < error * np.linalg.norm(dual)
        assert not solved[1::2].any()
    found = softmax(estimate_head(train).apply(test))
    assert np.abs(found - expected).mean() < 0.02
    assert accuracy(found, test) == pytest.approx(accuracy(expected, test), abs=0.015)


def test_features_that_are_all_alike_are_solved(monkeypatch):
    monkeypatch.setattr(linear, "MAX_EXACT", 20)
    monkeypatch.setattr(linear, "_RANK", 10)
    data = task(60)
    assert np.isfinite(estimate_head(replace(data, features=0 * data.features)).apply(data)).all()


def test_overconfidence_is_undone():
    assert estimate_head(task(1000, sharpness=4)).head.scale == pytest.approx(0.25, rel=0.15)


def test_a_bias_is_undone_without_features():
    train, test = task(100, bias=6), task(1000, 1, bias=6)
    estimate = estimate_head(replace(train, features=train.features[:, :0]))
    assert (estimate.method, estimate.blocks) == ("bias", 0)
    assert accuracy(test.scores, test) < 0.55 < 0.72 < accuracy(estimate.apply(test), test)


def test_features_alone_give_a_calibrated_head():
    train, test = (task(rows, rows, sharpness=0, signal=2) for rows in (300, 2000))
    estimate = estimate_head(train)
    logits = estimate.apply(test)
    assert estimate.method == "head"
    assert accuracy(logits, test) > 0.8
    assert softmax(logits).max(axis=1).mean() == pytest.approx(accuracy(logits, test), abs=0.04)


def test_noise_in_many_features_is_not_learnt():
    test = task(1000, width=500)
    found = [accuracy(estimate_head(task(32, seed, width=500)).apply(test), test) for seed in range(1, 9)]
    assert np.mean(found) > accuracy(test.scores, test) - 0.03
    noise = task(60, sharpness=0, width=500)
    assert accuracy(cross_validate(noise, fit_field(noise))[0], noise) < 0.5


def test_an_option_without_labels_can_still_win():
    data = task(60, signal=1)
    estimate = estimate_head(data.take(np.flatnonzero(data.labels != 2)))
    clear = replace(data.take(np.arange(1)), scores=np.array([[-12.0, -12.0, 0.0]]))
    assert estimate.apply(clear).argmax() == 2


def test_a_scale_is_learnt_better_for_its_order():
    def scale(rows, seed):
        data = task(rows, seed, options=7, sharpness=0, width=64)
        data.features[:, :, :8] += 10 * data.labels[:, None, None] / 2
        return data

    train, test = scale(70, 0), scale(1000, 1)
    plain, ordered = (estimate_head(replace(train, ordered=flag)).apply(test) for flag in (False, True))
    errors = [np.abs(logits.argmax(axis=1) - test.labels).mean() for logits in (plain, ordered)]
    assert errors[1] < 0.95 * errors[0]


def test_early_blocks_stand_alone_only_where_nothing_is_lost():
    enough = estimate_head(replace(task(300, sharpness=0, signal=3), early_blocks=1))
    assert (enough.head.scale, enough.blocks) == (0, 1)
    assert estimate_head(replace(task(300, signal=1), early_blocks=1)).head.scale > 0


def test_a_group_never_straddles_a_fold():
    groups = np.random.default_rng(0).integers(12, size=50)
    splits = list(folds(groups))
    assert sorted(np.concatenate([outside for _, outside in splits])) == list(range(50))
    assert not any(set(groups[inside]) & set(groups[outside]) for inside, outside in splits)


@pytest.mark.parametrize("labels", [4, 8, 16, 32])
def test_few_labels_do_no_harm_to_calibrated_scores(labels):
    test = task(1000, width=100)
    found = [estimate_head(replace(task(labels, seed, width=100), trust=ADAPTED)) for seed in range(1, 13)]
    assert np.mean([accuracy(each.apply(test), test) for each in found]) > accuracy(test.scores, test) - 0.02
