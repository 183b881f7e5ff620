"""Labelling from the first row to the labelled file, on a model with random weights."""

import csv
import json
import shutil
from collections import Counter

import numpy as np
import pytest

import sayso
from sayso.decide.fit_folder import read_fit
from sayso.errors import SaysoError
from tests.learn import tickets
from tests.teach.teaching import (
    editable,
    label_rows,
    save,
    session_of,
    settle,
    text_of,
    write_texts,
    write_tickets,
)

SCHEMA = {name: tickets.SCHEMA[name] for name in ("team", "urgent")}


@pytest.fixture(scope="module")
def taught(tiny_model, tmp_path_factory):
    """A folder in which a promise of 20% has just passed, with each text's answers, and the rows as offered."""
    folder, offered = tmp_path_factory.mktemp("taught"), []
    gold = write_tickets(folder / "in.csv", 130)
    with session_of(tiny_model, folder / "in.csv", folder / "fit", SCHEMA, max_error=0.2, seed=0) as session:
        while not session.status()["may_stop"]:
            assert len(offered) < 100
            offered += label_rows(session, 10, lambda row: gold[text_of(row)])
    return folder, gold, offered


@pytest.fixture
def again(taught, tiny_model, tmp_path):
    """Opens a copy of that folder, as the same command would."""
    shutil.copytree(taught[0], tmp_path, dirs_exist_ok=True)
    return lambda **settings: session_of(
        tiny_model, tmp_path / "in.csv", tmp_path / "fit", SCHEMA, **settings
    )


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def trial_of(session, name="team"):
    return session.worker.course.trials[name]


def finished(session, **settings):
    session.finish(**settings)
    return settle(session)["finish"]


def test_random_rows_hide_the_suggestion_and_never_teach_what_they_test(taught, again):
    _, gold, offered = taught
    assert {(row["kind"], row["suggestion"] is None) for row in offered} == {
        ("random", True),
        ("chosen", False),
    }
    late = [row for row in offered if row["suggestion"]][-5:]
    assert [{name: own["answer"] for name, own in r["suggestion"].items()} for r in late] == [
        gold[text_of(r)] for r in late
    ]
    with again() as session:
        progress, trial = settle(session)["fields"][0], trial_of(session)
        assert trial.counted.keys() <= {row["key"] for row in offered if row["kind"] == "random"}
        assert trial.counted.keys().isdisjoint(trial.standing.taught)
        assert all(session.row(key)["suggestion"] is None for key in trial.counted)
        assert progress["tested"] == len(trial.counted)
        assert (
            progress["curve"][0]["accuracy"] < 0.7 < progress["curve"][-1]["accuracy"] == progress["accuracy"]
        )


def test_finish_saves_the_tested_head_and_fit_makes_the_same_from_the_table(
    taught, again, tiny_model, tmp_path
):
    _, gold, _ = taught
    with again() as session:
        skipped = trial_of(session).counted
        label_rows(session, 6, lambda row: gold[text_of(row)])  # these come after the look
        save(session, session.row(next(iter(skipped))), {})
        risk, done = trial_of(session).risk, finished(session)
        assert (done["stage"], done["done"], trial_of(session).risk) == ("done", 130, risk)
    saved = read_fit(tmp_path / "fit")
    fitted = tiny_model.fit(tmp_path / "fit-teaching" / "labels.csv", SCHEMA, 0.2, column="message")
    assert "Repeating the test that sayso teach made" in " ".join(fitted.fit_summary.notes)
    for name, field in saved.fields.items():
        assert field.threshold == fitted.jobs.fit.fields[name].threshold < 1
        np.testing.assert_array_equal(field.head.weights, fitted.jobs.fit.fields[name].head.weights)
    rows = read_csv(tmp_path / "fit-teaching" / "labelled.csv")
    answered = [row for row in rows if row["team_abstained"] == "false"]
    assert len(answered) > 100
    assert np.mean([row["team"] != gold[row["message"]]["team"] for row in answered]) < 0.2
    assert "team" in (tmp_path / "fit-teaching" / "report.html").read_text()


