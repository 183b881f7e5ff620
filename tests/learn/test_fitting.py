import math

import pytest

from sayso import Choice, SaysoError
from sayso.learn.example_reader import read_examples
from sayso.learn.fitting import fit_examples
from sayso.schema import read_schema
from tests.learn.tickets import SCHEMA, TEAMS, tickets

STATE = "x1 PARCEL LOST PARCEL LOST"


def probabilities(model):
    return [p for answer in model.decide(STATE).answers.values() for p in answer.probabilities.values()]


def test_order_and_copies_of_rows_change_nothing(tiny_model):
    rows, calls = tickets(30), []
    once = tiny_model.fit(rows, SCHEMA)
    thrice = tiny_model.fit(rows[::-1] * 3, SCHEMA, progress=lambda *counts: calls.append(counts))
    assert probabilities(thrice) == probabilities(once)
    assert thrice.fit_summary.fields == once.fit_summary.fields
    assert "repeat another's text: 60" in thrice.fit_summary.notes[0]
    assert calls == [(done, 30) for done in range(1, 31)]


def test_near_copies_cannot_make_noise_look_learnable(tiny_model):
    rows = tickets(60)
    rows += [{**row, "state": row["state"] + " " * spaces} for row in rows for spaces in (1, 2)]
    anger = tiny_model.fit(rows, SCHEMA).fit_summary.fields["anger"]
    assert anger.labels == 60
    assert anger.after.accuracy < 0.55


@pytest.mark.parametrize("count", [1, 2, 7, 13])
def test_a_few_labels_give_modest_probabilities(tiny_model, count):
    rows = [{**row, "gold": {"team": "billing", "only": "one"}} for row in tickets(count)]
    fitted = tiny_model.fit(rows, {"team": SCHEMA["team"], "only": Choice("Which?", ["one"])})
    decision = fitted.decide(STATE)
    assert math.fsum(decision["team"].probabilities.values()) == pytest.approx(1)
    assert min(decision["team"].probabilities.values()) > 0.005
    assert decision["only"].probabilities == {"one": 1}
    assert fitted.fit_summary.fields["team"].unseen == list(TEAMS)[1:]


def test_a_promise_that_cannot_be_made_is_a_warning_and_abstention(tiny_model):
    with pytest.warns(UserWarning) as caught:
        fitted = tiny_model.fit(tickets(40), SCHEMA, max_error=0.05)
    team, _, anger = (str(warning.message) for warning in caught)
    assert f"About {fitted.fit_summary.fields['team'].labels_needed} would" in team
    assert "wrong too often" in anger
    answer = fitted.decide(STATE)["team"]
    assert (answer.value, answer.abstained, answer.calibrated) == ("shipping", True, True)


def test_fitting_again_starts_afresh(tiny_model):
    first = tiny_model.fit(tickets(20), SCHEMA)
    assert probabilities(first.fit(tickets(20, seed=1))) == probabilities(
        tiny_model.fit(tickets(20, seed=1), SCHEMA)
    )


@pytest.mark.parametrize("max_error", [0, 0.0, 1, 5, -0.1, math.nan, "5%", True])
def test_max_error_is_a_share(tiny_model, max_error):
    with pytest.raises(SaysoError, match="between 0 and 1"):
        tiny_model.fit(tickets(2), SCHEMA, max_error=max_error)


def test_too_many_states_are_refused_before_any_runs(tiny_model):
    with pytest.raises(SaysoError, match="at most 10,000"):
        tiny_model.fit(tickets(10_001), SCHEMA, progress=pytest.fail)


def test_states_and_solving_report_their_progress_apart(tiny_model):
    states, steps = [], []
    examples = read_examples(tickets(20), read_schema(SCHEMA))
    fit_examples(
        tiny_model.jobs.engine, examples, 0.5, False, lambda *n: states.append(n), lambda *n: steps.append(n)
    )
    assert states == [(done, 20) for done in range(1, 21)]
    assert steps == sorted(steps)
    assert (steps[0], steps[1], steps[-1]) == ((0, 15), (1, 15), (15, 15))
