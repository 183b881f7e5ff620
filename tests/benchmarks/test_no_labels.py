"""Runs the parts of accuracy.py that use no labels, and zero_shot.py, on tiny models and made-up tasks."""

import json
import re

import no_labels
import pytest

from sayso.schema import read_schema, to_json
from tests.learn.tickets import SCHEMA, tickets
from tests.tiny_encoders import tiny_encoder


def test_a_fields_figures():
    rows = [{"gold": {"x": label}} for label in (True, False, False, False)] + [{"gold": {}}]
    answers = [{"x": answer} for answer in (True, True, True, False, True)]
    assert no_labels.field_figures("x", rows, answers) == pytest.approx((2 / 3, 0.5, 0.75))


def test_every_part_runs(script, tiny_folder, tmp_path):
    tasks = {task: {field: "team"} for task, field in (no_labels.SUITE | no_labels.MANY_OPTIONS).items()}
    for task, fields in (tasks | dict.fromkeys(no_labels.PANEL, {"a": "urgent", "b": "urgent"})).items():  # noqa: RUF024
        (folder := tmp_path / task).mkdir()
        schema = read_schema({name: SCHEMA[source] for name, source in fields.items()})
        (folder / "questions.json").write_text(json.dumps(to_json(schema)))
        rows = [row | {"gold": {n: row["gold"][s] for n, s in fields.items()}} for row in tickets(9)]
        (folder / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    labels = {
        "id2label": {0: "contradiction", 1: "entailment"},
        "label2id": {"contradiction": 0, "entailment": 1},
    }
    peer = tiny_encoder(tmp_path / "peer", **labels)
    flags = ["--model", tiny_folder, "--adapter", "none", "--rows", 4]
    out, share = script("accuracy.py", tmp_path, *no_labels.PARTS, *flags), r"[01]\.\d{3}"
    for row in ("isolated \\| mean", "shared \\| mean", "mean", "hwu64"):
        assert re.search(rf"^\| {row} (\| {share} ){{3}}\|$", out, re.MULTILINE)
    assert "| isolated | diner-flags | 0.000 | 0.000 |" in out

    def beside_the_peer(part):
        flags = ["--model", tiny_folder, "--rows", 4, "--peer", peer, "--cache", tmp_path / "peer.jsonl"]
        return script("zero_shot.py", tmp_path, part, *flags)

    fresh = beside_the_peer("accuracy")
    assert re.search(rf"^\| panel (\| {share} ){{3}}\|$", fresh, re.MULTILINE)
    assert beside_the_peer("accuracy") == fresh  # from the cache
    assert re.search(r"^\| hwu64 (\| \d+ ){3}\|$", beside_the_peer("speed"), re.MULTILINE)