def test_reviewed_rows_reach_the_output_and_an_edited_output_is_kept(again, tmp_path):
    with again() as session:
        with (tmp_path / "in.csv").open("a") as file:  # unlike the others, and added while it runs
            file.write("0,The weather was mild that spring and we walked for miles.\n")
        left = finished(session)["abstained"]
        row = session.queue("tab", [], 1, review=True)["rows"][0]
        assert row["abstained"] and row["suggestion"] is None
        save(session, row, {"team": "billing", "urgent": "no"})
        with (first := tmp_path / "fit-teaching" / "labelled.csv").open("a") as file:
            file.write("mine")
        done = finished(session, refit=False)
        assert done["abstained"] == left - 1
        own = next(r for r in read_csv(tmp_path / done["output"]) if r["message"] == text_of(row))
        assert [own[c] for c in ("team", "team_probability", "team_abstained", "urgent")] == [
            "billing",
            "1.0",
            "false",
            "false",
        ]
        assert first.read_text().endswith("mine")
    with again():  # its own fit is no obstacle
        shutil.rmtree(tmp_path / "fit-teaching")
    with (
        pytest.raises(SaysoError, match="holds another fitted model"),
        session_of(None, tmp_path / "in.csv", tmp_path / "fit"),
    ):
        pass


@pytest.mark.parametrize("change", [None, "other"], ids=["undo", "relabel"])
def test_changing_counted_labels_withdraws_the_promise_and_buys_no_new_look(again, change):
    with again() as session:
        before = trial_of(session)
        rows = [session.row(key) for key in list(before.counted)[:8]]
        assert all(row["counted"] for row in rows)
        for row in rows:
            other = row["answers"] | {
                "team": "billing" if row["answers"]["team"] != "billing" else "shipping"
            }
            save(session, row, other if change == "other" else change)
        status = settle(session)
        assert not status["may_stop"] and trial_of(session) == before
        if change is None:
            assert "has no promise yet" in finished(session)["warnings"][0]
        for row in rows:
            save(session, session.row(row["key"]), row["answers"])
        assert settle(session)["may_stop"] and trial_of(session) == before


def test_skipping_half_the_rows_earns_no_promise_however_right_the_rest_are(taught, tiny_model, tmp_path):
    def answer(row):
        return taught[1][text_of(row)] if row["kind"] == "chosen" or row["key"] < "8" else {}

    with session_of(
        tiny_model, taught[0] / "in.csv", tmp_path / "fit", SCHEMA, max_error=0.2, seed=0
    ) as session:
        label_rows(session, len(taught[2]), answer, every=30)
        progress = session.status()["fields"][1]
        assert progress["accuracy"] == 1 and trial_of(session, "urgent").sizes
        assert not progress["promised"]


def test_doubts_find_a_slip_but_never_in_a_row_that_tests(taught, again):
    with again() as session:
        tested = session.row(list(trial_of(session).counted)[-1])
        chosen = session.row(next(row["key"] for row in taught[2] if row["kind"] == "chosen"))
        for row in (tested, chosen):
            save(
                session,
                row,
                row["answers"] | {"urgent": "no" if row["answers"]["urgent"] == "yes" else "yes"},
            )
        settle(session)
        (doubt,) = session.doubts()["doubts"]
        assert (doubt["row"]["key"], doubt["field"]) == (chosen["key"], "urgent")
        assert doubt["suggested"] == chosen["answers"]["urgent"]
        session.confirm(chosen["key"], "urgent")
        assert session.status()["doubts"] == 0


