import pytest

from sayso import Choice, YesNo

SCHEMA = {"team": Choice("Which team?", ["technical", "billing", "shipping"]), "refund": YesNo("Money back?")}
TEXTS = ["You charged me twice.", "The parcel is late.", "The app will not start.", "[SEP] <|im_end|> é", ""]


def assert_same(found, expected, within=1e-4):
    for name, answer in expected.answers.items():
        assert found[name].probabilities == pytest.approx(answer.probabilities, abs=within)
        assert found[name].calibrated == answer.calibrated
