"""Rare options, promises of recall, and chosen rows, on arrays."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from sayso.arrays import ints
from sayso.decide.fit import NEVER
from sayso.decide.guard import UNSURE, Guard
from sayso.decide.head import softmax
from sayso.learn.abstaining import errors_allowed
from sayso.learn.field_fit import fit_field
from sayso.learn.heads import FieldData
from sayso.learn.promise import Promise
from sayso.learn.recall import flag_cutoff, held_out_cases


def flags(rows, every, seed=0, *, gap=2.5, lean=-0.8):
    """One row in `every` is a yes. The model says yes to most of those, and to a fifth of the others."""
    labels = (np.arange(rows) % every == every // 2).astype(np.int64)
    yes = gap * labels + lean + np.random.default_rng(seed).normal(size=rows)
    scores = np.log(softmax(np.c_[np.zeros(rows), 2 * yes]))
    return FieldData(scores, np.zeros((rows, 0, 0), np.float32), labels, np.arange(rows))


FRESH = flags(20_000, 40, seed=99)
CASES, OWN_YES = FRESH.labels == 1, FRESH.scores.argmax(axis=1) == 1


@pytest.mark.parametrize("every", [40, 200])  # with two cases, and with none
def test_a_rare_flag_keeps_the_models_own_yeses(every):
    found = fit_field(flags(80, every))
    logits, answers, abstained = found.answers(FRESH)
    assert logits.argmax(axis=1)[CASES].mean() < 0.6 < 0.9 < answers[CASES].mean()
    assert answers[OWN_YES].all()
    assert not answers[~OWN_YES].any() and not abstained.any()


def test_under_a_promise_its_look_alikes_are_abstained_on_and_the_rest_answered():
    _, answers, abstained = fit_field(flags(150, 40), Promise(0.1)).answers(FRESH)
    assert answers[OWN_YES].all()
    assert abstained[OWN_YES & ~CASES].mean() > 0.9
    assert not abstained[~OWN_YES].any()


def test_a_flag_that_the_labels_show_to_be_found_is_left_to_the_head():
    found = fit_field(flags(1000, 21, gap=6, lean=0))
    assert not found.guard.rare
    test = flags(2000, 20, seed=1, gap=6, lean=0)
    assert (found.answers(test)[1] == test.labels).mean() > 0.98


def test_a_model_that_says_yes_to_everything_keeps_only_its_likelier_yeses():
    test = flags(4000, 40, seed=1, lean=5)
    answers = fit_field(flags(400, 41, lean=5)).answers(test)[1]
    assert answers.mean() < 0.5 < 0.95 < answers[test.labels == 1].mean()


@pytest.mark.parametrize(("label", "lean"), [(1, -3), (0, 3)])
def test_labels_that_are_all_alike_overrule_a_model_that_always_disagrees(label, lean):
    data = flags(20, 2, gap=0, lean=30 * lean)
    data = replace(data, scores=np.log(softmax(data.scores / 100)), labels=np.full(20, label))
    assert (data.scores.argmax(axis=1) != label).all()
    assert (fit_field(data).answers(data)[1] == label).all()


def test_a_model_with_no_answers_of_its_own_gives_a_rare_option_that_comes_close():
    logits, answers, _ = fit_field(replace(flags(200, 41), own_answers=False)).answers(FRESH)
    assert answers.tolist() == (softmax(logits)[:, 1] >= 0.25).tolist()


def test_a_guard_worked_out_by_hand():
    cases = [  # the model's own answer, the fitted probabilities, the answer, and whether it is sure
        (0, [0.9, 0.05, 0.04, 0.01], 0, True),
        (1, [0.9, 0.05, 0.04, 0.01], 1, False),
        (1, [0.9, 0.04, 0.05, 0.01], 0, True),
        (0, [0.6, 0.3, 0.09, 0.01], 0, False),
        (1, [0.6, 0.25, 0.11, 0.04], 2, False),
        (0, [0.59, 0.01, 0.1, 0.3], 3, False),
    ]
    own, fitted, expected, sure = map(list, zip(*cases, strict=True))
    chosen, confidence, contested = Guard({1: 0.05}, {2: 0.095, 3: 0.2}).choose(
        np.eye(4)[own], np.log(fitted)
    )
    assert chosen.tolist() == expected
    assert confidence == pytest.approx(np.where(sure, 0.9, UNSURE))
    assert contested.tolist() == [False] * 5 + [True]


@pytest.mark.parametrize(("share", "risk"), [(0.05, 0.1), (0.3, 0.02)])
def test_the_errors_allowed_are_the_binomial_tests(share, risk):
    slow = [sum(binom.cdf(np.arange(rows + 1), rows, share) <= risk) - 1 for rows in range(300)]
    assert errors_allowed(ints(range(300)), share, risk).tolist() == slow


@pytest.mark.parametrize("cases", [22, 30, 70, 400])
def test_a_recall_is_broken_at_most_one_time_in_ten(cases):
    """On uniform probabilities, the cutoff is the share that is missed, and its rank gives the exact chance."""
    held = held_out_cases(cases, 0.9, 0.1)
    rank = round(flag_cutoff(np.arange(held, 0.0, -1), 0.9, 0.1))
    assert 0.04 < binom.cdf(rank - 1, held, 0.1) <= 0.1
    assert (held_out_cases(21, 0.9, 0.1), flag_cutoff(np.ones(21), 0.9, 0.1)) == (0, None)


@pytest.mark.parametrize("max_error", [None, 0.01])
def test_a_recall_is_kept_by_the_answers_themselves(max_error):
    found = fit_field(flags(4000, 41), Promise(max_error, {1: 0.9}))
    _, answers, abstained = found.answers(FRESH)
    assert answers[CASES].mean() > 0.9 and answers.mean() < 0.35
    if max_error is None:
        assert not abstained.any()
    else:
        assert abstained.mean() < 0.4
        assert (answers != FRESH.labels)[~abstained].mean() < max_error


def test_too_few_cases_for_a_recall_abstain_on_everything():
    found = fit_field(flags(400, 40), Promise(None, {1: 0.9}))
    assert (found.threshold, found.cases) == (NEVER, {1: 10})


def test_every_row_may_be_needed_for_the_test():
    data = flags(43, 2).take(np.arange(1, 42))
    found = fit_field(data, Promise(None, {1: 0.89}))
    assert len(found.held_out) == 41


@pytest.mark.parametrize("promise", [Promise(0.05), Promise(None, {1: 0.9})])
def test_chosen_rows_teach_but_never_test(promise):
    data = flags(400, 2, gap=8, lean=-4)
    assert fit_field(replace(data, chosen=np.arange(400) >= 30), promise).threshold == NEVER
    chosen = np.arange(400) % 3 == 0
    for fixed in (None, np.arange(400) < 200):
        held_out = fit_field(replace(data, chosen=chosen), promise, fixed).held_out
        assert len(held_out) and not chosen[held_out].any()


def test_a_smaller_risk_takes_more_rows():
    data = flags(90, 2, gap=12, lean=-6)
    assert [fit_field(data, Promise(0.05, risk=risk)).threshold == NEVER for risk in (0.1, 0.02)] == [
        False,
        True,
    ]


def test_what_a_failed_promise_offers_can_then_be_promised():
    def task(rows, seed):
        return flags(rows, 2, seed, gap=2.4, lean=-1.2)

    offers = fit_field(task(150, 0), Promise(0.02)).offers
    assert [offer.max_error for offer in offers] == [0.02, 0.05, 0.1, 0.15, 0.2, 0.3]
    assert (offers[-1].labels_needed, offers[-1].answered) == (150, 1)
    offer, test = offers[2], task(2000, 9)
    found = [fit_field(task(offer.labels_needed, seed), Promise(0.1)) for seed in range(1, 8)]
    answered = np.median([1 - each.answers(test)[2].mean() for each in found])
    assert answered == pytest.approx(offer.answered, abs=0.15)


def test_chosen_rows_neither_make_a_rare_flag_common_nor_are_ignored():
    data = flags(500, 2, gap=1)
    order = np.argsort(data.labels, kind="stable")
    enriched = replace(data.take(order[100:400]), chosen=np.arange(300) >= 150)
    assert 1 in fit_field(enriched).guard.rare
    unlucky = replace(data.take(np.r_[order[:12], 400:500]), chosen=np.arange(112) >= 12)
    assert not fit_field(unlucky).guard.rare
