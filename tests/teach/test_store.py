"""No label is lost, whatever happens to a tab, the process, the disk or the files."""

import errno
import json
import os
import stat
import subprocess
import sys
from unittest import mock

import httpx2
import pytest

import sayso
from sayso.errors import SaysoError
from sayso.learn.example_reader import read_examples
from sayso.schema import read_schema, to_yaml
from sayso.teach.session import StaleError
from tests.teach.teaching import (
    editable,
    label_rows,
    save,
    session_of,
    teaching,
    text_of,
    write_texts,
)

SCHEMA = {"team": sayso.Choice("Which team?", ["billing", "=shipping", "1", "Yes", "yes"])}
TEXTS = [f"text {number}" for number in range(40)]
BILLING = {"team": "billing"}


@pytest.fixture
def start(tiny_model, tmp_path):
    write_texts(tmp_path / "in.csv", TEXTS)
    return lambda schema=SCHEMA, **settings: session_of(
        tiny_model, tmp_path / "in.csv", tmp_path / "fit", schema, **settings
    )


def saved(tmp_path, schema=SCHEMA, column="message"):
    rows = read_examples(tmp_path / "fit-teaching" / "labels.csv", read_schema(schema), column).rows
    return {row.text: dict(row.gold) for row in rows}


def test_any_text_and_option_comes_back_from_the_table_as_it_was(tiny_model, tmp_path):
    texts = [
        "=1+1",
        "\t@x",
        'a "b", c;\r\nd',
        "<b>在线</b> 🙂",
        "a\0b",
        "-",
        "007",
        "sep=;",
        "'=x",
        "half \ud83d",
    ]
    source = tmp_path / "in.jsonl"
    source.write_text(
        "".join(json.dumps({"a": text, "b": {"n": [n]}}) + "\n" for n, text in enumerate(texts))
    )
    source.chmod(0o600)
    options = [option.value for option in SCHEMA["team"].options]
    with session_of(tiny_model, source, tmp_path / "fit", SCHEMA, columns=["a", "b"]) as session:
        answer = lambda row: {"team": options[json.loads(row["parts"][1]["text"])["n"][0] % 5]}  # noqa: E731
        offered = label_rows(session, 11, answer)
    assert len(offered) == 10
    with session_of(
        tiny_model, source, tmp_path / "fit"
    ) as session:  # it remembers the schema and the columns
        rows = session.history(None, 50)["rows"][::-1]
        assert [(r["key"], r["parts"], r["answers"]) for r in rows] == [
            (r["key"], r["parts"], answer(r)) for r in offered
        ]
        assert session.queue("tab", [], 4)["rows"] == []
    assert list(saved(tmp_path, column=["a", "b"]).values()) == list(map(answer, offered))
    assert "'=1+1" in (table := tmp_path / "fit-teaching" / "labels.csv").read_text("utf-8")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (table, table.parent)] == [0o600, 0o700]


def test_two_tabs_get_different_rows_and_neither_overwrites_the_other(start, tmp_path):
    with start() as session:
        first, second = (session.queue(tab, [], 4)["rows"] for tab in "ab")
        assert not {row["key"] for row in first} & {row["key"] for row in second}
        assert session.queue("a", [], 4)["rows"] == first  # a reload
        now = save(session, first[0], BILLING)
        assert save(session, first[0], BILLING) == now  # a retry
        with pytest.raises(StaleError, match="labelled elsewhere"):
            save(session, first[0], {"team": "yes"})
        save(session, second[0], {"team": "Yes"})
        assert saved(tmp_path) == {text_of(first[0]): BILLING, text_of(second[0]): {"team": "Yes"}}
        save(session, now, None)  # an undo
        assert session.queue("a", [], 1)["rows"] == first[:1]
        with pytest.raises(SaysoError, match="Another sayso teach"), start():
            pass


def test_the_draw_goes_on_when_the_input_has_been_reordered_and_edited(start, tmp_path):
    with start() as session:
        rows = session.queue("a", [], 6)["rows"]
        for row in rows[:3]:
            save(session, row, BILLING)
    gone = {text_of(rows[0]), text_of(rows[3])}
    write_texts(tmp_path / "in.csv", [text.upper() for text in TEXTS[::-1] * 2 if text not in gone])
    with start() as session:
        assert [row["key"] for row in session.queue("a", [], 2)["rows"]] == [row["key"] for row in rows[4:]]
        assert (session.status()["labelled"], session.status()["left"]) == (3, 36)


