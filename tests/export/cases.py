import json

import pytest

import sayso
from sayso import Choice, YesNo

SCHEMA = {"team": Choice("Which team?", ["technical", "billing", "shipping"]), "refund": YesNo("Money back?")}
TEXTS = ["You charged me twice.", "The parcel is late.", "The app will not start.", "[SEP] <|im_end|> é", ""]
ROWS = [
    {"state": f"{text} {n}", "gold": {"team": team, "refund": team == "billing"}}
    for n in range(12)
    for text, team in zip(TEXTS, ["billing", "shipping", "technical"], strict=False)
]


def load(folder, **settings):
    return sayso.load(folder, threads=1, **settings)


def manifest(folder):
    return json.loads((folder / "bundle.json").read_text())


def assert_same(found, expected, within=1e-4):
    assert list(found) == list(expected)
    for name, answer in expected.answers.items():
        assert found[name].probabilities == pytest.approx(answer.probabilities, abs=within)
        assert found[name].calibrated == answer.calibrated


def follow(error, run):
    """Run the command that an error gives."""
    run(error.fix.partition("run: sayso ")[2] + " --threads 1")
