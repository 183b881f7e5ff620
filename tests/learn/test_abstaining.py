import numpy as np
import pytest

from sayso.decide.fit import NEVER
from sayso.learn.abstaining import held_out_count, last_passing, plan_thresholds, rows_to_pass
from sayso.learn.field_fit import fit_field
from sayso.learn.heads import FieldData
from sayso.learn.promise import Promise

PROMISE = Promise(0.05)


def answers(rng, rows, floor):
    """Confidence c is uniform on 0.5 to 1, and is wrong with chance floor + (1 - c) / 2."""
    confidence = rng.uniform(0.5, 1, rows)
    return confidence, rng.random(rows) < floor + (1 - confidence) / 2


def clear_task(rows, copies=1):
    labels = np.random.default_rng(0).integers(2, size=rows).repeat(copies)
    scores = np.log(np.eye(2)[labels] * 0.8 + 0.1)
    return FieldData(
        scores, np.zeros((len(labels), 0, 0), np.float32), labels, np.arange(rows).repeat(copies)
    )


@pytest.mark.parametrize(("rows", "wrong"), [(45, 0), (77, 1), (105, 2), (306, 10)])
def test_the_test_is_the_exact_binomial_one(rows, wrong):
    def passes(count):
        return last_passing(np.zeros(1), np.ones(count), np.arange(count) < wrong, 0.05) is not None

    assert (passes(rows - 1), passes(rows)) == (False, True)


def test_the_first_failure_ends_the_search():
    confidence = np.repeat([0.9, 0.8, 0.7], [50, 5, 1000])
    assert last_passing(np.array([0.9, 0.8, 0.7]), confidence, confidence == 0.8, 0.05) == 0.9


@pytest.mark.parametrize(("floor", "least_promises"), [(0, 150), (0.101, 0)])
def test_the_promise_fails_at_most_one_time_in_ten(floor, least_promises):
    rng, errors = np.random.default_rng(0), []
    for _ in range(200):
        planned = plan_thresholds(*answers(rng, 200, floor), 400, 0.1)
        threshold = last_passing(planned, *answers(rng, 400, floor), 0.1)
        if threshold is not None:
            errors.append(floor + (1 - max(threshold, 0.5)) / 4)
    assert len(errors) >= least_promises
    assert sum(error > 0.1 for error in errors) <= 20


def test_rows_are_held_out_only_if_they_could_pass():
    assert rows_to_pass(0.05) == 45
    assert [held_out_count(rows, 0.05) for rows in (1, 67, 68, 300)] == [0, 0, 45, 200]


def test_the_head_that_passed_never_saw_the_held_out_rows():
    data = clear_task(300)
    found = fit_field(data, PROMISE)
    data.labels[found.held_out[0]] ^= 1
    again = fit_field(data, PROMISE)
    assert again.held_out.tolist() == found.held_out.tolist()
    assert again.estimate.apply(data).tolist() == found.estimate.apply(data).tolist()


def test_copies_are_no_evidence_and_the_labels_asked_for_are_enough():
    found = fit_field(clear_task(30, copies=20), PROMISE)
    assert found.threshold == NEVER
    assert 68 <= found.offers[0].labels_needed <= 300
    assert fit_field(clear_task(found.offers[0].labels_needed), PROMISE).threshold < 1