def test_edits_in_a_spreadsheet_are_kept_even_while_it_runs(start, tmp_path):
    with start() as session:
        first, second = session.queue("a", [], 2)["rows"]
        save(session, first, BILLING)
        table = tmp_path / "fit-teaching" / "labels.csv"
        head, line = table.read_text("utf-8-sig").replace(",", ";").splitlines()
        table.write_bytes(f"{head};note\r\n{line.replace('billing', 'Yes')};café\r\n".encode("cp1252"))
        save(session, second, BILLING)
    assert saved(tmp_path) == {text_of(first): {"team": "Yes"}, text_of(second): BILLING}
    assert "café" in table.read_text("utf-8")


def test_an_old_copy_loses_nothing_when_the_log_of_changes_has_been_deleted(start, tmp_path):
    table = tmp_path / "fit-teaching" / "labels.csv"
    with start() as session:
        rows = session.queue("a", [], 3)["rows"]
        for row in rows:
            old = table.exists() and table.read_bytes()
            save(session, row, BILLING)
    table.with_name(".labels-changes.json").unlink()
    table.write_bytes(old)
    with start() as session:
        session.workspace.store.refresh()
    assert saved(tmp_path, column=()) == {text_of(row): BILLING for row in rows}


def test_a_label_that_is_taken_back_as_finishing_begins_is_not_fitted(start):
    with start() as session:
        *kept, last = (save(session, row, BILLING) for row in session.queue("a", [], 3)["rows"])
        session.finish()
        learner = session.worker.course.learner

        def undoing(*arguments, test=learner.test):
            save(session, last, None)
            return test(*arguments)

        with (
            mock.patch.object(learner, "test", undoing),
            mock.patch("sayso.teach.course.final_fit", side_effect=InterruptedError) as fit,
            pytest.raises(InterruptedError),
        ):
            session.worker.step()
        assert [key for key, row in fit.call_args.args[2].items() if row.gold] == [row["key"] for row in kept]


@pytest.mark.parametrize("running", [True, False])
def test_an_old_copy_from_a_spreadsheet_loses_nothing_and_its_own_edit_is_kept(start, tmp_path, running):
    table = tmp_path / "fit-teaching" / "labels.csv"
    with start() as session:
        rows = session.queue("a", [], 5)["rows"]
        given = ["billing", "=shipping", "1", "1"]
        _, corrected, undone, _ = (save(session, r, {"team": o}) for r, o in zip(rows, given, strict=False))
        old = table.read_bytes().replace(b"billing", b"Yes")
        save(session, corrected, BILLING)
        save(session, undone, None)
        save(session, rows[4], BILLING)
    expected = {text_of(rows[n]): own for n, own in ((0, "Yes"), (1, "billing"), (3, "1"), (4, "billing"))}
    for _ in range(2):  # it stays open there
        if not running:
            table.write_bytes(old)
        with start() as session:
            if running:
                table.write_bytes(old)
                session.workspace.store.refresh()
            assert "put back" in session.notes[-1]
            assert saved(tmp_path) == {text: {"team": own} for text, own in expected.items()}
    with start() as session:
        (field,) = editable(session)
        session.edit_schema(session.schema()["revision"], [field | {"name": "group"}])
        table.write_bytes(old)
        if running:
            session.worker.start()
            session.close()
    if not running:
        with start():
            pass
    assert saved(tmp_path, {"group": SCHEMA["team"]}) == {t: {"group": own} for t, own in expected.items()}


@pytest.mark.parametrize("stale", [False, True])
def test_what_is_deleted_while_it_is_stopped_stays_deleted(start, tmp_path, stale):
    table = tmp_path / "fit-teaching" / "labels.csv"
    with start() as session:
        *rows, later = session.queue("a", [], 4)["rows"]
        for row, own in zip(rows, ["Yes", "billing", "1"], strict=True):
            save(session, row, {"team": own})
        opened = table.read_text("utf-8").splitlines()
        if stale:
            save(session, later, BILLING)
    table.write_text("\n".join(opened[:-1]).replace("billing", ""), "utf-8")  # its newest row, and one label
    expected = [{"team": "Yes"}, {}, *([BILLING] if stale else [])]
    for _ in range(2):
        with start() as session:
            assert [row["answers"] for row in session.history(None, 9)["rows"][::-1]] == expected


