import math

import pytest

from sayso import Choice, Model, SaysoError
from sayso.decide.fit_folder import read_fit
from sayso.jobs import Jobs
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


@pytest.mark.parametrize("schema", [{"team": list(TEAMS)}, {"team": "text"}])
def test_a_text_with_half_an_emoji_is_refused_by_its_row(tiny_model, schema):
    cut = {"state": "PARCEL LOST \ud83d", "gold": {"team": "shipping"}}
    with pytest.raises(SaysoError, match=r"^Row 6: .* not a valid character"):
        tiny_model.fit([*tickets(5), cut], schema)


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


@pytest.mark.parametrize(
    ("min_recall", "message"),
    [
        (0.9, "names no field"),
        ({"urgnt": 0.9}, "Did you mean 'urgent'"),
        ({"urgent": 90}, "between 0 and 1"),
        ({"urgent": 1.0}, "between 0 and 1"),
        ({"team": 0.9}, r"which option .* \{'team': \{'billing': 0.9\}\}"),
        ({"team": {"legal": 0.9}}, "'legal' for 'team' is not an option"),
        ({"team": {"billing": 0.9, "Billing": 0.8}}, "twice"),
        ({"anger": {"furious": 0.9}}, "has no labels"),
    ],
)
def test_min_recall_names_labelled_fields_and_their_options(tiny_model, min_recall, message):
    rows = [{"state": "a", "gold": {"team": "billing", "urgent": True}}]
    with pytest.raises(SaysoError, match=message):
        tiny_model.fit(rows, SCHEMA, min_recall=min_recall, progress=pytest.fail)


def test_a_recall_promise_outlives_saving_and_extracting(tiny_model, tmp_path):
    """The anger is noise, so only flagging nearly everything finds nine in ten of the furious."""
    with pytest.warns(
        UserWarning, match=r"'team' abstains on everything: \d+ random cases .* Add about \d+ random"
    ):
        fitted = tiny_model.fit(
            tickets(100), SCHEMA, min_recall={"anger": {"furious": 0.9}, "team": {"billing": 0.99}}
        )
    fitted.save(tmp_path / "fit")
    loaded = Model(Jobs(tiny_model.jobs.engine, read_fit(tmp_path / "fit")))
    assert loaded.fit_summary == fitted.fit_summary
    rows = tickets(130)[100:]
    found = loaded.evaluate(rows)
    assert found["anger"].options["furious"].recall >= 0.9
    assert (found["team"].answered, found["urgent"].answered) == (0, 1)
    answers = {row["state"]: loaded.decide(row["state"])["anger"] for row in rows}
    state = min(answers, key=lambda state: answers[state].probability)
    assert answers[state].probability < max(answers[state].probabilities.values())
    extracted = loaded.extract(state)["anger"]
    assert (extracted.value, extracted.overruled) == (2, False)


def test_too_few_yeses_say_what_they_could_show(tiny_model):
    rows = [{"state": f"text {i}", "gold": {"urgent": i < 5}} for i in range(10)]
    with pytest.warns(UserWarning, match=r"5 random cases of yes cannot .* lower min_recall to 0.63\.$"):
        tiny_model.fit(rows, SCHEMA, min_recall={"urgent": 0.9})


def test_a_promise_needs_rows_that_were_drawn_at_random(tiny_model):
    rows = [{"state": row["state"], "gold": {"team": row["gold"]["team"]}} for row in tickets(60)]
    chosen = [row | {"sayso_drawn": "Chosen" if number % 2 else None} for number, row in enumerate(rows)]
    with pytest.warns(UserWarning, match="abstains on everything"):
        summary = tiny_model.fit(rows[:5] + chosen[5:], SCHEMA, 0.2).fit_summary
    assert (summary.fields["team"].labels, summary.fields["team"].after.rows) == (60, 5)
    assert "not drawn at random: 55" in summary.notes[-1]
    assert tiny_model.fit(chosen + rows, SCHEMA, 0.2).fit_summary.fields["team"].threshold is not None
    with pytest.raises(SaysoError, match="Row 1: 'maybe' in 'sayso_drawn' is neither"):
        tiny_model.fit([rows[0] | {"sayso_drawn": "maybe"}], SCHEMA)


def test_an_unfamiliar_text_is_flagged_and_a_promise_abstains_on_it(tiny_model):
    rows = [{"state": row["state"], "gold": {"team": row["gold"]["team"]}} for row in tickets(61)]
    usual, other = rows.pop()["state"], "Could you recommend a quiet hotel near the river?"
    plain, promised = (tiny_model.fit(rows, SCHEMA, max_error) for max_error in (None, 0.2))
    for model, abstains in ((plain, False), (promised, True)):
        decisions = list(model.decide_many([usual, other, ""]))
        assert [decision.unfamiliar for decision in decisions] == [False, True, True]
        assert [decision["team"].abstained for decision in decisions] == [False, abstains, abstains]
        assert not decisions[1]["urgent"].abstained
    assert promised.extract(other).unfamiliar
    assert not tiny_model.decide(other, SCHEMA).unfamiliar
    assert not promised.decide(other, calibrated=False).unfamiliar
