import json
import shlex

import pytest

import sayso
from sayso import Choice, YesNo
from sayso.cli.main import main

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


def run(command, status=0):
    """Run the command line. What it prints is left for `capsys`."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stopped:
        patch.setattr("sys.argv", ["sayso", *shlex.split(command)])
        main()
    assert (stopped.value.code or 0) == status


def follow(error):
    """Run the command that an error gives."""
    run(str(error).partition("run: sayso ")[2] + " --threads 1")