def test_a_label_can_be_changed_back_in_a_spreadsheet(start, tmp_path):
    table = tmp_path / "fit-teaching" / "labels.csv"
    with start() as session:
        row = save(session, save(session, session.queue("a", [], 1)["rows"][0], BILLING), {"team": "Yes"})
        table.write_bytes(table.read_bytes().replace(b"Yes", b"billing"))
        session.workspace.store.refresh()
        assert session.row(row["key"])["answers"] == BILLING


def test_the_table_from_before_an_edit_can_be_put_back(start, tmp_path):
    table = tmp_path / "fit-teaching" / "labels.csv"
    with start() as session:
        row = save(session, session.queue("a", [], 1)["rows"][0], BILLING)
        (field,) = editable(session)
        field["options"] = [field["options"][1] | {"merged": ["billing"]}, *field["options"][2:]]
        session.edit_schema(session.schema()["revision"], [field])
        assert session.row(row["key"])["answers"] != BILLING
    table.with_name("labels-before-edit.csv").replace(table)
    table.with_name("schema.yaml").unlink()
    with start() as session:
        assert session.row(row["key"])["answers"] == BILLING


def test_a_schema_file_that_changes_sets_labels_aside_until_they_fit_again(start, tmp_path):
    with start() as session:
        save(session, session.queue("a", [], 1)["rows"][0], BILLING)
    with start({"team": sayso.Choice("Which team?", ["sales", "legal"])}) as session:
        assert "no option for 1 label, kept in the column 'team_was'" in session.notes[-1]
        save(session, session.queue("a", [], 1)["rows"][0], {})
    with start() as session:
        assert session.history(None, 5)["rows"][-1]["answers"] == BILLING
    (tmp_path / "fit-teaching" / "schema.yaml").write_text("team: [a, b]")
    with pytest.raises(SaysoError, match="was edited too"), start({"team": ["c", "d"]}):
        pass


def test_a_full_disk_refuses_the_label_and_spoils_no_other(tiny_model, tmp_path):
    with teaching(tiny_model, write_texts(tmp_path / "in.csv", TEXTS), tmp_path / "fit", SCHEMA) as client:
        queued = client.post("/teach/queue", json={"tab": "a"}).json()
        bodies = [
            {"revision": queued["revision"], "key": row["key"], "answers": BILLING} for row in queued["rows"]
        ]
        assert client.post("/teach/label", json=bodies[0]).status_code == 200
        with mock.patch.object(os, "fsync", side_effect=OSError(errno.ENOSPC, "No space left on device")):
            refused = client.post("/teach/label", json=bodies[1])
        assert (refused.status_code, refused.json()["error"]["code"]) == (507, "not_saved")
        assert len(saved(tmp_path)) == client.get("/teach/status").json()["labelled"] == 1
        assert client.post("/teach/label", json=bodies[1]).status_code == 200
        assert len(saved(tmp_path)) == 2


def test_the_command_carries_on_after_a_kill(tiny_folder, start, tmp_path):
    (tmp_path / "schema.yaml").write_text(to_yaml(read_schema(SCHEMA)))
    before = (tmp_path / "in.csv").read_bytes()
    command = [
        sys.executable,
        "-m",
        "sayso",
        "teach",
        "in.csv",
        "-s",
        "schema.yaml",
        "-o",
        "fit",
        "--port",
        "0",
    ]
    settings = {"cwd": tmp_path, "env": os.environ | {"SAYSO_CACHE": str(tmp_path / "cache")}, "text": True}
    with subprocess.Popen([*command, "-m", tiny_folder], stderr=subprocess.PIPE, **settings) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("Teaching at")).split()[-1]
            with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:
                queued = client.post("/teach/queue", json={"tab": "a"}).json()
                for row in queued["rows"]:
                    body = {"revision": queued["revision"], "key": row["key"], "answers": BILLING}
                    client.post("/teach/label", json=body).raise_for_status()
        finally:
            process.kill()
    with start() as session:
        assert [row["key"] for row in session.history(None, 9)["rows"][::-1]] == [
            r["key"] for r in queued["rows"]
        ]
    assert (tmp_path / "in.csv").read_bytes() == before
