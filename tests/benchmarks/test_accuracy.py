"""Runs the benchmarks of accuracy and of fitting once, on tiny models and made-up tasks."""

import json
import re

import pytest

from sayso.schema import read_schema, to_json
from tests.learn.tickets import SCHEMA, tickets
from tests.tiny_encoders import tiny_encoder


@pytest.fixture
def data(tmp_path):
    for task, field in {
        "snips": "intent",
        "sms-spam": "spam",
        "sst5": "sentiment",
        "hwu64": "intent",
    }.items():
        (folder := tmp_path / "data" / task).mkdir(parents=True)
        (folder / "questions.json").write_text(json.dumps(to_json(read_schema({field: SCHEMA["team"]}))))
        for split, rows in {"train": tickets(20), "test": tickets(4, seed=1)}.items():
            lines = [
                json.dumps({"state": row["state"], "gold": {field: row["gold"]["team"]}}) for row in rows
            ]
            (folder / f"{split}.jsonl").write_text("\n".join(lines) + "\n")
    return tmp_path / "data"


def test_accuracy(script, data, tiny_folder, tmp_path):
    model = "--model", tiny_folder, "--precision", "fp32"
    out = script("accuracy.py", data, "drift", "speed", *model, "--cache", tmp_path / "cache")
    assert "| sst5 | 0.000 | 0.000 | 0 |" in out
    assert re.search(r"^\| snips \| head \| \d \| \d+ \| \d+ \| [\d.]+ \|$", out, re.MULTILINE)


def test_encoder(script, data, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("SAYSO_MODEL", str(tiny_folder))
    model = "--encoder", tiny_encoder(tmp_path / "bert", num_hidden_layers=1), "--threads", 1
    out = script("encoder.py", data, "trained", "--tasks", "snips", *model, "--work", tmp_path / "work")
    assert re.search(r"^\| snips \| intent (\| [01]\.\d{3} ){4}\|$", out, re.MULTILINE)
    assert "| snips | 20 | 1 |" in out


def test_choosing(script, data, tiny_folder):
    out = script("choosing.py", data, "--tasks", "hwu64", "--model", tiny_folder, "--round", 3, "--runs", 1)
    assert re.search(r"^\| Mean (\| [01]\.\d{3} ){3}\|$", out, re.MULTILINE)


def test_safety(script, data, tiny_folder):
    (folder := data / "airline-flags").mkdir()
    (folder / "questions.json").write_text(json.dumps(to_json(read_schema({"urgent": SCHEMA["urgent"]}))))
    for split, rows in {"train": tickets(14), "test": tickets(6, seed=1)}.items():
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    out = script("safety.py", data, "--model", tiny_folder)
    assert re.search(r"^\| urgent \| \d (\| [01]\.\d{3} ){2}\| 1.000 ", out, re.MULTILINE)
    assert re.search(r"^\| snips (\| [01]\.\d{3} ){3}\| sst5 \|$", out, re.MULTILINE)


def test_rare_promises(script):
    assert "| `min_recall` 0.9 | 2,000 | 0 | 2 | 2 |" in script("promise.py", "--rare", "--fits", 2)


def test_solving(script):
    out = script("promise.py", "--solving", 60, "--options", 3, "--width", 8)
    assert re.search(r"^\| 60 \| [\d.]+ \| [\d.]+ (\| [\d.]+ ){3}\|$", out, re.MULTILINE)


def test_promise(script):
    out = script("promise.py", "--fits", 4)
    assert "| Easy | 300 | 1 | 1 | 0 |" in out
    assert "failed in 0 of 4 fits" in out
