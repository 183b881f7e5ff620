"""How a fit is applied."""

import enum
from dataclasses import replace

import numpy as np
import pytest

from sayso import Choice, Model, SaysoError, SchemaError, Score, YesNo
from sayso.decide.fit import FittedField
from sayso.decide.head import Head, Scaler
from sayso.jobs import Jobs
from tests.learn.tickets import SCHEMA, TEAMS, tickets

STATE = "x1 PARCEL LOST PARCEL LOST"
FAMILIAR = "0-150 PARCEL LOST PARCEL LOST"
SPAM = YesNo("Is it spam?")


def close(answer, other):
    return answer.probabilities == pytest.approx(other.probabilities, abs=1e-4)


def without(name, rows):
    return [{**row, "gold": {k: v for k, v in row["gold"].items() if k != name}} for row in rows]


@pytest.fixture(scope="module")
def fitted(tiny_model):
    return tiny_model.fit(without("anger", tickets(150)), SCHEMA, max_error=0.1)


def test_a_fit_learns_and_leaves_its_model_alone(tiny_model, fitted):
    rows = tickets(190)[150:]
    before, after = tiny_model.evaluate(rows, SCHEMA), fitted.evaluate(rows)
    assert before["team"].accuracy < 0.7
    for name in ("team", "urgent"):
        assert after[name].accuracy > 0.9 and after[name].log_loss < before[name].log_loss / 2
        assert (before[name].calibrated, after[name].calibrated) == (False, True)
        assert after[name].answered > 0.8
    assert fitted.runtime is tiny_model.runtime
    assert (tiny_model.schema, tiny_model.fit_summary, dict(fitted.schema)) == (None, None, SCHEMA)


def test_a_field_without_labels_stays_raw_and_costs_nothing_more(tiny_model, fitted):
    plain, decision = tiny_model.decide(STATE, SCHEMA), fitted.decide(STATE)
    assert close(decision["anger"], plain["anger"])
    assert not decision["anger"].calibrated
    assert decision.usage.forward_passes == 1
    assert decision.usage.tokens_run <= plain.usage.tokens_run


@pytest.mark.parametrize("settings", [{}, {"isolate": True}, {"scoring": "likelihood"}])
def test_a_fitted_question_gets_the_same_probabilities_however_it_is_asked(tiny_model, fitted, settings):
    team = Choice(SCHEMA["team"].instructions, reversed(TEAMS))
    decision = fitted.decide(STATE, {"spam": SPAM, "renamed": team}, **settings)
    assert close(decision["renamed"], fitted.decide(STATE)["team"])
    assert list(decision["renamed"].probabilities) == list(reversed(TEAMS))
    assert close(decision["spam"], tiny_model.decide(STATE, {"spam": SPAM}, **settings)["spam"])
    assert (decision["renamed"].calibrated, decision["spam"].calibrated) == (True, False)


def test_likelihoods_are_the_models_own(tiny_model, fitted):
    plain, decision = (model.decide(STATE, SCHEMA, scoring="likelihood") for model in (tiny_model, fitted))
    assert decision["team"].log_likelihoods == pytest.approx(plain["team"].log_likelihoods, abs=1e-3)
    assert close(decision["anger"], plain["anger"])


def test_swapped_names_follow_their_questions(fitted):
    swapped = fitted.decide(STATE, {"team": SCHEMA["urgent"], "urgent": SCHEMA["team"]})
    assert close(swapped["urgent"], fitted.decide(STATE)["team"])


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (Choice("Who?", TEAMS.keys()), "its wording was 'Which team"),
        (Choice(SCHEMA["team"].instructions, [*TEAMS, "legal"]), "'legal' is new"),
        (Choice(SCHEMA["team"].instructions, ["billing", "shipping"]), "'technical' is missing"),
        (Choice(SCHEMA["team"].instructions, TEAMS), "descriptions differ"),
        (Score(SCHEMA["team"].instructions, TEAMS.keys()), "that was a Choice"),
    ],
)
def test_a_changed_question_is_an_error(fitted, question, message):
    with pytest.raises(SchemaError, match=f"'team' is not the question that was fitted: .*{message}"):
        fitted.decide(STATE, {"team": question})