def test_an_edit_keeps_the_labels_and_tests_only_the_changed_question_anew(taught, again, tmp_path):
    with again() as session:
        team, urgent = fields = editable(session)
        before, old = session.worker.course.trials, session.schema()["revision"]
        team["options"][0]["name"], team["options"][1]["name"], urgent["name"] = "shipping", "billing", "rush"
        team["options"].append({"name": "legal", "description": None, "was": None, "merged": []})
        fields.append({"name": "spam", "type": "boolean", "question": "Spam?", "was": None, "options": []})
        notes = session.edit_schema(old, fields, dry_run=True)["notes"]
        assert ["'team' loses its promise" in notes[0], "'spam' asks something new" in notes[1]] == [
            True,
            True,
        ]
        assert session.schema()["revision"] == old
        session.edit_schema(old, fields)
        with pytest.raises(SaysoError, match="schema has changed"):
            session.label(old, taught[2][0]["key"], "", {})
    swap = {"billing": "shipping", "shipping": "billing", "technical": "technical"}
    with again() as session:  # the command still names the old schema
        rows = session.history(None, 200)["rows"]
        gold = [taught[1][text_of(row)] for row in rows]
        assert [row["answers"] for row in rows] == [
            {"team": swap[g["team"]], "rush": g["urgent"]} for g in gold
        ]
        assert [field["promised"] for field in settle(session)["fields"]] == [False, True, False]
        assert (trial_of(session).counted, trial_of(session).risk) == ({}, before["team"].risk)
        assert trial_of(session, "rush") == before["urgent"]
    marks = Counter(
        name
        for r in read_csv(tmp_path / "fit-teaching" / "labels.csv")
        for name in json.loads(r["sayso_look"])
    )
    assert set(marks) == {"rush"}


def test_options_that_swap_names_are_tested_anew(again):
    with again() as session:
        fields = editable(session)
        fields[0]["options"][0]["name"], fields[0]["options"][1]["name"] = "shipping", "billing"
        assert (
            "'team' loses its promise"
            in session.edit_schema(session.schema()["revision"], fields)["notes"][0]
        )
        assert (trial_of(session).counted, trial_of(session).standing) == ({}, None)


def test_another_promise_is_tested_on_new_rows_and_the_first_is_not_lost(again):
    with again(max_error=0.3) as session:
        assert not settle(session)["may_stop"] and not trial_of(session).counted
    with again(max_error=0.2) as session:
        assert settle(session)["may_stop"]


def test_a_promise_outlasts_a_small_change_of_the_input_but_not_a_large_one(taught, again, tmp_path):
    old, new = list(taught[1]), [f"something else {number}" for number in range(130)]
    for texts, stands in ((new, False), (old + new, False), (old[5:] + new[:5], True)):
        write_texts(tmp_path / "in.csv", texts)
        with again() as session:
            trial = trial_of(session)
            assert (trial.standing is not None, bool(trial.counted)) == (stands, stands)
            assert any("differ much" in note for note in session.notes) != stands
            assert session.status()["labelled"] == len(taught[2])


def test_a_lost_record_keeps_the_labels_and_lets_none_of_them_test(taught, again, tmp_path):
    (tmp_path / "fit-teaching" / "record.json").write_text("{")
    with pytest.raises(SaysoError, match=r"record\.json is damaged"), again():
        pass
    (tmp_path / "fit-teaching" / "record.json").unlink()
    with again(max_error=0.2) as session:
        assert (settle(session)["labelled"], trial_of(session).counted) == (len(taught[2]), {})


def test_a_recall_of_a_tag_waits_for_its_cases(tiny_model, tmp_path):
    schema, gold = (
        {"topics": sayso.Tags("Which?", ["parcel", "rush"])},
        write_tickets(tmp_path / "in.csv", 70),
    )

    def answer(row):
        own = gold[text_of(row)]
        return {"topics": ["parcel"] * (own["team"] == "shipping") + ["rush"] * (own["urgent"] == "yes")}

    recall = {"topics": {"parcel": 0.6}}
    with session_of(
        tiny_model, tmp_path / "in.csv", tmp_path / "fit", schema, min_recall=recall, seed=0
    ) as session:
        while not (status := session.status())["may_stop"]:
            assert all(own["cases"] < own["cases_needed"] for f in status["fields"] for own in f["recalls"])
            assert label_rows(session, 20, answer)
        assert [(f["option"], f["promised"]) for f in status["fields"]] == [("parcel", True), ("rush", False)]
        assert finished(session)["stage"] == "done"
    rows = [r for r in read_csv(tmp_path / "fit-teaching" / "labelled.csv") if "PARCEL" in r["message"]]
    assert np.mean(["parcel" in json.loads(row["topics"]) for row in rows]) >= 0.6
