"""A model needs nothing of its source but the interface."""

import shutil

import pytest

from sayso.backends.loader import open_engine
from sayso.checkpoint.source import find_checkpoint
from sayso.decide.decider import Decider, DecideSettings
from sayso.schema import Choice, Schema
from tests.checkpoint.memory import in_memory
from tests.tiny_encoders import tiny_encoder


def probabilities(checkpoint):
    engine = open_engine(checkpoint, precision="fp32", threads=1)
    schema = Schema({"team": Choice("Which team?", ["billing", "shipping", "technical"])})
    job = Decider(engine).job("Late. <|im_end|>", schema, DecideSettings())
    return engine.finish(job)["team"].probabilities


@pytest.mark.parametrize("kind", ["language", "marker"])
def test_a_model_in_memory_decides_as_its_folder_did(kind, edited, tmp_path):
    folder = (
        edited() if kind == "language" else tiny_encoder(tmp_path / "marker", "bert", {"marker_format": 1})
    )
    expected, memory = probabilities(find_checkpoint(folder)), in_memory(find_checkpoint(folder))
    shutil.rmtree(folder)
    assert probabilities(memory) == pytest.approx(expected, abs=1e-6)
