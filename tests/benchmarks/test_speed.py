"""Runs each part of the speed benchmarks once, on a tiny model."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
QUESTIONS = {"team": {"type": "enum", "description": "Which team?", "choices": ["billing", "shipping"]}}
QUESTIONS |= {"refund": {"type": "boolean", "description": "Money back?"}}
STATES = ["You charged me twice.", "The parcel is late."]
RATIO = r"sayso is [\d.]+x as fast"


@pytest.fixture
def benchmark(script, tiny_folder, tmp_path, monkeypatch):
    for name in ("triage-28", "triage-4"):
        (tmp_path / f"{name}.json").write_text(json.dumps({"questions": QUESTIONS, "states": STATES * 30}))
    (tmp_path / "questions.json").write_text(json.dumps(QUESTIONS))
    rows = [
        {
            "state": f"{STATES[n % 2]} Order {n}.",
            "gold": {"team": ["billing", "shipping"][n % 2], "refund": n % 2 == 0},
        }
        for n in range(12)
    ]
    for name in ("train.jsonl", "test.jsonl"):
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
    monkeypatch.setattr("peers.PAUSE", 0)
    common = ["--model", tiny_folder, "--workloads", tmp_path, "--threads", 1, "--rounds", 1]
    return lambda *words: script(*words, *common)


def test_against_a_checkout(benchmark, tmp_path):
    printed = benchmark("release.py", ROOT, "--rows", 2, "--task", tmp_path)
    assert len(re.findall(RATIO, printed)) == 8
    assert "moves by 0.0000 on average, and 0.000 at most" in printed


def test_drift(benchmark, tmp_path):
    printed = benchmark("drift.py", tmp_path, "--rows", 3)
    assert (
        0 < float(re.search(r"All, w8a8 against fp32: mean KL (\S+), .* over 6 answers", printed)[1]) < 0.05
    )
    assert len(re.findall("against alone: mean KL 0, largest change in a probability 0,", printed)) == 2


def test_limits(benchmark):
    printed = benchmark("limits.py", "--megabytes", 4)
    rates = re.findall(r"of ([\d.]+) (?:billion multiplications|GB) a second", printed)
    assert len(rates) == 4 and min(map(float, rates)) > 0
    assert "Prefill of 192 tokens\n  sayso" in printed


def test_deciding(benchmark):
    printed = benchmark("decide.py", "--workload", "triage-4")
    assert len(re.findall(r"\d MB\n", printed)) == 6
    assert len(re.findall(f"cache broadcasting.*{RATIO}", printed)) == 4
    assert "triage-4, isolated" in printed and "triage-4, shared" in printed


def test_four_bits(benchmark, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("no_labels.SUITE", {tmp_path.name: "team"})
    printed = benchmark("four_bits.py", "--data", tmp_path.parent, "--rows", 4, "--beside", tiny_folder)
    assert len(re.findall(r"\d MB\n", printed)) == len(re.findall(r"\n  sayso +[\d.]+ ms", printed)) == 2
    assert re.search(r"at w4a8 .* at w8a8 .*\| mean (\| [01]\.\d+ \| \d+ ){2}\|", printed, re.DOTALL)


def test_generating(benchmark):
    printed = benchmark("generate.py")
    assert len(re.findall(r"\n  sayso +[\d.]+ ms", printed)) == 4
    assert re.search(f"transformers, .*{RATIO}", printed)