def test_questions_that_only_a_name_tells_apart(tiny_model):
    bare = Choice("", ["low", "high"])
    rows = [{"state": f"text {i}", "gold": {"a": True, "b": False, "risk": "low"}} for i in range(30)]
    fitted = tiny_model.fit(rows, {"a": SPAM, "b": SPAM, "risk": bare})
    assert fitted.decide("text 99").values == {"a": True, "b": False, "risk": "low"}
    assert not fitted.decide(STATE, {"cost": bare})["cost"].calibrated
    with pytest.raises(SchemaError, match="both ask this question"):
        fitted.decide(STATE, {"c": SPAM})


def test_raw_probabilities_are_the_base_models(tiny_model, fitted):
    raw, plain = fitted.decide(STATE, calibrated=False), tiny_model.decide(STATE, SCHEMA)
    assert all(close(raw[name], plain[name]) and not raw[name].calibrated for name in SCHEMA)


def test_a_temperature_ends_calibration_but_not_the_promise(fitted):
    usual, flat = (fitted.decide(FAMILIAR, temperature=t)["team"] for t in (1, 1000))
    assert flat.probability < 0.4 < usual.probability
    assert (flat.value, flat.calibrated, flat.abstained) == (usual.value, False, False)


def test_a_cut_state_is_outside_the_promise(fitted):
    answer = fitted.decide(STATE * fitted.runtime.info.context, truncate=True)["team"]
    assert (answer.calibrated, answer.abstained) == (False, True)


def test_packing_changes_nothing(fitted):
    states = [row["state"] for row in tickets(6, seed=2)] + [""]
    for state, decision in zip(states, fitted.decide_many(states), strict=True):
        assert close(decision["urgent"], fitted.decide(state)["urgent"])


def test_an_isolated_fit_stays_isolated(tiny_model):
    fitted = tiny_model.fit(without("anger", tickets(30)), SCHEMA, isolate=True)
    shared, isolated = fitted.decide(STATE), fitted.decide(STATE, isolate=True)
    assert close(shared["team"], isolated["team"])
    assert close(isolated["anger"], tiny_model.decide(STATE, SCHEMA, isolate=True)["anger"])


def test_heads_on_early_layers_ask_for_nothing_deeper(tiny_model, fitted, monkeypatch):
    rng, fit, width = np.random.default_rng(0), fitted.jobs.decider.fit, tiny_model.runtime.info.width
    scaler = Scaler(np.zeros((2, width), np.float32), np.ones((2, width), np.float32))
    head = Head(0.0, np.zeros(3), scaler, rng.normal(size=(3, 2 * width)).astype(np.float32))
    fields = {**fit.fields, "team": FittedField(head, (1,), None)}
    early = Model(Jobs(tiny_model.jobs.engine, replace(fit, fields=fields)))
    together, requests, run = early.decide(STATE), [], early.runtime.run
    monkeypatch.setattr(early.runtime, "run", lambda given: requests.extend(given) or run(given))
    assert close(early.decide(STATE, {"team": SCHEMA["team"]})["team"], together["team"])
    assert [(list(request.layers), list(request.picks)) for request in requests] == [([1], [])]


def test_only_a_fitted_model_holds_a_schema(tiny_model):
    with pytest.raises(SaysoError, match="There is no schema"):
        tiny_model.decide(STATE)


def test_a_fit_that_read_an_enums_values_still_matches_the_enum(tiny_model):
    queue = enum.Enum("Queue", "BILLING SHIPPING")
    rows = [{"state": row["state"], "gold": {"queue": 1 + i % 2}} for i, row in enumerate(tickets(14))]
    by_values = tiny_model.fit(rows, {"queue": Choice("Which queue?", [1, 2])})
    answer = by_values.decide(STATE, {"queue": Choice("Which queue?", queue)})["queue"]
    assert answer.calibrated
    assert close(answer, by_values.decide(STATE)["queue"])
