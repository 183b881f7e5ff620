"""Ways of labelling and editing that must neither misplace a label nor flatter a promise."""

import csv
from unittest import mock

import pytest

import sayso
from sayso.teach.session import StaleError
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

TEAM = {"team": sayso.Choice("Which team?", ["a", "b"])}


@pytest.fixture
def start(tiny_model, tmp_path):
    write_texts(tmp_path / "in.csv", [f"text {number}" for number in range(40)])
    return lambda schema, **settings: session_of(
        tiny_model, tmp_path / "in.csv", tmp_path / "fit", schema, seed=0, **settings
    )


def answers_on_disk(session):
    return [row["answers"] for row in session.history(None, 200)["rows"][::-1]]


def test_a_recall_waits_for_skipped_rows_and_takes_in_a_case_that_was_missed(start, tmp_path):
    gold = write_tickets(tmp_path / "in.csv", 60)
    with start({"urgent": tickets.SCHEMA["urgent"]}, min_recall={"urgent": 0.6}) as session:
        course, skipped = session.worker.course, []

        def answer(row):
            if not skipped and course.tests(row["key"]):
                skipped.append(row)
                return {}
            return {"urgent": gold[text_of(row)]["urgent"]}

        label_rows(session, 60, answer, every=60)
        (progress,) = session.status()["fields"]
        assert (progress["promised"], progress["waits_for"]) == (False, 1)
        assert "1 skipped text" in progress["summary"]
        save(session, session.row(skipped[0]["key"]), answer(skipped[0]))
        assert settle(session)["may_stop"]

        def found():
            return course.learner.questions["urgent"].kept(course.store.rows, course.trials["urgent"]).found

        before, rows = found(), map(session.row, course.trials["urgent"].counted)
        save(session, next(row for row in rows if row["answers"]["urgent"] == "no"), {"urgent": "yes"})
        settle(session)
        assert sum(found().cases.values()) == sum(before.cases.values()) + 1


def test_abstained_rows_test_in_their_turn_while_another_tab_lies_idle(start):
    with start(TEAM) as session:
        course, draw = session.worker.course, session.workspace.draw
        session.queue("idle", [], 1)
        course.abstained = {row.key: ["team"] for row in draw.random[7:]}  # past the warm-up
        (reviewed,) = session.queue("tab", [], 1, review=True)["rows"]
        assert save(session, reviewed, {"team": "a"})["kind"] == "chosen"
        for _ in range(12):
            save(session, session.queue("tab", [], 1)["rows"][0], {"team": "a"})
        random = {key for key, row in course.store.rows.items() if not row.chosen}
        assert random == {row.key for row in draw.random[1:14]} == course.store.rows.keys()


def test_the_last_rows_are_taken_from_a_tab_that_lies_idle(start):
    with start(TEAM) as session, mock.patch("sayso.teach.queue.time") as clock:
        clock.monotonic.return_value = 0
        held = session.queue("idle", [], 5)["rows"]
        rest = [row["key"] for row in session.queue("tab", [], 40)["rows"]]
        assert len(rest) == 35
        clock.monotonic.return_value = 60
        session.status("idle")
        assert {r["key"] for r in session.queue("tab", rest, 9)["rows"]} == {r["key"] for r in held}
        assert session.queue("third", [], 1)["rows"] == []


def test_a_row_that_is_not_held_and_has_left_the_input_is_refused(start, tmp_path):
    with start(TEAM) as session:
        last = session.workspace.draw.random[-1]
    with mock.patch("sayso.teach.draw.MAX_STATES", 3), start(TEAM) as session:
        for remove in (lambda path: write_texts(path, ["other", "texts"]), lambda path: path.unlink()):
            remove(tmp_path / "in.csv")
            with pytest.raises(StaleError, match="no such row"):
                save(session, {"key": last.key, "version": ""}, {"team": "a"})


def test_chosen_rows_never_test_though_their_marks_were_deleted(start, tmp_path):
    with start(TEAM) as session:
        for _ in range(40):
            save(session, session.queue("tab", [], 1)["rows"][0], {"team": "a"})
    with (table := tmp_path / "fit-teaching" / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["message"], row["team"]) for row in csv.DictReader(file)]
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([("message", "team"), *rows])
    table.with_name(".labels-copy.csv").unlink()  # or the marks would be put back
    with start(TEAM) as session:
        settle(session)
        counted = session.worker.course.trials["team"].counted
        assert counted and all(map(session.workspace.draw.is_random, counted))


def test_a_level_that_was_named_by_a_number_is_never_read_as_an_index(start):
    numbers, words = ["1", "2", "3"], ["low", "middle", "high", "top"]
    with start({"size": sayso.Score("How large?", numbers)}) as session:
        for row, own in zip(session.queue("tab", [], 3)["rows"], numbers, strict=True):
            save(session, row, {"size": own})
    for levels, kept in ((words[:3], [None] * 3), (words, [None] * 3), (numbers, numbers)):
        with start({"size": sayso.Score("How large?", levels)}) as session:
            assert [answers.get("size") for answers in answers_on_disk(session)] == kept
            session.workspace.store.write()


def test_a_new_tag_has_no_label_until_its_field_is_answered_again(start):
    topics, given = sayso.Tags("Which?", ["x", "y"]), {"team": "a", "topics": ["x"]}
    with start(TEAM | {"topics": topics}) as session:
        key = save(session, session.queue("tab", [], 1)["rows"][0], given)["key"]
    with start(TEAM | {"topics": sayso.Tags("Which?", ["x", "y", "z"])}) as session:
        course, corrected = session.worker.course, given | {"team": "b", "topics": ["y"]}
        row = save(session, session.row(key), corrected)
        assert course.store.rows[key].gold == {"team": "b", 'topics["x"]': False, 'topics["y"]': True}
        session.label(course.revision, key, row["version"], corrected, ["topics"])
        assert course.store.rows[key].gold['topics["z"]'] is False


@pytest.mark.parametrize(
    ("kind", "names", "kept"),
    [
        (sayso.Choice, ["0", "1"], ["0", None, "1"]),
        (sayso.Score, ["low", "high"], ["low", None, "high"]),  # 1 is also an index
        (sayso.Tags, ["0", "1"], [["0"], [], ["1"]]),
    ],
)
def test_a_removed_options_labels_do_not_go_to_the_one_that_takes_its_name(start, kind, names, kept):
    schema = {"size": kind("How large?", ["0", "1", "2"])}
    with start(schema) as session:
        for row, own in zip(session.queue("tab", [], 3)["rows"], "012", strict=True):
            save(session, row, {"size": [own] if kind is sayso.Tags else own})
        (field,) = editable(session)
        field["options"] = [o | {"name": name} for o, name in zip(field["options"][::2], names, strict=True)]
        notes = session.edit_schema(session.schema()["revision"], [field])["notes"]
        assert kind is sayso.Tags or "no option for 1 label" in notes[0]
    with start(schema) as session:
        assert [answers.get("size") for answers in answers_on_disk(session)] == kept
